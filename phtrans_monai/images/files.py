"""Scans and label maps in any supported format."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from ..base.errors import UserError
from . import nifti, pictures
from .geometry import Grid, Volume

ENDINGS = (*nifti.ENDINGS, *pictures.ENDINGS)
LARGEST_LABEL = 2**16 - 1
MARK = "phtrans-monai"  # in the header of a predicted mask, so that it can be told from anyone's labels


def split_ending(path: Path) -> tuple[str, str]:
    """("a", ".nii.gz") for a.nii.gz. The ending is empty for a file that is not an image."""
    for ending in ENDINGS:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)], path.name[-len(ending) :]
    return path.name, ""


def is_picture(path: Path) -> bool:
    """Also true of a folder, which can only be the masks of one picture."""
    return path.suffix.lower() in pictures.ENDINGS or path.is_dir()


def read_image(paths: Sequence[Path]) -> Volume:
    """One scan as float32, with the channels of all its files. NaN and infinities become the lowest value."""
    first, *others = (_format(path).read_image(path) for path in paths)
    aligned = [other.aligned(first.grid, path, paths[0]).data for other, path in zip(others, paths[1:], strict=True)]
    data = np.concatenate([first.data, *aligned]) if aligned else first.data
    for channel in data:
        finite = np.isfinite(channel)
        if not finite.any():
            raise UserError(f"{paths[0]} has a channel without one finite value. Export the scan again.")
        if not finite.all():
            channel[~finite] = channel[finite].min()
    return Volume(data, first.affine)


def read_labels(path: Path) -> Volume:
    """One label map, with one channel, as the smallest unsigned type that holds it."""
    volume = _format(path).read_labels(path)
    data = volume.data
    if len(data) != 1:
        raise UserError(f"{path} has {len(data)} channels, but a label map has one. Merge them into one map.")
    low, high = data.min(), data.max()
    whole = data if data.dtype.kind in "iu" else np.rint(data)
    if not 0 <= low <= high <= LARGEST_LABEL or (whole is not data and np.abs(whole - data).max() > 0.01):
        raise UserError(
            f"{path} is not a label map: its values, from {low:g} to {high:g}, should be whole numbers "
            f"from 0 to {LARGEST_LABEL}. Is it an image, or was it resampled with interpolation?"
        )
    return Volume(whole.astype(np.min_scalar_type(round(float(high))), copy=False), volume.affine)


def read_grid(path: Path) -> Grid:
    return _format(path).read_grid(path)


def write_labels(path: Path, labels: np.ndarray, like: Path) -> None:
    """Write a predicted label map that lies on the grid of the scan `like`."""
    _format(path).write_labels(path, labels, like, MARK)


def is_prediction(path: Path) -> bool:
    return _format(path).read_mark(path) == MARK


def _format(path: Path) -> ModuleType:
    return pictures if is_picture(path) else nifti
