import hashlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from dataclasses import replace
from importlib.metadata import distribution, version
from pathlib import Path

import monai.bundle
import nibabel
import numpy as np
import onnx
import pytest
import torch
import yaml
from ignite.engine import Events
from PIL import Image

import phtrans_monai as p
from phtrans_monai.base.configs import as_text
from phtrans_monai.bundle.export import formats
from phtrans_monai.bundle.export.terms import data_terms, write_terms
from phtrans_monai.models.migrations import NAMES_DIGEST
from phtrans_monai.models.record import Record
from phtrans_monai.settings.workflow import Workflow

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]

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


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """Run `python -m monai.bundle ARGUMENTS` without our package, or those that an export does not ask for."""
    absent = {file.parts[0] for name in LEFT_OUT for file in distribution(name).files}
    packages, elsewhere = tmp_path_factory.mktemp("packages"), tmp_path_factory.mktemp("elsewhere")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "phtrans" not in entry.name and entry.name not in absent:
            (packages / entry.name).symlink_to(entry)

    def python(*arguments, cwd=elsewhere):
        command, environment = [sys.executable, "-S", *map(str, arguments)], os.environ | {"PYTHONPATH": str(packages)}
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)

    def stock(*arguments, **options):
        done = python("-m", "monai.bundle", *arguments, **options)
        assert done.returncode == 0, done.stderr

    assert "No module named 'phtrans_monai'" in python("-c", "import phtrans_monai").stderr
    return stock


def test_metadata_meets_the_schema(exported, shared):
    monai.bundle.verify_metadata(config(exported, "metadata"), filepath=shared / "data/meta_schema_20240725.json")


def test_the_zoos_checks_pass(exported, balls, tmp_path):
    bundle = shutil.copytree(exported, tmp_path / "copy")
    monai.bundle.verify_net_in_out("network_def", config(bundle, "metadata"), config(bundle, "inference"))
    for job in ("train", "inference"):
        workflow = monai.bundle.create_workflow(config_file=config(bundle, job), workflow_type=job, dataset_dir=balls)
        assert workflow.check_properties() == []
    packages = json.loads((bundle / "configs/metadata.json").read_text())["required_packages_version"]
    assert {"pytorch-ignite", "fire", "nibabel"} < packages.keys() and "phtrans-monai" not in packages
    assert all(version(name).startswith(pin) for name, pin in packages.items())
    assert "Apache License" in (bundle / "LICENSE").read_text()


def test_it_holds_only_what_its_configs_run(exported):
    code = exported / "scripts/phtrans_monai"
    for kept in ("jobs/train.py", "networks/phtrans.py", "evaluation/report.html.j2", "base/page.html.j2"):
        assert (code / kept).exists()
    for left in ("cli", "bundle/export", "bundle/recipes", "bundle/templates", "jobs/plan.py", "datasets/phantom.py"):
        assert not (code / left).exists()
    lines = (exported / "requirements.txt").read_text().splitlines()
    assert not {line.partition(">=")[0] for line in lines} & set(LEFT_OUT)
    assert all(">=" in line for line in lines)  # An exact pin would clash with a host's own requirements.


def test_names_reach_the_metadata_and_the_card_as_text(trained, quickly, tmp_path):
    names = {"0": "background", "1": as_text("Müller's #1"), "2": as_text("% fat")}
    edit(trained, "inference", labels=names)
    metadata = json.loads(Path(config(trained, "metadata")).read_text())
    metadata["network_data_format"]["inputs"]["image"] |= {"modality": "MRI", "channel_def": {"0": "T2 <b>"}}
    edit(trained, "metadata", **metadata)
    bundle = quickly(trained, tmp_path / "out")

    for path in bundle.rglob("*.json"):  # as the zoo's pretty-format-json hook would leave them
        assert path.read_text("ascii") == json.dumps(json.loads(path.read_text()), indent=4) + "\n"
    tensors = json.loads(Path(config(bundle, "metadata")).read_text())["network_data_format"]
    assert tensors["inputs"]["image"].items() >= {"modality": "MRI", "channel_def": {"0": "T2 <b>"}}.items()
    assert tensors["outputs"]["pred"]["channel_def"]["1"] == "Müller's #1"
    assert p.Segmenter(bundle).labels == {0: "background", 1: "Müller's #1", 2: "% fat"}
    card = (bundle / "docs/README.md").read_text("utf-8")
    assert "| Modality | MRI |" in card and "T2 &lt;b&gt;" in card and "## References" in card


def test_large_files_and_the_zip_match_the_folder(exported):
    listed = yaml.safe_load((exported / "large_files.yml").read_text())["large_files"]
    assert [entry["path"] for entry in listed] == ["models/model.onnx", "models/model.pt", "models/model.ts"]
    for entry in listed:
        assert entry["hash_val"] == hashlib.new(entry["hash_type"], (exported / entry["path"]).read_bytes()).hexdigest()
        assert entry["url"] == f"https://example.org/balls/{entry['path']}"
    with zipfile.ZipFile(exported.with_suffix(".zip")) as archive:
        zipped = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}
    files = filter(Path.is_file, exported.rglob("*"))
    assert zipped == {str(path.relative_to(exported.parent)): path.read_bytes() for path in files}
    assert len(list(exported.parent.iterdir())) == 2


def test_no_file_holds_a_path_or_a_case(exported, trained_once, tmp_path_factory):
    folders = tmp_path_factory.getbasetemp(), Path(p.__file__).parent, Path(torch.__file__).parent
    assert found_in(exported, [*folders, "balls #1", *(f"ball{case}." for case in range(6))]) == []
    record = Record.load(trained_once / "models")
    assert found_in(exported, [*record.trained_on, *record.held_out]) == []
    assert {path.name for path in exported.iterdir()} == {
        *("LICENSE", "large_files.yml", "requirements.txt", "configs", "docs", "models", "scripts")
    }
    assert not [*exported.rglob("*.pyc"), *exported.rglob("checkpoint.pt")]


def test_local_settings_are_dropped(trained, quickly, tmp_path):
    keys = "dataset_dir", "output_dir", "cache_dir", "split_file", "patients", "pretrained", "init_from"
    edit(trained, "train", **{key: f"ward7/{key}" for key in keys})
    edit(trained, "inference", dataset_dir="ward7", output_dir="ward7")
    edit(trained, "evaluate", output_dir="ward7")
    (trained / "configs/monailabel_train.json").write_text('{"data": "ward7"}')
    edit(trained, "inference", layout={"channels": ["t1"]})
    replace(Record.load(trained / "models"), held_out=["ward7"]).save(trained / "models")
    bundle = quickly(trained, tmp_path / "out")
    assert found_in(bundle, ["ward7"]) == []
    assert json.loads(Path(config(bundle, "inference")).read_text())["layout"] == {"channels": ["t1"]}


@pytest.mark.parametrize("path", ["/home/ann/log", "~/log", r"C:\log", "$open('/home/ann/log')"])
def test_any_other_path_is_refused(trained, tmp_path, path):
    edit(trained, "inference", handlers=[{"_target_": "MetricsSaver", "save_dir": path}])
    with pytest.raises(p.UserError, match="handlers#0#save_dir"):
        p.export(trained, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_refusals(planned, trained, exported, tmp_path):
    for bundle, options, words in [
        (tmp_path, {}, "not a bundle"),
        (planned, {}, "no weights"),
        (trained, {"fold": 3}, "fold_3"),
        (trained, {"all_folds": True}, "no folds"),
        (trained, {"all_folds": True, "fold": 0}, "one of the two"),
        (trained, {"url": "example.org"}, "https://"),
        (trained, {"name": "../up"}, "`name`"),
        (trained, {"name": exported.name, "output": exported.parent}, "exists already"),
    ]:
        with pytest.raises(p.UserError, match=words):
            p.export(bundle, **{"output": tmp_path / "out"} | options)


def test_a_format_that_differs_or_fails_is_left_out(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.jit, "load", lambda _: lambda image: torch.zeros(1, 3, *image.shape[2:]))
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: 1 / 0)
    bundle = p.export(trained, tmp_path / "out")
    assert [path.name for path in bundle.glob("models/model.*")] == ["model.pt"]
    told, card = " ".join(capsys.readouterr().err.split()), (bundle / "docs/README.md").read_text()
    assert "no model.ts, and runs without it. It differs from the network by 1.0e+00" in told
    assert "division by zero" in told and "does not support TorchScript" in card and "does not support ONNX" in card


def test_the_card_has_the_scores_of_these_weights(trained, quickly, tmp_path):
    scores = evaluated(trained, fast=True)
    first = quickly(trained, tmp_path / "first")
    assert f"| Mean | {scores['mean']['dice']:.4f} |" in (first / "docs/README.md").read_text()
    assert "made with `fast=True`, `mirror=False`, `overlap=" in (first / "docs/README.md").read_text()
    assert found_in(first / "docs", scores["cases"]) == []
    assert Image.open(first / "docs/curves.png").width > 500

    p.train(trained, epochs=3, steps_per_epoch=20)
    (trained / "eval/held_out/metrics.json").touch()
    dice = json.loads((trained / "models/resolved.json").read_text())["validation_dice"]
    card = (quickly(trained, tmp_path / "second") / "docs/README.md").read_text()
    assert f"was {dice:.4f}" in card and "| Mean |" not in card


def test_an_export_evaluates_as_its_source_does(trained, quickly, balls, tmp_path):
    bundle = quickly(trained, tmp_path / "out")
    assert evaluated(bundle, dataset_dir=balls)["cases"] == evaluated(trained)["cases"]


def test_a_retrained_export_drops_the_old_post_processing(trained, quickly, balls, tmp_path, monkeypatch):
    def groups():
        """For our own prediction, and for a host application that skips `initialize`."""
        parser = monai.bundle.ConfigParser(json.loads(Path(config(bundle, "inference")).read_text()))
        chains = p.Segmenter(bundle).postprocessing, parser.get_parsed_content("postprocessing")
        return [chain.transforms[1].groups for chain in chains]

    replace(Record.load(trained / "models"), keep_largest=[[2]]).save(trained / "models")
    bundle = quickly(trained, tmp_path / "out")
    monkeypatch.syspath_prepend(bundle)
    monkeypatch.delitem(sys.modules, "scripts", raising=False)  # This bundle's is then imported.
    assert groups() == [[[2]], [[2]]]
    p.train(bundle, dataset_dir=balls, epochs=1, steps_per_epoch=1)
    assert groups() == [[], []]


def test_an_unfinished_extension_stays_off_the_card(trained, quickly, tmp_path):
    workflow = Workflow(trained, ["train"], {"epochs": 50, "steps_per_epoch": 1})
    workflow.initialize()
    trainer = workflow.trainer
    trainer.add_event_handler(Events.EPOCH_COMPLETED, trainer.terminate)
    trainer.run()
    bundle = quickly(trained, tmp_path / "out")
    last = [json.loads((folder / "models/history.json").read_text())[-1]["step"] for folder in (trained, bundle)]
    assert last == [41, 40] and "trained for 40 steps" in (bundle / "docs/README.md").read_text()


def terms(bundle):
    return (bundle / "docs/data_license.txt").read_text()


def test_the_licence_outlives_the_data_folder(planned, balls, quickly, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    (data / "dataset.json").write_text('{"licence": "CC BY-NC 4.0", "reference": "Ward 7 [x](y)"}')
    p.train(planned, dataset_dir=data, epochs=1, steps_per_epoch=1)
    shutil.rmtree(data)
    bundle = quickly(planned, tmp_path / "first")
    assert "Credit: Ward 7 [x](y)\nLicence: CC BY-NC 4.0\n" in terms(bundle) and "not stated" not in terms(bundle)
    card = (bundle / "docs/README.md").read_text()
    assert "| Licence | CC BY-NC 4.0 |" in card and "- Ward 7 &#91;x](y)" in card
    assert terms(quickly(bundle, tmp_path / "second")) == terms(bundle)
    (planned / "docs/data_license.txt").write_text("Ours.")
    assert terms(quickly(planned, tmp_path / "third")) == "Ours.\n\nCredit: Ward 7 [x](y)\nLicence: CC BY-NC 4.0\n"


def test_the_licence_of_format_1_is_looked_up_in_the_data(trained, tmp_path):
    def written():
        write_terms(tmp_path, trained, data_terms(trained, [record]))
        return terms(tmp_path)

    record, data = Record.load(trained / "models"), tmp_path / "$data #1"
    assert "not stated" in written()
    record = replace(record, cases=NAMES_DIGEST + "0123")
    edit(trained, "train", dataset_dir=as_text(str(data)))
    assert "could not be looked up" in written() and "not stated" not in written()
    data.mkdir()
    for description, words in [("{}", "Licence: not stated"), ('{"license": "CC BY-NC"}', "Licence: CC BY-NC")]:
        (data / "dataset.json").write_text(description)
        assert words in written()


def test_a_fold_becomes_the_model_and_an_export_exports_again(trained, quickly, tmp_path):
    (trained / "models").rename(tmp_path / "fold")
    shutil.move(tmp_path / "fold", trained / "models/fold_2")
    first = quickly(trained, tmp_path / "first", fold=2)
    assert (first / "models/model.pt").read_bytes() == (trained / "models/fold_2/model.pt").read_bytes()
    second = quickly(first, tmp_path / "second")
    for name in ("train", "inference", "evaluate", "metadata"):
        assert Path(config(second, name)).read_text() == Path(config(first, name)).read_text()


def test_monai_loads_it(exported, trained_once):
    network = monai.bundle.load(exported.name, bundle_dir=exported.parent, device="cpu").eval()
    torch.testing.assert_close(dict(network.state_dict()), torch.load(trained_once / "models/model.pt"))
    scripted, metadata, _ = monai.bundle.load(
        exported.name, bundle_dir=exported.parent, load_ts_module=True, device="cpu"
    )
    image = torch.rand(1, 1, *metadata["network_data_format"]["inputs"]["image"]["spatial_shape"])
    torch.testing.assert_close(scripted(image), network(image), atol=1e-4, rtol=1e-4)


def test_stock_monai_predicts_scripts_and_trains(exported, trained, balls, stock, tmp_path):
    bundle = shutil.copytree(exported, tmp_path / "a colleague's copy")
    data = shutil.copytree(balls, tmp_path / "data")
    p.predict(trained, data, tmp_path / "ours")
    stock("run", "inference", "--config_file", config(bundle, "inference"), "--dataset_dir", data)
    for mask in (tmp_path / "ours").glob("*.nii.gz"):
        ours, theirs = (nibabel.load(path).get_fdata() for path in (mask, bundle / "eval/predictions" / mask.name))
        assert ours.any() and np.array_equal(ours, theirs)
    assert (tmp_path / "ours/quality.csv").read_text() == (bundle / "eval/predictions/quality.csv").read_text()

    stock("ckpt_export", "--config_file", "configs/inference.json", "--filepath", tmp_path / "net.ts", cwd=bundle)
    image = torch.rand(1, 1, 16, 16, 16)
    torch.testing.assert_close(
        *(torch.jit.load(path)(image) for path in (tmp_path / "net.ts", bundle / "models/model.ts"))
    )

    length = "--epochs", 1, "--steps_per_epoch", 2
    stock("run", "training", "--config_file", config(bundle, "train"), "--dataset_dir", data, *length)
    shipped, kept, new = (
        path.read_bytes()
        for path in (
            exported / "models/model.pt",
            next(bundle.glob("models/earlier/*/model.pt")),
            bundle / "models/model.pt",
        )
    )
    assert shipped == kept != new and not (bundle / "models/model.ts").exists()


OWN_NETWORK = """
import torch
from einops import rearrange

from .parts import convolution


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = convolution()

    def forward(self, image):  # einops' functions cannot be scripted.
        return rearrange(self.layer(rearrange(image, "b c z y x -> b c x y z")), "b c x y z -> b c z y x")
"""


def test_a_network_of_ones_own_goes_along_and_is_traced(planned, balls, stock, tmp_path, monkeypatch):
    code = tmp_path / "code/own_networks"
    code.mkdir(parents=True)
    (code / "net.py").write_text(OWN_NETWORK)
    (code / "parts.py").write_text("import torch\nconvolution = lambda: torch.nn.Conv3d(1, 3, 3, padding=1)")
    (code / "unused.py").touch()
    monkeypatch.syspath_prepend(code.parent)
    p.train(planned, network_def={"_target_": "own_networks.net.Net"}, epochs=1, steps_per_epoch=2)
    bundle = p.export(planned, tmp_path / "out")

    assert {path.name for path in (bundle / "scripts/own_networks").iterdir()} == {"net.py", "parts.py"}
    assert found_in(bundle, [tmp_path]) == []
    model = p.Segmenter(planned)
    image = torch.randn(3, 1, *model.setting("patch_size"))
    for logits in (
        torch.jit.load(bundle / "models/model.ts")(image),
        formats.run_onnx(bundle / "models/model.onnx", image),
    ):
        torch.testing.assert_close(torch.as_tensor(logits), model.network(image), atol=1e-4, rtol=1e-4)
    scan = shutil.copy(balls / "images/ball0.nii.gz", tmp_path)
    stock("run", "--config_file", config(bundle, "inference"), "--dataset_dir", scan)
    np.testing.assert_array_equal(nibabel.load(bundle / "eval/predictions/ball0.nii.gz").dataobj, model(scan))


def test_a_module_that_cannot_be_found_is_named(trained, tmp_path):
    edit(trained, "inference", handlers=[{"_target_": "mislaid.Handler"}])
    with pytest.raises(p.UserError, match="no module 'mislaid'"):
        p.export(trained, tmp_path / "out")


def test_two_stages_with_overrides_are_self_contained(shipped, stock, tmp_path):
    data = runpy.run_path(str(Path(__file__).with_name("test_pictures.py")))["draw"](tmp_path / "data", "drishti", 6)
    source = shutil.copytree(shipped / "pdau_net_drishti", tmp_path / "source")
    small = {"network_def#channels": [4, 8], "patch_size": [32, 32], "crop_size": 96, "batch_size": 2}
    p.train(source, dataset_dir=data, epochs=1, steps_per_epoch=8, **small)
    p.predict(source, data / "Test/Images", tmp_path / "ours")
    bundle = p.export(source, tmp_path / "out")
    assert found_in(bundle, [tmp_path, "case_0"]) == []
    assert json.loads(Path(config(bundle, "inference")).read_text())["crop_size"] == 96
    shutil.rmtree(source)
    places = "--dataset_dir", data / "Test/Images", "--output_dir", tmp_path / "theirs"
    stock("run", "--config_file", config(bundle, "inference"), *places)
    for name in ("case_0.png", "case_1.png"):
        ours, theirs = (np.array(Image.open(tmp_path / folder / name)) for folder in ("ours", "theirs"))
        assert ours.any() and np.array_equal(ours, theirs)
    assert (tmp_path / "ours/cup_to_disc.csv").read_text() == (tmp_path / "theirs/cup_to_disc.csv").read_text()


@pytest.mark.parametrize(
    ("network", "arguments"),  # PHTrans and PDAU-net++ are exported above
    [
        ("SwinUNet", {"patch_size": 2, "embed_dim": 4, "depths": [2, 1], "heads": [1, 2], "window": 3}),
        ("UNet", {"channels": [4, 8, 8], "strides": [2, 2], "kernels": [3, 3, 3]}),
        ("BiUNet", {"channels": [4, 8, 8], "depths": [1] * 3, "heads": [1, 2, 2], "top_k": [2], "regions": 2}),
        (
            "AxialTransUNet",
            {"channels": [4, 8, 8], "depths": [1, 1], "decoder_channels": [4, 4], "axial_channels": 8, "heads": 2},
        ),
    ],
)
def test_every_network_has_both_formats(tmp_path, network, arguments):
    torch.manual_seed(0)
    arguments = {"spatial_dims": 2, "in_channels": 1, "out_channels": 3, "img_size": [32, 32], **arguments}
    eager = getattr(p, network)(**arguments).eval()
    inference = {
        "network_def": {"_target_": f"phtrans_monai.{network}", **arguments},
        "intensity": [{}],
        "patch_size": [32, 32],
    }
    for folder in ("configs", "models"):
        (tmp_path / folder).mkdir()
    for name in ("inference", "metadata"):
        Path(config(tmp_path, name)).write_text(json.dumps(inference))
    torch.save(eager.state_dict(), tmp_path / "models/model.pt")
    formats.write_formats(tmp_path, inference)

    onnx.checker.check_model(tmp_path / "models/model.onnx")
    image = torch.randn(3, 1, 32, 32)  # The formats were made from two patches, and checked on one.
    for logits in (
        formats.run_onnx(tmp_path / "models/model.onnx", image),
        torch.jit.load(tmp_path / "models/model.ts")(image).detach(),
    ):
        np.testing.assert_allclose(logits, eager(image).detach(), atol=1e-4)
    assert found_in(tmp_path, [Path(p.__file__).parent, Path(torch.__file__).parent]) == []
