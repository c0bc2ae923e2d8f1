import io
import json
import re
import shutil
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from phtrans_monai import UserError, score_folder
from phtrans_monai.datasets.layouts import read_dataset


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


def test_a_label_that_only_some_cases_hold_is_scored_in_all(tmp_path, save):
    for name, value in (("a_frame01", 1), ("a_frame02", 7)):
        save(tmp_path / f"masks/{name}.nii", np.full((2, 2, 2), value, np.uint8))
    summary = score_folder(tmp_path / "masks", tmp_path / "masks", tmp_path / "out", convention="nnformer")
    case = summary["cases"]["a_frame01"]
    assert {name: (score["status"], score["dice"]) for name, score in case["labels"].items()} == {
        "label 1": ("found", 1),
        "label 7": ("absent", 1),
    }
    assert case["patient"] == "a"


def test_every_bad_mask_is_named_at_once(tmp_path, make_balls, save):
    data = make_balls(tmp_path / "data", cases=4)
    masks = shutil.copytree(data / "labels", tmp_path / "masks")
    for path in (masks / "ball0.nii.gz", data / "labels/ball0.nii.gz", masks / "ball1.nii.gz"):
        path.write_bytes(b"damaged")
    save(masks / "ball2.nii.gz", np.ones((3, 3, 3), np.uint8))
    with pytest.raises(UserError, match="3 of 4 case") as error:
        score_folder(masks, data, tmp_path / "out")
    assert all(name in str(error.value) for name in ("masks/ball0", "labels/ball0", "masks/ball1", "masks/ball2"))


@pytest.mark.parametrize("regions", [None, [[1]]])
def test_the_data_sets_ignore_label_counts_for_nothing(tmp_path, regions):
    for folder, row in (("images", [0] * 6), ("labels", [1, 1, 0, 0, 9, 9]), ("predicted", [1, 0, 0, 0, 1, 5])):
        (tmp_path / folder).mkdir()
        Image.fromarray(np.uint8([row] * 3)).save(tmp_path / folder / "a.png")
    dataset = replace(read_dataset(tmp_path), ignore=9, label_names={1: "spot"}, regions=regions)
    (scores,) = score_folder(tmp_path / "predicted", dataset, tmp_path / "out")["labels"].values()
    assert [scores[key] for key in ("dice", "precision", "accuracy")] == pytest.approx([2 / 3, 1, 3 / 4])


def test_the_page_holds_the_curves_and_the_worst_cases(tmp_path, make_balls, save, capsys):
    data = make_balls(tmp_path / "data")
    masks = shutil.copytree(data / "labels", tmp_path / "masks")
    save(masks / "ball4.nii.gz", np.ones((20, 18, 16), np.uint8))
    (data / "images/ball0.nii.gz").write_bytes(b"damaged")
    (tmp_path / "history.json").write_text('[{"step": 1, "seconds": 1, "loss": 0.5, "val_dice": null}]')
    score_folder(masks, data, tmp_path, histories={"run": tmp_path / "history.json", "imported": tmp_path / "none"})
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall("<figcaption><b>(.*?)<", html) == ["ball4", "ball1"]
    assert "no picture of ball0" in capsys.readouterr().err
    sources = [source.removeprefix("data:image/png;base64,") for source in re.findall('src="(.*?)"', html)]
    assert [Image.open(io.BytesIO(b64decode(source))).format for source in sources] == ["PNG"] * 3


def test_frames_are_scored_one_by_one(tmp_path, save):
    truth = np.ones((4, 4, 4, 3), np.uint8)
    prediction = truth.copy()
    prediction[1:, ..., 1] = 0
    for folder, array in (("images", truth), ("labels", truth), ("predicted", prediction), ("single", truth[..., 0])):
        save(tmp_path / folder / "heart.nii", array)
    cases = score_folder(tmp_path / "predicted", tmp_path, tmp_path / "out")["cases"]
    assert {name: (case["mean"]["dice"], case["patient"]) for name, case in cases.items()} == {
        f"heart frame {frame}": (dice, "heart") for frame, dice in ((1, 1), (2, 0.4), (3, 1))
    }
    with pytest.raises(UserError, match=r"has 1 frame.* has 3"):
        score_folder(tmp_path / "single", tmp_path, tmp_path / "out")


def test_a_pattern_or_a_table_of_other_cases_too_tells_the_patients(tmp_path, save):
    for name in ("ann-left", "ann-right", "bob-left"):
        save(tmp_path / f"masks/{name}.nii", np.ones((2, 2, 2), np.uint8))
    cases = score_folder(tmp_path / "masks", tmp_path / "masks", tmp_path / "out", patients="(.*)-")["cases"]
    assert [case["patient"] for case in cases.values()] == ["ann", "ann", "bob"]
    (table := tmp_path / "p.csv").write_text("case,patient\nann-left,A\nann-right,A\ncat-left,C\n")
    cases = score_folder(tmp_path / "masks", tmp_path / "masks", tmp_path / "out", patients=table)["cases"]
    assert [case["patient"] for case in cases.values()] == ["A", "A", "bob"]
