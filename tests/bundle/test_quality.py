"""What a prediction says about its own masks, and the results that depend on the kind of scan."""

import csv
import json
import shutil

import nibabel
import numpy as np
import pytest

import phtrans_monai as p


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture
def ball(balls):
    return nibabel.load(balls / "images/ball0.nii.gz").get_fdata(dtype="f4")


def test_the_worst_scans_come_first_in_the_table_and_on_the_page(trained_once, ball, save, tmp_path, capsys):
    scans, out = tmp_path / "scans", tmp_path / "out"
    save(scans / "a sound#.nii", ball)
    save(scans / "b <i>inverted.nii", 300 - ball)
    (scans / "c broken.nii").write_text("junk")
    with pytest.raises(p.UserError, match=r"Segmented 2 scan\(s\)\. 2 flagged; see .*quality\.csv\.$"):
        p.predict(trained_once, scans, out, overlay=True)
    broken, inverted, sound = table(out / "quality.csv")
    assert broken["flags"].startswith("Not segmented") and broken["source"] == str(scans / "c broken.nii")
    assert "intensities unlike" in inverted["flags"] and "inverted: The scan has intensities" in capsys.readouterr().err
    assert sound["flags"] == "" and float(sound["score"]) > float(inverted["score"])
    page = (out / "review.html").read_text("utf-8")
    assert page.index("c broken") < page.index("b &lt;i&gt;inverted") < page.index('"overlays/a%20sound%23.png"')
    assert "<i>" not in page and (out / "overlays/a sound#.png").exists()


def test_the_record_holds_a_profile_without_names(trained_once):
    profile = json.loads((trained_once / "models/resolved.json").read_text())["profile"]
    assert np.exp(profile["labels"]["2"]["mean"]) == pytest.approx(4 / 3 * np.pi * 3**3, rel=0.1)
    assert "ball" not in json.dumps(profile)


def test_a_model_agrees_with_itself(trained_once, balls, tmp_path):
    p.predict(trained_once, balls / "images/ball0.nii.gz", tmp_path, ensemble=[trained_once])
    assert table(tmp_path / "quality.csv")[0]["agreement"] == "1.0"


def test_a_ct_in_other_units_fails_by_name_unless_the_user_insists(trained, ball, save, tmp_path):
    rule = {"scheme": "ct", "clip": [-200, 300], "mean": 0, "std": 100, "lowest": -1000}
    for path in (trained / "configs/inference.json", trained / "models/resolved.json"):
        content = json.loads(path.read_text())
        content.get("model", content)["intensity"] = [rule]
        path.write_text(json.dumps(content))
    save(tmp_path / "scans/hu.nii", ball - 150), save(tmp_path / "scans/raised.nii", ball + 874)
    with pytest.raises(p.UserError, match=r"(?s)1 of 2 .*raised\.nii: .*1024 added"):
        p.predict(trained, tmp_path / "scans", tmp_path / "out")
    assert [path.name for path in tmp_path.glob("out/*.nii")] == ["hu.nii"]
    p.predict(trained, tmp_path / "scans", tmp_path / "out", any_units=True)
    assert (tmp_path / "out/raised.nii").exists()


def test_monais_own_post_processing_gives_the_same_mask_and_a_table(trained_once, ball, save, tmp_path):
    scan = save(tmp_path / "a.nii", np.pad(ball, 2), np.diag([-1.25, 1, 0.75, 1])[:, [1, 0, 2, 3]])
    invert = {"_target_": "Invertd", "keys": "pred", "transform": "@preprocessing", "orig_keys": "image"}
    steps = [invert | {"nearest_interp": False}, {"_target_": "AsDiscreted", "keys": "pred", "argmax": True}]
    saver = {"_target_": "phtrans_monai.SaveImaged", "output_dir": "@output_dir"}
    p.predict(trained_once, scan, tmp_path / "ours", keep_largest=[])
    p.predict(trained_once, scan, tmp_path / "stock", **{"postprocessing#transforms": [*steps, saver]})
    ours, stock = (nibabel.load(tmp_path / name / "a.nii").get_fdata() for name in ("ours", "stock"))
    assert ours.any() and np.array_equal(ours, stock)
    assert table(tmp_path / "ours/quality.csv") == table(tmp_path / "stock/quality.csv")
    with pytest.raises(p.UserError, match="needs a label map on the scan's grid"):
        p.predict(trained_once, scan, tmp_path / "logits", **{"postprocessing#transforms": [saver]})


def test_the_frames_of_a_heart_give_its_function(trained_once, ball, save, tmp_path):
    save(tmp_path / "scans/heart_ED.nii", ball, np.diag([1.2, 1, 1, 1])), save(tmp_path / "scans/heart_ES.nii", ball)
    names = {"evaluator#labels": {"0": "background", "1": "myocardium", "2": "left ventricle"}}
    p.predict(trained_once, tmp_path / "scans", tmp_path / "out", **names)
    voxels = [(nibabel.load(tmp_path / f"out/heart_{phase}.nii").get_fdata() == 2).sum() for phase in ("ED", "ES")]
    [row] = table(tmp_path / "out/cardiac_function.csv")
    assert float(row["LV ejection fraction (%)"]) == pytest.approx(100 * (1 - voxels[1] / (1.2 * voxels[0])), abs=0.1)


def test_dicom_results_need_a_dicom_scan(trained_once, balls, tmp_path):
    scan = shutil.copy(balls / "images/ball0.nii.gz", tmp_path)
    with pytest.raises(p.UserError, match=r"DICOM series, but .*ball0"):
        p.predict(trained_once, scan, tmp_path / "out", dicom_seg=True)
