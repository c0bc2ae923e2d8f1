"""Dividing cases by patient into training, validation and test cases."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing
from .cases import Case, DataSet, Role
from .layouts import read_dataset
from .tables import by_patient, read_splits, with_roles

FOLDS = 5
VAL_FRACTION = 0.1


def split(dataset: DataSet, val_fraction: float, fold: int | None = None, test_fraction: float = 0) -> DataSet:
    """Choose the test and validation patients, by their names alone.

    A data set's own test cases are kept; failing those, `test_fraction` of the patients are held out. The same goes
    for validation cases and `val_fraction` of the rest, unless a `fold` is asked for.
    """
    patients = {case.patient for case in dataset.having("train", "validation")}
    order = sorted(patients, key=lambda name: hashlib.sha256(name.encode()).digest())
    if not order:
        raise UserError("The data set has only test cases. Put the training cases in imagesTr/ and labelsTr/.")
    tests = 0 if dataset.having("test") else _share(test_fraction, order)
    roles: dict[str, Role] = dict.fromkeys(order[:tests], "test")
    order = order[tests:]
    if fold is not None:
        if fold not in range(FOLDS) or len(order) < FOLDS:
            raise UserError(
                f"Cannot make fold {fold} from {len(order)} patient(s): folds run from 0 to {FOLDS - 1} "
                f"and need at least {FOLDS} patients."
            )
        roles |= dict.fromkeys(order, "train")
        roles |= dict.fromkeys(order[fold::FOLDS], "validation")
    elif not dataset.having("validation"):
        roles |= dict.fromkeys(order[: _share(val_fraction, order)], "validation")
    return replace(dataset, cases=[_with_role(case, roles) for case in dataset.cases])


def split_as_asked(
    dataset: DataSet,
    val_fraction: float,
    fold: int | None = None,
    test_fraction: float = 0,
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
) -> DataSet:
    """`split`, after the user's own `patients` and `split_file`; see `tables`. A file's first fold is the default."""
    dataset = by_patient(dataset, str(patients)) if patients else dataset
    if split_file:
        splits, test_fraction = read_splits(Path(split_file)), 0
        index, fold = (None, fold) if None in splits else (fold or 0, None)
        if index not in splits:
            raise UserError(f"There is no fold {index} in {split_file}: its folds run from 0 to {len(splits) - 1}.")
        dataset = with_roles(dataset, splits[index], Path(split_file))
    _refuse_leaks(dataset, pooled=fold is not None)
    return split(dataset, val_fraction, fold, test_fraction)


def load_split(
    dataset_dir: str | Path,
    val_fraction: float,
    fold: int | None = None,
    test_fraction: float = 0,
    source: str = "",
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
) -> DataSet:
    dataset = read_dataset(Path(dataset_dir), source)
    return split_as_asked(dataset, val_fraction, fold, test_fraction, split_file, patients)


def fold_count(split_file: str | Path | None = None) -> int:
    """The folds in a split file or, where there is none or it has no folds, those that `split` makes."""
    return len(splits) if split_file and None not in (splits := read_splits(Path(split_file))) else FOLDS


def _refuse_leaks(dataset: DataSet, pooled: bool) -> None:
    """With `pooled`, training and validation cases count as one side, as they are about to be divided anew."""
    sides = defaultdict(set)
    for case in dataset.having("train", "validation", "test"):
        sides[case.patient].add("train" if pooled and case.role == "validation" else case.role)
    if leaks := [f"{patient} ({' and '.join(sorted(roles))})" for patient, roles in sides.items() if len(roles) > 1]:
        raise UserError(
            f"Patients on both sides of the split: {listing(leaks)}. Keep each patient's cases on one or, if their "
            "names mislead, tell the patients with `patients`."
        )


def _with_role(case: Case, roles: dict[str, Role]) -> Case:
    return case if case.role == "unused" else replace(case, role=roles.get(case.patient, case.role))


def _share(fraction: float, patients: list[str]) -> int:
    return min(round(fraction * len(patients)), len(patients) - 1)
