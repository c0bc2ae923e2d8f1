"""A later stage takes a region and maps from an earlier one, under one `train` and one `predict`."""

import json
import shutil

import nibabel
import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

import phtrans_monai as p
from phtrans_monai.base.configs import look_up, updated
from phtrans_monai.bundle.planned import CROP_MARGIN
from phtrans_monai.jobs.grow import UNBROKEN


def test_regions_and_maps_land_where_the_stage_saw_them(save, tmp_path):
    """The stage works on voxels of 4 mm with its axes in reverse order."""
    affine = np.array([[0, 0, 4, 1.5], [0, 4, 0, 1.5], [4, 0, 0, 1.5], [0, 0, 0, 1.0]])
    logits = torch.zeros(2, 4, 5, 6)
    logits[1] = -3
    logits[1, 1:3, 2, 3:5] = 3
    sample = p.LoadImaged(1, [0, 1])({"image": save(tmp_path / "scan.nii", np.ones((24, 20, 16), np.float32))})

    def stage(_):
        return logits, affine

    image = p.AppendStaged(stage)(p.CropToStaged(stage, margin=1)(sample))["image"]
    assert (image.shape, image.affine[:3, 3].tolist()) == ((2, 10, 6, 10), [11, 7, 3])
    world = np.indices(image.shape[1:]) + np.reshape([11, 7, 3], (3, 1, 1, 1))
    expected = map_coordinates(logits[1].sigmoid().numpy(), (world[::-1] - 1.5) / 4, order=1)
    np.testing.assert_allclose(image[1], expected, atol=1e-5)


def test_a_coarse_stage_is_trained_first_and_guides_the_fine_one(planned, balls, tmp_path):
    shutil.copytree(planned / "configs", tmp_path / "coarse/configs")
    shutil.move(tmp_path / "coarse", planned)
    stage = {
        "_target_": "phtrans_monai.Stage",
        "bundle": "$@stages_dir + '/coarse'",
        "models_dir": "$@models_dir + '/coarse'",
    }
    for name in ("train", "inference"):
        path, inner = planned / f"configs/{name}.json", planned / f"coarse/configs/{name}.json"
        config = json.loads(path.read_text())
        inner.write_text(json.dumps(config | {"spacing": [2, 2, 2], "patch_size": [8, 8, 8]}))
        config["preprocessing"]["transforms"].append({"_target_": "phtrans_monai.AppendStaged", "stage": "@coarse"})
        config["run"] = ["$@coarse.train()"] * (name == "train") + config["run"]
        added = {"stages_dir": "$phtrans_monai.bundle_folder()", "coarse": stage, "network_def#in_channels": 3}
        path.write_text(json.dumps(updated(config, added)))
    p.train(planned, epochs=1, steps_per_epoch=25)
    assert p.trained_record(planned / "models/coarse").steps == 25
    found, true = p.Segmenter(planned)(balls / "images/ball0.nii.gz"), nibabel.load(balls / "labels/ball0.nii.gz")
    assert (found == true.get_fdata())[true.get_fdata() > 0].mean() > 0.8


@pytest.mark.parametrize(("unbroken", "island"), [([1], 0), ([], 1)])
def test_a_guide_removes_far_islands_of_an_organ_and_spares_a_lone_lesion(save, tmp_path, unbroken, island):
    sample = p.LoadImaged(1, [0, 1, 2])({"image": save(tmp_path / "scan.nii", np.ones((40, 8, 8), np.float32))})
    coarse, fine = torch.full((3, 20, 4, 4), -9.0), torch.zeros(3, 40, 8, 8)
    coarse[0], coarse[1, :3] = 0, 9  # The stage finds the organ at the scan's edge, and no lesion.
    coarse[1, 12] = 9  # It also has an island of its own.
    fine[0], fine[1, :8], fine[1, 24:26], fine[2, 36:38] = 1, 3, 3, 3
    affine = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
    guided = p.GuideByStaged(lambda _: (coarse, affine), [1], unbroken)({**sample, "pred": fine})["pred"]
    assert guided.argmax(0)[:, 4, 4].tolist() == [1] * 8 + [0] * 16 + [island] * 2 + [0] * 10 + [2] * 2 + [0] * 2


def test_the_crop_spans_a_broken_organ_and_leaves_out_its_far_island(save, tmp_path):
    sample = p.LoadImaged(1, [0, 1])({"image": save(tmp_path / "scan.nii", np.ones((40, 8, 8), np.float32))})
    logits = torch.zeros(2, 40, 8, 8)
    logits[0], logits[1, 5:9], logits[1, 12:14], logits[1, 30:33] = 1, 9, 9, 9
    image = p.CropToStaged(lambda _: (logits, np.eye(4)), margin=2, organs=[1])(sample)["image"]
    assert (image.shape[1], image.affine[0, 3]) == (13, 3)


@pytest.fixture(scope="module")
def trunks(tmp_path_factory, save):
    """Two large organs that no small patch spans, at an edge of the scan, with a thin rod between them."""
    folder, rng = tmp_path_factory.mktemp("trunks"), np.random.default_rng(0)
    for case in range(3):
        labels = np.zeros((140, 96, 96), np.uint8)
        labels[:30, 20 + case : 76, 20:76], labels[80:110, 20:76, 20 + case : 76] = 1, 2
        labels[30:80, 30:32, 40:42] = 3
        save(folder / f"images/{case}.nii", np.float32(100 * labels + rng.normal(50, 5, labels.shape)))
        save(folder / f"labels/{case}.nii", labels)
    return folder


@pytest.fixture(scope="module")
def two_stages(trunks, tmp_path_factory):
    bundle = p.plan(trunks, tmp_path_factory.mktemp("two stages"), minutes=0.1, device="cpu")
    p.train(bundle, epochs=1, steps_per_epoch=25)
    return bundle


def test_labels_that_outgrow_the_patch_get_a_coarse_stage(two_stages, trunks):
    model = p.Segmenter(two_stages, fast=True)
    found, true = model(trunks / "images/0.nii"), nibabel.load(trunks / "labels/0.nii").get_fdata()
    assert model.postprocessing.transforms[0].unbroken == [1, 2]
    assert ((found > 0) & (true > 0)).sum() / ((found > 0) | (true > 0)).sum() > 0.8 and found[0].any()


@pytest.mark.parametrize(
    ("value", "start", "unbroken"),
    [(4, 130, [1, 2]), (3, 122, [1, 2]), (2, 122, [1])],
    ids=["a new label far away", "an old label further out", "a second piece of an organ"],
)
def test_a_grown_model_crops_no_new_label_away(two_stages, trunks, save, tmp_path, value, start, unbroken):
    data = shutil.copytree(trunks, tmp_path / "data")
    for path in (data / "labels").iterdir():
        labels = np.uint8(nibabel.load(path).dataobj).copy()
        labels[start : start + 8, 30:38, 30:38] = value
        save(path, labels)
    grown = p.plan(data, tmp_path / "grown", from_bundle=two_stages, minutes=0.1, device="cpu")
    train, inference = (json.loads((grown / f"configs/{name}.json").read_text()) for name in ("train", "inference"))
    assert look_up(train, CROP_MARGIN) == look_up(inference, CROP_MARGIN)
    assert look_up(inference, CROP_MARGIN)[2] > start + 8 - 110  # The organs end at 110 mm along the scan's first axis.
    assert look_up(inference, UNBROKEN) == unbroken


def test_growing_keeps_a_margin_that_is_an_expression(two_stages, trunks, tmp_path):
    path = shutil.copytree(two_stages, tmp_path / "edited") / "configs/inference.json"
    for each in (path, path.with_name("train.json")):
        each.write_text(json.dumps(updated(json.loads(each.read_text()), {CROP_MARGIN: "$[30] * 3"})))
    grown = p.plan(trunks, tmp_path / "grown", from_bundle=tmp_path / "edited", minutes=0.1, device="cpu")
    assert look_up(json.loads((grown / "configs/inference.json").read_text()), CROP_MARGIN) == "$[30] * 3"


def test_one_lesion_far_from_the_organs_rules_the_coarse_stage_out(trunks, save, tmp_path):
    data = shutil.copytree(trunks, tmp_path / "data")
    labels = np.uint8(nibabel.load(data / "labels/1.nii").dataobj).copy()
    labels[136:139, 4:7, 4:7] = 3
    save(data / "labels/1.nii", labels)
    config = json.loads(
        (p.plan(data, tmp_path / "bundle", minutes=0.1, device="cpu") / "configs/train.json").read_text()
    )
    assert "coarse" not in config and config["network_def"]["space_to_depth"] == [1, 2, 2]
