"""Labels are matched by name where the model and the truth number them differently."""

import json

import numpy as np
import pytest

from phtrans_monai import UserError, evaluate, score_folder
from phtrans_monai.images.files import write_segmentation

MODEL = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
PREDICTION = np.uint8([1, 1, 2, 2, 3, 3, 3, 0]).reshape(2, 2, 2)


@pytest.fixture
def dice(tmp_path, save):
    """Score PREDICTION against a data set with this truth and description. Return each label's Dice, and remarks."""

    def dice(truth, description, below="", **options):
        save(tmp_path / "masks/a.nii", PREDICTION)
        for folder in ("imagesTr", "labelsTr"):
            save(tmp_path / "data" / folder / "a.nii", np.uint8(truth).reshape(2, 2, 2))
        (tmp_path / "data/dataset.json").write_text(json.dumps(description))
        summary = score_folder(tmp_path / "masks", tmp_path / "data" / below, tmp_path, **{"labels": MODEL} | options)
        return {name: scores["dice"] for name, scores in summary["labels"].items()}, " ".join(summary["remarks"])

    return dice


@pytest.mark.parametrize(
    ("names", "below"), [(reversed(MODEL.values()), ""), (["LV", "Myo", "Ventricle_R"], "labelsTr")]
)
def test_swapped_labels_get_their_true_scores(dice, names, below):
    scores, remarks = dice([3, 3, 2, 2, 1, 1, 0, 0], {"labels": dict(enumerate(names, start=1))}, below)
    assert scores == {"right ventricle": 1, "myocardium": 1, "left ventricle": 0.8}
    assert "matched by name" in remarks


def test_a_label_that_a_renumbered_truth_lacks_is_not_scored_against_another(dice):
    labels = {"left ventricle": 1, "scar": 2, "ignore": 3}
    scores, remarks = dice([2, 2, 2, 2, 1, 1, 3, 0], {"labels": labels})
    assert scores == {"left ventricle": 1}
    assert "no label of that name: right ventricle, myocardium" in remarks


def test_other_names_for_the_same_values_are_matched_by_value(dice):
    scores, remarks = dice(PREDICTION, {"labels": {"1": "rechts", "2": "myocardium", "3": "LV"}})
    assert scores == dict.fromkeys(MODEL.values(), 1)
    assert remarks.endswith("differently: 'right ventricle' with 'rechts'.")


def test_renumbered_regions_keep_what_they_cover(dice):
    description = {"labels": {"whole": [7, 5, 1], "core": [5, 1], "rim": [1]}, "regions_class_order": [7, 5, 1]}
    model = {"labels": {1: "whole", 2: "core", 3: "spot"}, "regions": [[1, 2, 3], [2, 3], [3]]}
    assert dice([7, 7, 5, 1, 1, 5, 5, 0], description, **model)[0] == {"whole": 1, "core": 1}


def test_each_slicer_file_is_matched_by_its_own_segment_names(tmp_path, save):
    for case, order in (("a", [0, 1, 2, 3]), ("b", [0, 2, 3, 1])):
        mask, names = save(tmp_path / f"masks/{case}.nii", PREDICTION), {order[v]: name for v, name in MODEL.items()}
        write_segmentation(tmp_path / f"true/{case}.seg.nrrd", np.uint8(order)[PREDICTION], mask, names)
    assert score_folder(tmp_path / "masks", tmp_path / "true", tmp_path, MODEL)["mean"]["dice"] == 1


def test_the_truth_is_read_by_patterns_and_with_merged_classes(tmp_path, save):
    for case in ("ann", "bob"):
        save(tmp_path / f"masks/{case}.nii", np.uint8(PREDICTION > 1))
        for file in (f"data/{case}/ct.nii", f"data/{case}/first.nii", f"data/{case}/second.nii", f"bare/{case}.nii"):
            save(tmp_path / file, PREDICTION)
    patterns = {"images": "{case}/ct.nii", "labels": "{case}/second.nii"}
    for truth, options in (("data", patterns), ("bare", {})):
        summary = evaluate(tmp_path / "masks", tmp_path / truth, tmp_path / "out", classes=["wall=2,3"], **options)
        assert {name: scores["dice"] for name, scores in summary["labels"].items()} == {"wall": 1}

    save(tmp_path / "masks/ann_0000.nii", PREDICTION)
    with pytest.raises(UserError, match="both predictions of ann"):
        evaluate(tmp_path / "masks", tmp_path / "bare", tmp_path / "out")
