import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest

from phtrans_monai import load_split
from phtrans_monai.datasets.cases import Case
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.datasets.seen import name_hashes, seen_among


def case(name):
    return Case(name, (), Path(f"{name}.nii"))


@pytest.mark.parametrize(
    ("first", "second", "another"),
    [
        ("patient005_ED", "patient005_ES", "patient006_ED"),
        ("sub-01_ses-1_T1w", "sub-01_ses-2_run-2_T2w", "sub-011_ses-1_T1w"),
        ("patient0001_2CH_ED", "patient0001_4CH_ES", "patient0002_2CH_ED"),
        ("BraTS-GLI-00005-000", "BraTS-GLI-00005-001", "BraTS-GLI-00006-000"),
        ("anna-visit1", "anna-visit_2", "bert-visit1"),
        ("12_left", "12_right", "13_left"),
        ("case7_day1_slice_0001", "case7_day20_slice_0100", "case8_day1_slice_0001"),
        ("liver_scan_1", "liver_scan_1", "liver_scan_2"),
        ("la_003", "la_003", "la_004"),
    ],
)
def test_names_tell_patients_by_the_fields_conventions(first, second, another):
    assert case(first).patient == case(second).patient != case(another).patient


def test_both_phases_of_a_heart_lie_on_one_side(tmp_path):
    for name in (f"patient{n:03}_{phase}{end}.nii" for n in range(30) for phase in ("ED", "ES") for end in ("", "_gt")):
        (tmp_path / name).touch()
    cases = load_split(tmp_path, 0.2, test_fraction=0.3).cases
    assert len({(case.id[:10], case.role) for case in cases}) == 30


@pytest.mark.parametrize(("ids", "patients"), [("xyx", 2), ("xxx", 3)])
def test_dicoms_patient_id_joins_cases_unless_all_have_the_same(tmp_path, save_dicom, ids, patients):
    for name, patient in zip("abc", ids, strict=True):
        for path in save_dicom(tmp_path / "images" / name, np.zeros((2, 2, 2), np.int16), np.eye(4)).iterdir():
            (content := pydicom.dcmread(path)).PatientID = patient
            content.save_as(path)
        (tmp_path / "labels").mkdir(exist_ok=True)
        (tmp_path / "labels" / f"{name}.nii").touch()
    assert len({case.patient for case in read_dataset(tmp_path).cases}) == patients


def test_a_trained_patient_is_seen_in_another_frame_and_under_another_name(tmp_path, make_balls):
    trained, other = read_dataset(make_balls(tmp_path, cases=2)).cases
    hashes = name_hashes([replace(trained, id="p1_ED")])
    cases = [case("p1_ES"), replace(trained, id="q_ED"), case("q_ES"), other, case("p2_ES")]
    assert seen_among(cases, hashes) == ["p1_ES", "q_ED", "q_ES"]


def test_the_name_hashes_of_format_1_implicate_the_whole_patient():
    hashes = [hashlib.sha256(b"p1_ED").hexdigest()[:16]]
    assert seen_among([case("p1_ES"), case("p2_ES")], hashes, others=[case("p1_ED"), case("p2_ED")]) == ["p1_ES"]


def test_the_digest_follows_content_and_not_place(tmp_path, make_balls):
    def digest(folder):
        return validate_dataset(read_dataset(folder), tmp_path / "cache").digest()

    before = digest(data := make_balls(tmp_path / "data", cases=3))
    assert digest(shutil.copytree(data, tmp_path / "moved")) == before
    (tmp_path / "cache/checks-4.json").write_bytes(bytes(100))
    assert digest(data) == before
    first, second = (data / f"labels/ball{number}.nii.gz" for number in (0, 1))
    spare = first.rename(tmp_path / "spare")
    second.rename(first)
    spare.rename(second)
    assert digest(data) != before
