"""Writing a data set in nnU-Net v2's layout."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import UserError
from ..base.files import write_json
from ..base.progress import in_parallel, listing, say
from ..images.files import LARGEST_LABEL
from ..images.geometry import Grid, Volume
from ..images.intensity import Units, judge_units
from ..images.nifti import write_volume
from .cases import Case, DataSet, named
from .checks import validate_dataset

SKEW = 1e-5  # the cosine between two axes from which ITK, nnU-Net's usual reader, may refuse a file


def write_nnunet(dataset: DataSet, folder: Path) -> None:
    """Write test cases to imagesTs and labelsTs, and training and validation cases to imagesTr and labelsTr.

    nnU-Net needs labels that count from 1 without gaps and end with the ignore label, so others are renumbered.
    """
    if any(folder.glob("*")):
        raise UserError(f"{folder} is not empty. Choose another output folder.")
    dataset = validate_dataset(dataset)
    cases = dataset.having("train", "validation", "test")
    found = {value for case in cases for value in case.facts.values}
    names = named((found | dataset.label_names.keys()) - {dataset.ignore}, dataset.label_names)
    numbers = {value: number for number, value in enumerate([0, *names, *filter(None, [dataset.ignore])])}
    table = np.zeros(LARGEST_LABEL + 1, np.min_scalar_type(len(numbers)))
    table[list(numbers)] = list(numbers.values())

    grids = in_parallel(lambda case: _write_case(case, table, folder), cases, "Writing")
    description = {
        "channel_names": dict(enumerate(_channel_names(dataset.modalities, cases))),
        **_label_fields(dataset, names, numbers),
        "numTraining": len(dataset.having("train", "validation")),
        "file_ending": ".nii.gz",
        **{key: text for key, text in (("licence", dataset.licence), ("reference", dataset.reference)) if text},
    }
    if any(map(_is_skewed, grids)):
        description["overwrite_image_reader_writer"] = "NibabelIO"
    write_json(folder / "dataset.json", description)
    if changes := [f"{value} to {number}" for value, number in numbers.items() if value != number]:
        say(f"nnU-Net needs label values without gaps, so these were changed: {listing(changes, most=20)}.")


def _write_case(case: Case, table: np.ndarray, folder: Path) -> Grid:
    part = "Ts" if case.role == "test" else "Tr"
    image, labels = case.read()
    for index, channel in enumerate(image.data):
        write_volume(folder / f"images{part}" / f"{case.id}_{index:04}.nii.gz", Volume(channel[None], image.affine))
    write_volume(folder / f"labels{part}" / f"{case.id}.nii.gz", Volume(table[labels.data], labels.affine))
    return image.grid


def _channel_names(declared: Sequence[str], cases: Sequence[Case]) -> Sequence[str]:
    """Name each channel. nnU-Net normalises one as CT only if it has that name."""
    channels = list(zip(*(case.facts.percentiles for case in cases), strict=True))
    if len(declared) == len(channels):
        return declared
    return ["CT" if set(map(judge_units, channel)) == {Units.HOUNSFIELD} else "unknown" for channel in channels]


def _label_fields(dataset: DataSet, names: Mapping[int, str], numbers: Mapping[int, int]) -> dict[str, Any]:
    order = dataset.label_names if dataset.regions else names
    labels: dict[str, Any] = {"background": 0}
    for index, (value, name) in enumerate(order.items()):
        key = f"{name} {value}" if name in (*labels, "ignore") else name
        labels[key] = [numbers[each] for each in dataset.regions[index]] if dataset.regions else numbers[value]
    if dataset.ignore:
        labels["ignore"] = numbers[dataset.ignore]
    return {"labels": labels} | (
        {"regions_class_order": [numbers[value] for value in order]} if dataset.regions else {}
    )


def _is_skewed(grid: Grid) -> bool:
    directions = grid.affine[:3, :3] / grid.spacing
    return not np.allclose(directions.T @ directions, np.eye(3), atol=SKEW)
