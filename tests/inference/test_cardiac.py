import csv

import pytest

from phtrans_monai.inference.cardiac import Frame, cardiac_function, find_phases, is_cardiac, write_cardiac_function


def frame(name, lv, rv=100.0, myocardium=80.0, names=("left ventricle", "right ventricle", "myocardium")):
    return Frame(name, f"scans/{name}.nii", dict(zip(names, (lv, rv, myocardium), strict=True)))


@pytest.mark.parametrize(
    "names",
    [
        ("LVC", "RV", "MLV"),
        ("LV blood pool", "RV_cavity", "LV myocardium"),
        ("heart_ventricle_left", "heart_ventricle_right", "heart_myocardium"),
    ],
)
def test_the_indices_follow_their_formulas_whatever_the_labels_are_called(names):
    assert is_cardiac(names) and not is_cardiac(["left lateral ventricle", "liver"])
    function = cardiac_function(frame("a", 150, 120, 100, names), frame("b", 60, 90, 110, names))
    expected = {"lv_edv": 150, "lv_esv": 60, "lv_ef": 60, "rv_edv": 120, "rv_esv": 90, "rv_ef": 25, "mass": 105}
    assert function == pytest.approx(expected)


def test_frames_belong_together_by_name_and_visits_stay_apart():
    volumes = {"p1_frame01": 90, "p1_frame05": 140, "p1_frame09": 50, "p1_frame10": 0, "p2 frame 1": 9, "p2 frame 2": 3}
    volumes |= {"p3_ses-1_ES": 40, "p3_ses-1_ED": 100, "p3_ses-2_ED": 300, "fred": 10, "fr": 20}
    phases = find_phases(frame(name, lv) for name, lv in volumes.items())
    assert {heart: [frame.name for frame in pair] for heart, pair in phases.items()} == {
        "p1": ["p1_frame05", "p1_frame09"],
        "p2": ["p2 frame 1", "p2 frame 2"],
        "p3_ses-1": ["p3_ses-1_ED", "p3_ses-1_ES"],
    }


def test_the_table_has_a_row_for_each_heart_or_is_not_written(tmp_path):
    path = tmp_path / "function.csv"
    assert write_cardiac_function(path, [frame("a_ED", 100)]) == 0 and not path.exists()
    assert write_cardiac_function(path, [frame("a_ES", 40, rv=0), frame("a_ED", 100, rv=0)]) == 1
    (row,) = csv.DictReader(path.read_text().splitlines())
    columns = "case", "LV ejection fraction (%)", "RV ejection fraction (%)", "source"
    assert [row[column] for column in columns] == ["a", "60.0", "", "scans/a_ED.nii"]
