"""Dividing cases by patient into training, validation and test cases."""

import hashlib
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing
from .cases import DataSet, Role
from .layouts import read_dataset

FOLDS = 5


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
    if shared := patients & {case.patient for case in dataset.having("test")}:
        raise UserError(
            f"{listing(sorted(shared))}: among both the training and the test cases. Keep a patient in one."
        )
    return replace(dataset, cases=[replace(case, role=roles.get(case.patient, case.role)) for case in dataset.cases])


def load_split(
    dataset_dir: str | Path, val_fraction: float, fold: int | None = None, test_fraction: float = 0, source: str = ""
) -> DataSet:
    return split(read_dataset(Path(dataset_dir), source), val_fraction, fold, test_fraction)


def _share(fraction: float, patients: list[str]) -> int:
    return min(round(fraction * len(patients)), len(patients) - 1)
