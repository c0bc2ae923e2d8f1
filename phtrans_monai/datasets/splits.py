"""Dividing cases by patient into training, validation and test cases."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..base.errors import UserError
from ..base.files import write_csv
from ..base.progress import listing
from .cases import SIDES, Case, DataSet, Role
from .layout import LayoutSetting
from .layouts import read_dataset
from .tables import by_patient, read_splits, with_roles

FOLDS = 5
VAL_FRACTION = 0.1
SPLIT = "split.csv"
COLUMNS = ("case", "patient", "split", "image")


@dataclass(frozen=True, kw_only=True)
class SplitRequest:
    """What the user says about the split. Making one refuses whatever is wrong regardless of the data."""

    test_fraction: float | None = None
    split_file: str | Path | None = None
    patients: str | Path | None = None

    def __post_init__(self) -> None:
        if self.test_fraction is not None and not 0 <= self.test_fraction < 1:
            raise UserError(f"`test_fraction` is {self.test_fraction}, but must be from 0 to below 1.")
        if self.test_fraction and self.split_file:
            raise UserError(
                f"{self.split_file} fixes the split, so leave out `test_fraction`, and list any test cases there."
            )


def split(dataset: DataSet, val_fraction: float, fold: int | None = None, test_fraction: float = 0) -> DataSet:
    """Choose the test and validation patients, by their names alone.

    A data set's own test cases are kept; failing those, `test_fraction` of the patients are held out. The same goes
    for validation cases and `val_fraction` of the rest, unless a `fold` is asked for.
    """
    patients = {case.patient for case in dataset.having("train", "validation")}
    order = drawing_order(patients)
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


def drawing_order(patients: Iterable[str]) -> list[str]:
    """Return patients in the order in which they are drawn: for testing first, then for validation."""
    return sorted(patients, key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())


def split_as_asked(
    dataset: DataSet,
    val_fraction: float,
    fold: int | None = None,
    test_fraction: float = 0,
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
) -> DataSet:
    """Split a data set after applying the user's `patients` and `split_file`, whose first fold is the default."""
    dataset = by_patient(dataset, str(patients)) if patients else dataset
    if split_file:
        splits, test_fraction = read_splits(Path(split_file)), 0
        index, fold = (None, fold) if None in splits else (fold or 0, None)
        if index not in splits:
            raise UserError(f"There is no fold {index} in {split_file}: its folds run from 0 to {len(splits) - 1}.")
        dataset = with_roles(dataset, splits[index], Path(split_file))
    _refuse_leaks(dataset, pooled=fold is not None)
    return split(dataset, val_fraction, fold, test_fraction)


def split_around(dataset: DataSet, fixed: Mapping[str, Role], val_fraction: float, request: SplitRequest) -> DataSet:
    """Split a data set whose patients are settled, and in which some cases have a `fixed` side, by their ids."""
    if request.split_file:
        dataset = split_as_asked(dataset, 0, split_file=request.split_file)
    dataset = replace(dataset, cases=[replace(case, role=fixed.get(case.id, case.role)) for case in dataset.cases])
    _refuse_leaks(dataset, pooled=False)
    free = replace(dataset, cases=[case for case in dataset.cases if case.id not in fixed])
    roles = {case.id: case.role for case in dataset.cases}
    if free.having("train"):
        roles |= {case.id: case.role for case in split(free, val_fraction, None, request.test_fraction or 0).cases}
    return split(replace(dataset, cases=[replace(case, role=roles[case.id]) for case in dataset.cases]), val_fraction)


def load_split(
    dataset_dir: str | Path,
    val_fraction: float,
    fold: int | None = None,
    test_fraction: float = 0,
    source: str = "",
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
    *,
    layout: LayoutSetting = None,
) -> DataSet:
    """Read a data set, and put each patient on one side of the split. This is the `cases` of a bundle.

    Args:
        dataset_dir: A folder, a CSV table or a Decathlon datalist.
        val_fraction: The share of the patients to validate on, if the data set has no validation cases.
        fold: The fold to validate on instead, from 0.
        test_fraction: The share of the patients to keep for testing, if the data set has no test cases.
        source: Where to get the data, for the error when there are none.
        split_file: A split of the user's own, as JSON or CSV, which replaces the data set's.
        patients: A regular expression or a CSV table that tells each case's patient.
        layout: Patterns for the files, and the choice of channels and classes.
    """
    dataset = read_dataset(dataset_dir, source, layout=layout)
    return split_as_asked(dataset, val_fraction, fold, test_fraction, split_file, patients)


def fold_count(split_file: str | Path | None = None) -> int:
    """Count the folds in a split file or, where there is none or it has no folds, those that `split` makes."""
    return len(splits) if split_file and None not in (splits := read_splits(Path(split_file))) else FOLDS


def write_split(dataset: DataSet, folder: Path, split_file: str | Path | None = None) -> str:
    """Write each case's side into a table that can serve as a split file, and return a sentence for the user.

    A table of the user's own is never replaced, and neither is the `split_file` that the split came from.
    """
    path, counts = folder / SPLIT, ", ".join(f"{len(dataset.having(role))} {role}" for role in SIDES)
    is_source = split_file and path.resolve() == Path(split_file).resolve()
    if path.exists() and (is_source or not path.read_bytes().startswith(",".join(COLUMNS).encode())):
        return f"The split is {counts}. {path} is left as it is."
    cases = [case for role in SIDES[::-1] for case in dataset.having(role)]
    rows = [(case.id, case.patient, case.role, str(case.images[0])) for case in cases]
    write_csv(path, [COLUMNS, *rows])
    return f"The split is {counts}. {path} lists each case's side."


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
