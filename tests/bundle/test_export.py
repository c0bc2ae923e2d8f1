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
from importlib.metadata import version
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
from phtrans_monai.bundle.export import formats
from phtrans_monai.models.record import Record
from phtrans_monai.settings.workflow import Workflow

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


def config(bundle, name):
    return str(bundle / "configs" / f"{name}.json")


def edit(bundle, name, **values):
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
    """Run `python -m monai.bundle ARGUMENTS` with every installed package but ours."""
    packages, elsewhere = tmp_path_factory.mktemp("packages"), tmp_path_factory.mktemp("elsewhere")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "phtrans" not in entry.name:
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
    assert found_in(exported, Record.load(trained_once / "models").trained_on) == []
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
    assert found_in(quickly(trained, tmp_path / "out"), ["ward7"]) == []


@pytest.mark.parametrize("path", ["/home/ann/log", "~/log", r"C:\log", "$open('/home/ann/log')"])
def test_any_other_path_is_refused(trained, tmp_path, path):
    edit(trained, "inference", handlers=[{"_target_": "MetricsSaver", "save_dir": path}])
    with pytest.raises(p.UserError, match="handlers#0#save_dir"):
        p.export(trained, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_refusals(planned, trained, exported, tmp_path):
    for arguments, words in [
        ((tmp_path, tmp_path), "not a bundle"),
        ((planned, tmp_path / "out"), "no weights"),
        ((trained, tmp_path / "out", 3), "fold_3"),
        ((trained, tmp_path / "out", None, "example.org"), "https://"),
        ((trained, tmp_path / "out", None, None, "../up"), "`name`"),
        ((trained, exported.parent, None, None, exported.name), "exists already"),
    ]:
        with pytest.raises(p.UserError, match=words):
            p.export(*arguments)


def test_a_format_that_differs_stops_the_export(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.jit, "load", lambda _: lambda image: torch.zeros(1))
    with pytest.raises(p.UserError, match=r"model\.ts would differ"):
        p.export(trained, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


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
    monkeypatch.setitem(sys.modules, "scripts", None)
    del sys.modules["scripts"]  # so that this bundle's is imported, and forgotten afterwards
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


def test_data_terms(trained, quickly, tmp_path):
    (tmp_path / "dataset.json").write_text('{"licence": "CC-BY-SA 4.0"}')
    edit(trained, "train", dataset_dir=str(tmp_path))
    assert "Licence: CC-BY-SA 4.0" in (quickly(trained, tmp_path / "first") / "docs/data_license.txt").read_text()
    (trained / "docs/data_license.txt").write_text("Ours.")
    assert (quickly(trained, tmp_path / "second") / "docs/data_license.txt").read_text() == "Ours."


def test_a_fold_becomes_the_model_and_an_export_exports_again(trained, quickly, tmp_path):
    (trained / "models").rename(tmp_path / "fold")
    shutil.move(tmp_path / "fold", trained / "models/fold_2")
    with pytest.raises(p.UserError, match="only folds"):
        quickly(trained, tmp_path / "first")
    first = quickly(trained, tmp_path / "first", fold=2)
    assert (first / "models/model.pt").read_bytes() == (trained / "models/fold_2/model.pt").read_bytes()
    second = quickly(first, tmp_path / "second")
    for name in ("train", "inference", "evaluate"):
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
    image = torch.randn(1, 1, 32, 32)
    for logits in (
        formats.run_onnx(tmp_path / "models/model.onnx", image),
        torch.jit.load(tmp_path / "models/model.ts")(image).detach(),
    ):
        np.testing.assert_allclose(logits, eager(image).detach(), atol=1e-4)
    assert found_in(tmp_path, [Path(p.__file__).parent, Path(torch.__file__).parent]) == []
