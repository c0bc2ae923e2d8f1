"""An export on a real MONAI Label server, driven as 3D Slicer drives it. `make hosts` runs this file.

HOST_ENVIRONMENT names a virtual environment, into which the commands of docs/export.md install the server.
"""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import pytest
import requests

import phtrans_monai as p

VALUES = np.array([0, 2, 255])
PAGE = Path(__file__).parents[2] / "docs/export.md"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, make_balls):
    """The files that the page's commands name: an exported ensemble whose labels have gaps, and unlabelled scans."""
    folder = tmp_path_factory.mktemp("monai_label")
    data = make_balls(folder / "DATA", values=VALUES[1:])
    shutil.copytree(data / "images", folder / "SCANS")
    bundle = p.plan(data, folder / "BUNDLE", minutes=0.1, device="cpu")
    train = bundle / "configs/train.json"  # The button asks for 50 epochs.
    train.write_text(json.dumps(json.loads(train.read_text()) | {"steps_per_epoch": 1, "batch_size": 1}))
    for fold in (0, 1):
        p.train(bundle, fold=fold, epochs=1, steps_per_epoch=30)
    p.export(bundle, folder / "DIR", name="NAME")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    """Run the page's commands, and return a function that sends a request to the server that the last one starts."""
    commands = re.search(r"```console\n(.*?monailabel start_server.*?)```", PAGE.read_text(), re.DOTALL)[1]
    *installation, start = (line.removeprefix("$ ") for line in commands.replace("\\\n", "").splitlines())
    programs = Path(os.environ["HOST_ENVIRONMENT"], "bin").resolve()
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
    environment["MLFLOW_DISABLE_TELEMETRY"] = "true"  # The server imports MLflow.
    for command in installation:
        subprocess.run(command, shell=True, cwd=folder, env=environment, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    session = requests.Session()
    session.trust_env = False

    def send(method, path, **options):
        response = session.request(method, f"http://127.0.0.1:{port}{path}", timeout=600, **options)
        assert response.ok, response.text
        return response

    with subprocess.Popen(f"exec {start} --port {port}", shell=True, cwd=folder, env=environment) as process:
        try:
            while process.poll() is None:
                with suppress(requests.ConnectionError):
                    send("GET", "/info/")
                    break
                time.sleep(1)
            yield send
        finally:
            process.terminate()


def defaults(server, section):
    """Return the options that Slicer sends unless the user changes them."""
    config = server("GET", "/info/").json()[section]["NAME"]["config"]
    return {key: value[0] if isinstance(value, list) else value for key, value in config.items()}


def segment(server, image):
    """Return the server's mask of a scan, as the bytes of a file and as voxels."""
    options = defaults(server, "models") | {"result_extension": ".nii", "result_dtype": "uint8"}
    query = {"image": image, "output": "image"}
    content = server("POST", "/infer/NAME", params=query, data={"params": json.dumps(options)}).content
    return content, np.asarray(nibabel.Nifti1Image.from_stream(io.BytesIO(content)).dataobj)


def test_segment_submit_and_train(folder, server):
    bundle, scan = folder / "APP/monaibundle/model/NAME", folder / "SCANS/ball0.nii.gz"
    assert server("GET", "/info/").json()["models"]["NAME"]["labels"] == {"label 2": 1, "label 255": 2}
    _, before = segment(server, "ball0")
    assert set(np.unique(before)) == {0, 1, 2}
    np.testing.assert_array_equal(VALUES[before], p.Segmenter(folder / "BUNDLE", amp=False)(scan))

    for image in (f"ball{case}" for case in range(5)):
        content, _ = segment(server, image)
        server("PUT", "/datastore/label", params={"image": image}, files={"label": (f"{image}.nii", content)})
    options = defaults(server, "trainers")
    assert options["run_id"] == ""
    server("POST", "/train/NAME", json=options)
    while (status := server("GET", "/train/").json())["status"] in ("SUBMITTED", "RUNNING"):
        time.sleep(1)
    assert status["status"] == "DONE", "\n".join(status["details"])

    record = p.trained_record(bundle / "models")
    assert (record.steps, record.fine_tuned, record.exported) == (options["max_epochs"], True, False)
    _, after = segment(server, "ball0")
    assert not np.array_equal(after, before)
    np.testing.assert_array_equal(VALUES[after], p.Segmenter(bundle, amp=False, keep_largest=[])(scan))
