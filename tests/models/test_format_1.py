"""What the code of format 1 stored opens whole: it predicts the same masks, resumes, fine-tunes and exports."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import monai.bundle
import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

import phtrans_monai as p

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("format 1"), pytest.mark.filterwarnings("ignore:parsing conf")]

COMMIT = "9f534a1"
TESTS = Path(__file__).parents[1]
KINDS = ["trained", "stopped", "folds", "unet", "exported", "two_stage"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, make_balls, save, unavailable):
    """The CT scans have names that format 1 took for twelve patients, and that count as six today."""
    code, folder = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("format_1")
    archive = subprocess.run(["git", "archive", COMMIT], cwd=TESTS.parent, capture_output=True)
    if archive.returncode:
        unavailable(f"this checkout lacks the commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    balls = make_balls(folder / "balls", cases=12)
    for index in range(12):
        image, labels = (
            nibabel.load(balls / kind / f"ball{index}.nii.gz").get_fdata() for kind in ("images", "labels")
        )
        image[:2] = -1000
        name = f"patient{index // 2}_{['ED', 'ES'][index % 2]}.nii.gz"
        save(folder / "scans/images" / name, np.int16(image))
        save(folder / "scans/labels" / name, np.uint8(labels))
    runpy.run_path(str(TESTS / "bundle/test_pictures.py"))["draw"](folder / "pictures", "drishti", 6)
    script = [sys.executable, Path(__file__).with_name("make_format_1.py"), code]
    done = subprocess.run(script, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads((folder / "trained/models/resolved.json").read_text())["format"] == 1
    return folder


def masks(folder):
    volumes = {path.name: nibabel.load(path).get_fdata() for path in folder.glob("*.nii.gz")}
    return volumes | {path.name: np.array(Image.open(path)) for path in folder.glob("*.png")}


def assert_same_masks(bundle, kind, stored, output):
    inputs = "pictures/Test/Images" if kind == "two_stage" else "scans/images/patient0_ED.nii.gz"
    p.predict(bundle, stored / inputs, output, amp=False)
    expected = masks(stored / "masks" / kind)
    assert expected and all(mask.any() for mask in expected.values())
    np.testing.assert_equal(masks(output), expected)


def weights(folder):
    return torch.load(folder / "model.pt")


def distance(first, second):
    return max((first[key] - second[key]).abs().max() for key in first if first[key].is_floating_point())


@pytest.mark.parametrize("kind", KINDS)
def test_it_predicts_the_same_masks_and_so_does_its_export(stored, kind, quickly, tmp_path):
    assert_same_masks(stored / kind, kind, stored, tmp_path / "masks")
    assert_same_masks(quickly(stored / kind, tmp_path / "zoo"), kind, stored, tmp_path / "again")


@pytest.mark.parametrize(
    ("kind", "fold", "steps"), [("trained", None, 12), ("stopped", None, 12), ("folds", 1, 12), ("unet", None, 12)]
)
def test_it_resumes(stored, kind, fold, steps, tmp_path, capsys):
    bundle = shutil.copytree(stored / kind, tmp_path / kind)
    p.train(bundle, epochs=2, steps_per_epoch=steps, fold=fold, learning_rate=1e-4)
    assert f"Resuming after step {steps}." in capsys.readouterr().err
    folder = p.models_folder(bundle, fold)
    assert (p.trained_record(folder).steps, p.trained_record(folder).finished) == (2 * steps, True)
    assert 0 < distance(weights(folder), weights(p.models_folder(stored / kind, fold))) < 0.02


def test_two_stages_resume_and_keep_their_finder(stored, tmp_path):
    bundle = shutil.copytree(stored / "two_stage", tmp_path / "bundle")
    p.train(bundle, dataset_dir=stored / "pictures", epochs=2, steps_per_epoch=8, batch_size=2)
    assert p.trained_record(bundle / "models").steps == 16
    assert distance(weights(bundle / "models/finder"), weights(stored / "two_stage/models/finder")) == 0


@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_it_is_fine_tuned(stored, kind, tmp_path):
    bundle = p.plan(stored / "scans", tmp_path / "new", minutes=0.1, device="cpu")
    p.train(bundle, init_from=stored / kind, epochs=1, steps_per_epoch=2)
    assert 0 < distance(weights(bundle / "models"), weights(stored / kind / "models")) < 0.01


def test_its_own_configs_evaluate_through_monai(stored, tmp_path):
    configs = [str(stored / "two_stage/configs" / f"{name}.json") for name in ("train", "evaluate")]
    monai.bundle.run("evaluation", config_file=configs, dataset_dir=str(stored / "pictures"), output_dir=str(tmp_path))
    assert list(json.loads((tmp_path / "metrics.json").read_text())["cases"]) == ["case_0", "case_1"]
