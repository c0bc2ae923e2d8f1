"""Label maps that 3D Slicer has saved through MONAI Label, in which a label is numbered by its position."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing
from ..images.masks import Mask
from .cases import Case, DataSet
from .checks import validate_dataset


def with_label_values(dataset: DataSet, values: Sequence[int], cache_dir: Path | None = None) -> DataSet:
    """Return a validated data set in which the label maps that count 1, 2, 3, … are read as the bundle's values.

    A data store may also hold maps that were copied there with those values, which stay as they are. A map that fits
    both numberings is read as the others are.

    Args:
        dataset: The cases of a MONAI Label data store, validated.
        values: The bundle's label values, background first.
        cache_dir: Where the facts of cases are remembered.
    """
    by_position = dict(enumerate(values)) | ({dataset.ignore: dataset.ignore} if dataset.ignore else {})
    fits_positions, fits_values = (
        [case for case in dataset.cases if set(case.facts.values) <= set(numbers)]
        for numbers in (by_position.keys(), by_position.values())
    )
    changed = [case for case in fits_positions if any(by_position[value] != value for value in case.facts.values)]
    doubtful = [case for case in changed if case in fits_values]
    if doubtful and (valued := [case for case in fits_values if case not in fits_positions]):
        if len(doubtful) < len(changed):
            raise UserError(
                f"{doubtful[0].label} has the label(s) {listing(doubtful[0].facts.values)}, which may be positions in "
                f"3D Slicer's list of segments or the bundle's own values. {valued[0].label} has the latter and other "
                "files have the former. Number all of them in one way."
            )
        return dataset

    def renumbered(case: Case) -> Case:
        return replace(case, masks=(Mask(case.label, tuple(by_position.items())),), measured=None)

    cases = [renumbered(case) if case in changed else case for case in dataset.cases]
    return validate_dataset(replace(dataset, cases=cases), cache_dir) if changed else dataset
