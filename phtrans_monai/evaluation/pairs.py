"""Pairing predicted masks with true ones, and reading a pair."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.progress import listing
from ..datasets.cases import CHANNEL, Case, DataSet, by_case, image_files
from ..datasets.layouts import recognise
from ..datasets.tables import by_patient
from ..images.files import is_segmentation, read_label_frames
from ..images.geometry import Volume


@dataclass(frozen=True)
class Masks:
    """A prediction and its truth on one grid. Both are background in the voxels that are `ignored`."""

    predicted: Volume
    true: Volume
    ignored: np.ndarray | None
    frame: int | None  # of a 4D mask


@dataclass(frozen=True)
class Pair:
    prediction: Path
    case: Case

    def read(self, ignore: int | None) -> dict[str, Masks]:
        """The masks by name: the case's own, or one for each frame. True voxels of value `ignore` count for nothing."""
        predicted, true = self._volumes()
        frames = {}
        for index in range(len(true.data)):
            arrays = [volume.data[index : index + 1] for volume in (predicted, true)]
            ignored = None if ignore is None else arrays[1] == ignore
            ours, theirs = (Volume(array if ignored is None else array * ~ignored, true.affine) for array in arrays)
            if len(true.data) == 1:
                return {self.case.id: Masks(ours, theirs, ignored, None)}
            frames[f"{self.case.id} frame {index + 1}"] = Masks(ours, theirs, ignored, index)
        return frames

    def _volumes(self) -> tuple[Volume, Volume]:
        paths, volumes, errors = (self.prediction, self.case.label), [], []
        for path in paths:
            try:
                volumes.append(read_label_frames(path))
            except UserError as error:
                errors.append(str(error))
        if errors:
            raise UserError("\n".join(errors))
        predicted, true = volumes
        if len(predicted.data) != len(true.data):
            raise UserError(
                f"{paths[0]} has {len(predicted.data)} frame(s) or channel(s), and {paths[1]} has {len(true.data)}. "
                "Give both the same frames, each as one label map."
            )
        if is_segmentation(self.case.label):  # 3D Slicer may crop it
            true = true.padded_to(predicted.grid)
        return predicted.aligned(true.grid, *paths), true


def read_truth(folder: Path) -> DataSet:
    """The data set in `folder` or, failing that, its masks as cases without images."""
    return recognise(folder) or DataSet("masks", [Case(name, (), path) for name, path in _masks(folder).items()])


def pair_up(predictions: Path, truth: DataSet, only: Collection[str] | None, patients: str | Path | None) -> list[Pair]:
    """Each prediction with its case, of all or `only` some. `patients` groups them; see `by_patient`."""
    true = {case.id: case for case in truth.cases}
    predicted = {name if name in true else CHANNEL.sub("", name): path for name, path in _masks(predictions).items()}
    predicted = {name: path for name, path in predicted.items() if only is None or name in only}
    if unknown := [path for name, path in predicted.items() if name not in true]:
        raise UserError(f"The truth has no label for {listing(unknown)}. Its cases are {listing(list(true))}.")
    if not predicted:
        raise UserError(f"{predictions} has no mask for any of the cases asked for: {listing(list(only or ()))}.")
    scored = replace(truth, cases=[true[name] for name in predicted])
    scored = by_patient(scored, str(patients), exact=False) if patients else scored
    return [Pair(predicted[case.id], case) for case in scored.cases]


def _masks(folder: Path) -> dict[str, Path]:
    if not (files := image_files(folder)):
        raise UserError(f"No masks in {folder}." if folder.is_dir() else f"There is no folder at {folder}.")
    return by_case(files)
