"""A later stage takes a region and maps from an earlier one, under one `train` and one `predict`."""

import json
import shutil

import nibabel
import numpy as np
import torch
from scipy.ndimage import map_coordinates

import phtrans_monai as p
from phtrans_monai.base.configs import updated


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
        config["preprocessing"]["transforms"] += [
            {"_target_": "phtrans_monai.CropToStaged", "stage": "@coarse", "margin": 4},
            {"_target_": "phtrans_monai.AppendStaged", "stage": "@coarse"},
        ]
        config["run"] = ["$@coarse.train()"] * (name == "train") + config["run"]
        added = {"stages_dir": "$phtrans_monai.bundle_folder()", "coarse": stage, "network_def#in_channels": 3}
        path.write_text(json.dumps(updated(config, added)))
    p.train(planned, epochs=1, steps_per_epoch=25)
    assert p.trained_record(planned / "models/coarse").steps == 25
    found, true = p.Segmenter(planned)(balls / "images/ball0.nii.gz"), nibabel.load(balls / "labels/ball0.nii.gz")
    assert (found == true.get_fdata())[true.get_fdata() > 0].mean() > 0.8
