"""Scans and label maps in any supported format."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from ..base.errors import UserError
from . import dicom, itk, nifti, pictures, slicer, synapse
from .geometry import Grid, Volume

FORMATS = {ending: module for module in (nifti, itk, dicom, pictures, synapse) for ending in module.ENDINGS}
ENDINGS = tuple(FORMATS)
WRITTEN = (nifti, itk, pictures)
ONE_FILE = {".nhdr": ".nrrd", ".mhd": ".mha"}
LARGEST_LABEL = 2**16 - 1
MARK = "phtrans-monai"  # in the header of a predicted mask, so that it can be told from anyone's labels


def split_ending(path: Path) -> tuple[str, str]:
    """("a", ".nii.gz") for a.nii.gz. The ending is empty for a file that is not an image, and for a DICOM series."""
    for ending, module in FORMATS.items():
        stem = path.name[: -len(ending)]
        if path.name.lower().endswith(ending) and (module is not synapse or synapse.NAME.fullmatch(stem)):
            return stem, path.name[-len(ending) :]
    return path.name, ""


def is_picture(path: Path) -> bool:
    """Also true of a folder of masks for one picture."""
    return _format(path) is pictures


def is_segmentation(path: Path) -> bool:
    return path.name.lower().endswith(slicer.ENDING)


def is_scan(path: Path) -> bool:
    """Whether a path names one image: a file of a known format, or the folder of a DICOM series."""
    if path.is_dir():
        return dicom.is_series(path)
    return dicom.is_dicom(path) if _format(path) is dicom and path.exists() else bool(split_ending(path)[1])


def source_files(path: Path) -> list[Path]:
    """Every file that reading `path` may open, so that a change in any can be noticed."""
    if path.is_dir():
        return sorted(path.glob("[!.]*"))
    return [path, itk.data_file(path)] if path.suffix.lower() in ONE_FILE and path.exists() else [path]


def mask_name(path: Path) -> str:
    """The file name of a scan's mask: in the scan's format where that can hold one, in a single file."""
    module, (stem, ending) = _format(path), split_ending(path)
    if module is itk:
        return stem + ONE_FILE.get(ending.lower(), ending.lower())
    return stem + (ending if module is nifti else ".png" if module is pictures else ".nii.gz")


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
    volume = read_label_frames(path)
    if (channels := len(volume.data)) != 1:
        raise UserError(f"{path} has {channels} channels, but a label map has one. Merge them into one map.")
    return volume


def read_label_frames(path: Path) -> Volume:
    """As `read_labels`, with one channel for each frame of a 4D mask."""
    volume = (slicer if is_segmentation(path) else _format(path)).read_labels(path)
    data = volume.data
    low, high = data.min(), data.max()
    whole = data if data.dtype.kind in "iu" else np.rint(data)
    if not 0 <= low <= high <= LARGEST_LABEL or (whole is not data and np.abs(whole - data).max() > 0.01):
        raise UserError(
            f"{path} is not a label map: its values, from {low:g} to {high:g}, should be whole numbers "
            f"from 0 to {LARGEST_LABEL}. Is it an image, or was it resampled with interpolation?"
        )
    return Volume(whole.astype(np.min_scalar_type(round(float(high))), copy=False), volume.affine)


def read_labels_on(path: Path, grid: Grid, scan: Path) -> Volume:
    """The label map of `scan`, on its `grid`. Only a 3D Slicer segmentation may be cropped."""
    labels = read_labels(path)
    return (labels.padded_to(grid) if is_segmentation(path) else labels).aligned(grid, path, scan)


def read_names(path: Path) -> dict[int, str]:
    """What a label file itself calls its values, if anything."""
    return slicer.read_names(path) if is_segmentation(path) else pictures.read_names(path) if is_picture(path) else {}


def read_grid(path: Path) -> Grid:
    return _format(path).read_grid(path)


def write_labels(path: Path, labels: np.ndarray, like: Path, stamp: str = "") -> None:
    """Write predicted labels, (*grid) or (*grid, frames), on the grid of the scan `like`.

    `stamp` is up to 16 letters and digits, which `read_stamp` gives back.
    """
    _write(path, labels, like, f"{MARK} {stamp}".strip())


def write_maps(path: Path, maps: np.ndarray, like: Path) -> None:
    """Write float32 (classes, *grid) as a 4D NIfTI on the grid of `like`. One class at a time is held in memory."""
    _write(path, np.moveaxis(maps, 0, -1), like, MARK)


def write_segmentation(path: Path, labels: np.ndarray, like: Path, names: Mapping[int, str]) -> None:
    """Write labels as a 3D Slicer .seg.nrrd, with a named and coloured segment for each value in `names`."""
    slicer.write(path, labels, read_grid(like), names, MARK)


def read_stamp(path: Path) -> str | None:
    """The stamp of a file written here, and None for any other file, whether missing, damaged or someone's own."""
    try:
        mark, _, stamp = (_format(path).read_mark(path) if _format(path) in WRITTEN else "").partition(" ")
    except UserError:
        return None
    return stamp if mark == MARK else None


def _write(path: Path, data: np.ndarray, like: Path, mark: str) -> None:
    module = _format(path)
    module.write(path, data, like if _format(like) is module else read_grid(like), mark)


def _format(path: Path) -> ModuleType:
    if path.is_dir():
        return dicom if dicom.is_series(path) else pictures
    return FORMATS.get(split_ending(path)[1].lower(), dicom)  # DICOM files need no ending
