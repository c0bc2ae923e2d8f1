"""What the tests of an export share."""

import json
import zipfile
from pathlib import Path

import monai.bundle

LEFT_OUT = ("onnx", "onnxscript", "onnxruntime", "typer")


def config(bundle, name):
    return str(bundle / "configs" / f"{name}.json")


def edit(bundle, name, /, **values):
    path = Path(config(bundle, name))
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def evaluated(bundle, folder="held_out", **flags):
    monai.bundle.run("evaluation", config_file=[config(bundle, "train"), config(bundle, "evaluate")], **flags)
    return json.loads((bundle / "eval" / folder / "metrics.json").read_text())


def found_in(folder, words):
    """(file, word) for each word in any file's name or bytes, archives unpacked."""
    contents = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        contents[str(path.relative_to(folder))] = path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents |= {f"{path.name}/{name}": archive.read(name) for name in archive.namelist()}
    return [
        (name, word)
        for name, data in contents.items()
        for word in map(str, words)
        if word.encode() in data or word in name
    ]
