import json
from pathlib import Path

import pytest

from phtrans_monai import UserError, load_split
from phtrans_monai.datasets.cases import Case
from phtrans_monai.datasets.splits import fold_count

CASES = [f"{patient}-{side}" for patient in "abcdef" for side in "LR"]
FOLDS = [{"train": CASES[:4] + CASES[6:], "val": CASES[4:6]}, {"train": CASES[2:], "val": CASES[:2]}]


@pytest.fixture
def load(tmp_path):
    for name in CASES:
        for ending in (".nii", "_seg.nii"):
            (tmp_path / f"{name}{ending}").touch()

    def load(fold=None, **texts):
        """Each argument is a pattern, a table or what a JSON file holds."""
        for key, text in texts.items():
            if not isinstance(text, str) or "\n" in text:
                texts[key] = tmp_path / f"{key}.{'csv' if isinstance(text, str) else 'json'}"
                texts[key].write_text(text if isinstance(text, str) else json.dumps(text), "utf-8", newline="")
        dataset = load_split(tmp_path, 0.2, fold, **texts)
        return {role: [case.id for case in dataset.having(role)] for role in ("train", "validation", "test")}

    return load


@pytest.mark.parametrize(
    "patients",
    [
        "^[a-z]",
        r"(\w)-[LR]",
        "case,patient\n" + "".join(f"{name},{name[0]}\n" for name in CASES),
        "case,patient\n" + "".join(f"{name},{name[0].upper() if 'L' in name else name[0]}\n" for name in CASES),
        "\ufeffStudy 7\r\n\r\nPatient ID;age;Case\r\n"
        + "".join(f"{n[0]} ;5; {n}_0000.nii.gz\r\n;;\r\n" for n in CASES),
    ],
)
def test_a_patient_stays_in_one_fold(load, patients):
    held = [load(fold, patients=patients)["validation"] for fold in range(5)]
    assert sorted(name for fold in held for name in fold) == CASES
    assert all(len(fold) == 2 * len({name[0] for name in fold}) for fold in held)


def test_nnunets_folds(load, tmp_path):
    for fold, expected in ((None, FOLDS[0]), (0, FOLDS[0]), (1, FOLDS[1])):
        assert load(fold, split_file=FOLDS) == {"train": expected["train"], "validation": expected["val"], "test": []}
    assert (fold_count(tmp_path / "split_file.json"), fold_count(None)) == (2, 5)


def test_a_file_with_one_fold_is_not_divided_anew(load, tmp_path):
    assert load(0, split_file=FOLDS[:1])["validation"] == FOLDS[0]["val"]
    assert fold_count(tmp_path / "split_file.json") == 1


@pytest.mark.parametrize("name", ["p7_frame01", "p7_frame12_slice3", "p7_frame01_slice_3", "p7-Slice-004"])
def test_frames_and_slices_are_their_patients(name):
    assert Case(name, (), Path()).patient == "p7"


@pytest.mark.parametrize(
    "split",
    [
        {"train": ["a", "b-L", "b-R"], "Validation": ["c"], "test": ["d"]},
        "case,split\na,train\nb,Training\nc,val\nd,test\n",
        "case\tfold\na\t1\nb\t2\nc\t0\nd\ttest\n",
        "case,fold\na,1.0\nb,2.0\nc,0.0\nd,test\n",
    ],
)
def test_the_users_own_split(load, split):
    assert load(split_file=split, patients="^.") == {"train": CASES[:4], "validation": CASES[4:6], "test": CASES[6:8]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split_file": {"train": ["a-L"], "val": ["a-L"]}}, "lists a-L as both"),
        ({"split_file": {"train": ["a-L"], "val": ["a-R"]}, "patients": "^."}, r"a \(train and validation\)"),
        ({"split_file": {"train": ["a-L"], "test": ["a-R"]}, "patients": "^.", "fold": 0}, r"a \(test and train\)"),
        ({"split_file": {"train": ["a-L", "z"]}}, "names 'z'"),
        ({"split_file": {"train": "a-L"}}, "should hold"),
        ({"split_file": {"val": ["a-L"]}}, "no training case"),
        ({"split_file": FOLDS, "fold": 2}, "no fold 2"),
        ({"split_file": "case,fold\na-L,1\nb-L,2\n"}, "Number them 0, 1"),
        ({"split_file": "case,split\na-L,trian\n"}, "row 'a-L' .* has 'trian'"),
        ({"split_file": "case,split,fold\na-L,train,0\n"}, "columns split, fold"),
        ({"split_file": {"train": CASES[:4]}, "fold": 0}, "from 4 patient.* at least 5"),
        ({"patients": "a-L,a\n"}, "needs a header"),
        ({"patients": "^[a-e]"}, "no patient for f-L, f-R"),
        ({"patients": "("}, "nor a pattern"),
    ],
)
def test_leaks_and_slips_are_refused(load, arguments, message):
    with pytest.raises(UserError, match=message):
        load(**arguments)
