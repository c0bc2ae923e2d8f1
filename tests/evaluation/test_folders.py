import json

import numpy as np
import pytest
from PIL import Image

from phtrans_monai import UserError, score_folder


def test_scores_are_in_millimetres_and_pair_by_case(tmp_path, save):
    truth = np.zeros((10, 10, 10), np.uint8)
    truth[2:6, 2:6, 2:6] = 5
    save(tmp_path / "true/label0001.nii.gz", truth, np.diag([1, 1, 3, 1]))
    save(tmp_path / "masks/img0001.nii.gz", np.roll(truth, 1, axis=2), np.diag([1, 1, 3, 1]))
    score_folder(tmp_path / "masks", tmp_path / "true", tmp_path / "out")
    scores = json.loads((tmp_path / "out/metrics.json").read_text())["labels"]["oesophagus"]
    assert (scores["dice"], scores["hd95"]) == (0.75, 3)

    save(tmp_path / "masks/img0001.nii.gz", truth)
    with pytest.raises(UserError, match="not on the grid"):
        score_folder(tmp_path / "masks", tmp_path / "true", tmp_path / "out")
    save(tmp_path / "masks/img0002.nii.gz", truth)
    with pytest.raises(UserError, match=r"no label for .*img0002"):
        score_folder(tmp_path / "masks", tmp_path / "true", tmp_path / "out")


def test_the_papers_convention_scores_eight_organs_in_voxels(phantoms, tmp_path):
    labels = phantoms / "RawData/Training/label"
    summary = score_folder(labels, phantoms, tmp_path, convention="transunet", only=["0001"])
    organs = ["aorta", "gallbladder", "left kidney", "right kidney", "liver", "pancreas", "spleen", "stomach"]
    assert list(summary["labels"]) == organs
    assert (summary["unit"], summary["mean"]["dice"]) == ("voxels", 7 / 8)  # phantoms have no pancreas


def test_regions_pixel_scores_and_cup_to_disc_errors(tmp_path):
    for folder, cup_rows in (("true", 4), ("masks", 2)):
        mask = np.zeros((20, 30), np.uint8)
        mask[5:15, 5:15], mask[8 : 8 + cup_rows, 7:12] = 128, 255
        (tmp_path / folder).mkdir()
        Image.fromarray(mask).save(tmp_path / folder / "eye.png")
    labels, regions = {128: "optic disc", 255: "optic cup"}, [[128, 255], [255]]
    summary = score_folder(tmp_path / "masks", tmp_path / "true", tmp_path, labels, regions=regions)
    assert summary["labels"]["optic disc"]["dice"] == 1
    expected = {"precision": 1, "recall": 0.5, "f1": 2 / 3, "accuracy": 590 / 600, "miou": (0.5 + 580 / 590) / 2}
    assert {key: summary["labels"]["optic cup"][key] for key in expected} == pytest.approx(expected)
    assert summary["cup_to_disc_error"] == pytest.approx({"area": 0.1, "vertical": 0.2})
