"""Pairing predicted masks with true ones, and reading a pair."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.progress import listing
from ..datasets.cases import CHANNEL, Case, DataSet, by_case, image_files
from ..datasets.layouts import recognise
from ..images.files import read_labels
from ..images.geometry import Volume


@dataclass(frozen=True)
class Masks:
    """A prediction and its truth on one grid. Both are background in the voxels that are `ignored`."""

    predicted: Volume
    true: Volume
    ignored: np.ndarray | None


@dataclass(frozen=True)
class Pair:
    prediction: Path
    case: Case

    def read(self, ignore: int | None) -> Masks:
        """`ignore` is the true value of voxels that count for nothing."""
        volumes, errors = [], []
        for path in (self.prediction, self.case.label):
            try:
                volumes.append(read_labels(path))
            except UserError as error:
                errors.append(str(error))
        if errors:
            raise UserError("\n".join(errors))
        predicted, true = volumes[0].aligned(volumes[1].grid, self.prediction, self.case.label), volumes[1]
        if ignore is None:
            return Masks(predicted, true, None)
        ignored = true.data == ignore
        return Masks(Volume(predicted.data * ~ignored, true.affine), Volume(true.data * ~ignored, true.affine), ignored)


def read_truth(folder: Path) -> DataSet:
    """The data set in `folder` or, failing that, its masks as cases without images."""
    return recognise(folder) or DataSet("masks", [Case(name, (), path) for name, path in _masks(folder).items()])


def pair_up(predictions: Path, cases: Sequence[Case], only: Collection[str] | None) -> dict[str, Pair]:
    true = {case.id: case for case in cases}
    predicted = {name if name in true else CHANNEL.sub("", name): path for name, path in _masks(predictions).items()}
    predicted = {name: path for name, path in predicted.items() if only is None or name in only}
    if unknown := [path for name, path in predicted.items() if name not in true]:
        raise UserError(f"The truth has no label for {listing(unknown)}. Its cases are {listing(list(true))}.")
    if not predicted:
        raise UserError(f"{predictions} has no mask for any of the cases asked for: {listing(list(only or ()))}.")
    return {name: Pair(path, true[name]) for name, path in predicted.items()}


def _masks(folder: Path) -> dict[str, Path]:
    if not (files := image_files(folder)):
        raise UserError(f"No masks in {folder}." if folder.is_dir() else f"There is no folder at {folder}.")
    return by_case(files)
