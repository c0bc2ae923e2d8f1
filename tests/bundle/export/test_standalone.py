import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import monai.bundle
import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

import phtrans_monai as p
from phtrans_monai.bundle.export import formats
from phtrans_monai.models.record import Record

from .helpers import LEFT_OUT, config, edit, evaluated, found_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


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
    data = runpy.run_path(str(Path(__file__).parents[1] / "test_pictures.py"))["draw"](tmp_path / "data", "drishti", 6)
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
