import hashlib
import json
import shutil
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import monai.bundle
import pytest
import torch
import yaml

import phtrans_monai as p
from phtrans_monai.models.record import Record

from .helpers import LEFT_OUT, config, edit, found_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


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


def test_a_fold_becomes_the_model_and_an_export_exports_again(trained, quickly, tmp_path):
    (trained / "models").rename(tmp_path / "fold")
    shutil.move(tmp_path / "fold", trained / "models/fold_2")
    first = quickly(trained, tmp_path / "first", fold=2)
    assert (first / "models/model.pt").read_bytes() == (trained / "models/fold_2/model.pt").read_bytes()
    second = quickly(first, tmp_path / "second")
    for name in ("train", "inference", "evaluate", "metadata"):
        assert Path(config(second, name)).read_text() == Path(config(first, name)).read_text()
