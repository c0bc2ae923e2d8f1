"""Dividing cases by patient into training, validation and test cases."""

import hashlib
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from .cases import Case, DataSet
from .layouts import read_dataset

FOLDS = 5


def split(dataset: DataSet, val_fraction: float, fold: int | None = None) -> DataSet:
    """Choose the validation patients. Test cases stay test cases.

    Without a `fold`, a data set's own validation cases are kept; failing those, `val_fraction` of the patients are
    held out. The choice depends on their names alone.
    """
    cases = dataset.having("train", "validation")
    patients = sorted({case.patient for case in cases}, key=lambda name: hashlib.sha256(name.encode()).digest())
    if not patients:
        raise UserError("The data set has only test cases. Put the training cases in imagesTr/ and labelsTr/.")
    if fold is not None:
        if fold not in range(FOLDS) or len(patients) < FOLDS:
            raise UserError(
                f"Cannot make fold {fold} from {len(patients)} patient(s): folds run from 0 to {FOLDS - 1} "
                f"and need at least {FOLDS} patients."
            )
        held = set(patients[fold::FOLDS])
    elif dataset.having("validation"):
        return dataset
    else:
        held = set(patients[: min(round(val_fraction * len(patients)), len(patients) - 1)])

    def assigned(case: Case) -> Case:
        return replace(case, role="validation" if case.patient in held else "train")

    return replace(dataset, cases=[*map(assigned, cases), *dataset.having("test", "unused")])


def load_split(dataset_dir: str | Path, val_fraction: float, fold: int | None = None, source: str = "") -> DataSet:
    return split(read_dataset(Path(dataset_dir), source), val_fraction, fold)
