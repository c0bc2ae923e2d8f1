import nibabel
import numpy as np
import pytest

from phtrans_monai import UserError
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.intensity import channel_is_ct, percentiles, units_mismatch


@pytest.fixture(scope="module")
def scans(shared):
    names = {"ct": "abdomen/ct.nii.gz", "labels": "abdomen/ct_labels.nii.gz"}
    names["mri"] = "ACDC/training/patient001/patient001_frame01.nii.gz"
    return {kind: nibabel.load(shared / "data" / name).get_fdata() for kind, name in names.items()}


def test_real_ct_suits_a_ct_model_without_its_air_too(scans):
    ct, liver = scans["ct"], scans["ct"][scans["labels"] == 5]
    for scan in (ct, ct.clip(-125, 275), np.where(ct < -990, -3024, ct), liver[liver > 0]):
        assert units_mismatch(percentiles(scan)) is None
        assert units_mismatch(percentiles(scan), percentiles(ct.clip(-125, 275))) is None


def test_other_units_do_not(scans):
    ct = scans["ct"]
    raised = ct + 1024
    raised[0, 0, :5] = -3
    padded = np.where(np.indices(ct.shape)[0] < 20, -2000, raised)
    windowed = (ct.clip(-125, 275) + 125) / 400
    for scan in (raised, padded, ct.clip(-125, 275) + 1024, windowed, 255 * windowed, scans["mri"], scans["mri"] * 9):
        assert "Hounsfield" in units_mismatch(percentiles(scan), percentiles(ct))


def test_a_model_that_was_trained_in_other_units_wants_those(scans):
    ct, training = scans["ct"], percentiles(scans["ct"] + 1024)
    assert units_mismatch(percentiles(ct[10:] + 1024), training) is None
    assert units_mismatch(percentiles(ct), training) and units_mismatch(percentiles(ct / 1000 + 1), training)


def test_mixed_sets_are_found(scans, tmp_path, save, capsys):
    ct, mask = scans["ct"][::4, ::4, ::4], np.uint8(scans["labels"][::4, ::4, ::4] == 5)

    def validated(**images):
        for name, image in images.items():
            save(tmp_path / f"{name}.nii", np.float32(image))
            save(tmp_path / f"{name}_seg.nii", mask)
        return [case.facts.percentiles[0] for case in validate_dataset(read_dataset(tmp_path)).cases]

    assert channel_is_ct("", validated(a=ct, b=ct + 1))
    assert not channel_is_ct("CT", validated(c=np.resize(scans["mri"], ct.shape) * 5))
    assert capsys.readouterr().err.rstrip().endswith("c.nii")
    with pytest.raises(UserError, match=r"(?s)1024 added.*c\.nii$"):
        validated(c=ct + 1024)
