"""Pairing predicted masks with true ones, and reading a pair."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.progress import listing
from ..datasets.cases import CHANNEL, Case, DataSet, by_case, image_files
from ..datasets.labels import relabelled
from ..datasets.layout import Layout, LayoutSetting
from ..datasets.layouts import recognise, survey
from ..datasets.tables import by_patient
from ..images.files import read_label_frames
from ..images.geometry import Grid, Volume
from .labels import Labels, Renumbering


@dataclass(frozen=True)
class Masks:
    """A prediction and its truth on one grid. Both are background in the voxels that are `ignored`."""

    predicted: Volume
    true: Volume
    ignored: np.ndarray | None
    frame: int | None  # of a 4D mask


@dataclass(frozen=True)
class Pair:
    """The file of a predicted mask, and the case that holds its truth."""

    prediction: Path
    case: Case

    def read(self, labels: Labels) -> dict[str, Masks]:
        """The masks by name: the case's own, or one for each frame. The truth is numbered as `labels` are."""
        predicted, true = self._volumes()
        renumbering, frames = labels.renumberings.get(self.case.id), {}
        for index in range(len(true.data)):
            guess, truth = (volume.data[index : index + 1] for volume in (predicted, true))
            ignored = None if labels.ignore is None else truth == labels.ignore
            truth = truth if renumbering is None else _renumbered(truth, renumbering)
            volumes = [Volume(array if ignored is None else array * ~ignored, true.affine) for array in (guess, truth)]
            if len(true.data) == 1:
                return {self.case.id: Masks(volumes[0], volumes[1], ignored, None)}
            frames[f"{self.case.id} frame {index + 1}"] = Masks(volumes[0], volumes[1], ignored, index)
        return frames

    def _volumes(self) -> tuple[Volume, Volume]:
        """Both masks on one grid, with one channel for each frame."""
        try:
            predicted = read_label_frames(self.prediction)
            is_series = len(predicted.data) > 1
            if is_series and self.case.masks is not None:
                raise UserError(
                    f"{self.prediction} has several frames, but its truth is made of chosen or named labels, which "
                    "are read for one frame only. Save each frame as a case of its own."
                )
            true = None if is_series else self._truth_on(predicted.grid)
        except UserError:
            if self.case.masks is None and self.case.label.is_file():
                self._frames()  # whose error names every fault of both files
            raise
        return (predicted, true) if true else self._frames()

    def _truth_on(self, grid: Grid) -> Volume:
        """The scan itself is not opened for a plain label file, so that the scores stand without it."""
        case = replace(self.case, images=(self.prediction,)) if self.case.masks is None else self.case
        return case.read_labels(grid)

    def _frames(self) -> tuple[Volume, Volume]:
        """Both files as series of any number of frames."""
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
        return predicted.aligned(true.grid, *paths), true


def read_truth(path: Path, layout: LayoutSetting) -> DataSet:
    """The data set at `path` or, failing that, that folder's masks as cases without images.

    The `layout`'s choice of classes holds for bare masks too, so they are numbered as the training data are.
    """
    if dataset := recognise(path, layout=layout):
        return dataset
    masks = DataSet("masks", [Case(name, (), file) for name, file in _masks(path).items()])
    masks, chosen = _with_names_from_above(masks, path.resolve()), Layout.of(layout)
    return relabelled(masks, chosen) if chosen.classes else masks


def pair_up(predictions: Path, truth: DataSet, only: Collection[str] | None, patients: str | Path | None) -> list[Pair]:
    """Each prediction with its case, of all or `only` some. `patients` groups them; see `by_patient`."""
    known, pairs, unknown = truth.by_name(), dict[str, Pair](), []
    for name, path in _masks(predictions).items():
        if not (case := known.get(name) or known.get(CHANNEL.sub("", name))):
            unknown.append(path)
        elif case.id in pairs:
            raise UserError(f"{pairs[case.id].prediction} and {path} are both predictions of {case.id}. Remove one.")
        elif only is None or case.id in only:
            pairs[case.id] = Pair(path, case)
    if unknown and only is None:
        ids = [case.id for case in truth.cases]
        raise UserError(f"The truth has no label for {listing(unknown)}. Its cases are {listing(ids)}.")
    if not pairs:
        raise UserError(f"{predictions} has no mask for any of the cases asked for: {listing(list(only or ()))}.")
    scored = replace(truth, cases=[pair.case for pair in pairs.values()])
    scored = by_patient(scored, str(patients), exact=False) if patients else scored
    return [Pair(pairs[case.id].prediction, case) for case in scored.cases]


def _with_names_from_above(masks: DataSet, folder: Path) -> DataSet:
    """Masks such as those in labelsTs/ keep what the `dataset.json` beside their folder says of their labels."""
    if (folder.parent / "dataset.json").is_file():
        with suppress(UserError):  # faults elsewhere in that data set are no obstacle
            whole = survey(folder.parent)
            if any(case.label.parent == folder for case in whole.cases):
                return replace(masks, label_names=whole.label_names, regions=whole.regions, ignore=whole.ignore)
    return masks


def _masks(folder: Path) -> dict[str, Path]:
    if not (files := image_files(folder)):
        raise UserError(f"No masks in {folder}." if folder.is_dir() else f"There is no folder at {folder}.")
    return by_case(files)


def _renumbered(label_map: np.ndarray, renumbering: Renumbering) -> np.ndarray:
    table = np.array([renumbering.get(value, 0) for value in range(int(label_map.max()) + 1)])
    return table.astype(np.min_scalar_type(table.max()))[label_map]
