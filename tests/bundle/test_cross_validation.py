import json
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest

import phtrans_monai as p
from phtrans_monai.models.record import Record

SHORT = {"epochs": 1, "steps_per_epoch": 2}


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def test_each_case_is_scored_by_the_fold_that_held_it_out(planned, balls, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    for folder in ("images", "labels"):
        (data / f"{folder}Ts").mkdir()
        (data / folder / "ball5.nii.gz").rename(data / f"{folder}Ts/ball5.nii.gz")
    labels = {"0": "background", "1": "shell", "2": "core"}
    settings = {**SHORT, "dataset_dir": data, "labels": labels, "tolerance": 0}
    summary = p.cross_validate(planned, **settings)

    held_out = [[case.id for case in p.load_split(data, 0, fold).having("validation")] for fold in range(5)]
    assert [part["cases"] for part in summary["folds"].values()] == held_out
    assert sorted(summary["cases"]) == [f"ball{case}" for case in range(5)]
    assert (list(summary["labels"]), summary["tolerance"], p.labels_of(planned)) == (["shell", "core"], 0, labels)
    assert summary["unscored"] == summary["outside_test_set"] == []
    output, scan = planned / "eval/cross_validation", f"{held_out[3][0]}.nii.gz"
    p.predict(planned, data / "images" / scan, tmp_path / "alone", fold=3, keep_largest=[])
    np.testing.assert_array_equal(voxels(output / scan), voxels(tmp_path / "alone" / scan))
    assert "Training loss" in (output / "report.html").read_text(encoding="utf-8")

    # A resumed run trains only what is missing, and takes no post-processing from the validation cases.
    shutil.rmtree(planned / "models/fold_4")
    folder = planned / "models/fold_3"
    replace(Record.load(folder), keep_largest=[[1], [2]]).save(folder)
    written = (folder / "model.pt").stat().st_mtime_ns
    assert p.cross_validate(planned, **settings, output_dir=tmp_path / "again") == summary
    assert (folder / "model.pt").stat().st_mtime_ns == written
    assert json.loads((tmp_path / "again/metrics.json").read_text()) == summary


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"fold": 1}, "sets `fold` for each fold"),
        ({"convention": "transunt"}, "Did you mean 'transunet'"),
        ({"tolerance": "wide"}, "a distance of 0 or more"),
        ({"miror": True}, "Did you mean 'mirror'"),
        ({"dataset_dir": "nowhere"}, "no data folder"),
        ({"no#such": 1}, "no#such"),
    ],
)
def test_mistakes_show_before_any_training(planned, mistake, message):
    with pytest.raises(p.UserError, match=message):
        p.cross_validate(planned, **SHORT, **mistake)
    assert not (planned / "models").exists()


def test_a_case_in_two_folds_is_refused(planned, tmp_path):
    splits = [{"train": ["ball0", "ball1"], "val": ["ball2", last]} for last in ("ball3", "ball4")]
    (tmp_path / "splits_final.json").write_text(json.dumps(splits))
    with pytest.raises(p.UserError, match="validates ball2 in several folds"):
        p.cross_validate(planned, **SHORT, split_file=tmp_path / "splits_final.json")
