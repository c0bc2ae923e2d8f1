"""Scans and label maps as NIfTI files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.openers import ImageOpener

from ..base.errors import UserError
from ..base.files import atomic
from .geometry import MOST_VOXELS, Grid, Volume, times

ENDINGS = (".nii.gz", ".nii")
MARK = b"phtrans-monai"  # in `intent_name`, so that a predicted mask can be told from anyone's labels
LARGEST_LABEL = 2**16 - 1
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and microns; anything else is taken as mm


def split_ending(path: Path) -> tuple[str, str]:
    """("a", ".nii.gz") for a.nii.gz. The ending is empty for a file that is not an image."""
    for ending in ENDINGS:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)], path.name[-len(ending) :]
    return path.name, ""


def read_image(paths: Sequence[Path]) -> Volume:
    """One scan as float32, with the channels of all its files. NaN and infinities become the lowest value."""
    first, *others = (_read(path, np.float32) for path in paths)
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
    volume = _read(path, None)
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
    """The grid of a file, from its header alone."""
    with _opened(path) as image:
        return _grid(image, path)


def write_labels(path: Path, labels: np.ndarray, like: Path) -> None:
    """Write a 3D label map under the header of the scan `like`, whose geometry is copied and not recomputed."""
    with _opened(like) as source:
        header = source.header.copy()
    header.set_data_dtype(labels.dtype)
    header["cal_min"] = header["cal_max"] = 0
    header["intent_name"] = MARK
    with atomic(path) as partial:
        type(source)(labels.reshape(source.shape[:3]), None, header).to_filename(partial)


def is_prediction(path: Path) -> bool:
    with _opened(path) as image:
        return bool(image.header["intent_name"] == MARK)


def write_volume(path: Path, volume: Volume) -> None:
    """Write a one-channel volume under a new header."""
    image = nibabel.Nifti1Image(volume.data[0], volume.affine)
    image.header.set_xyzt_units("mm")
    with atomic(path) as partial:
        image.to_filename(partial)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        yield nibabel.load(path)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # damaged files raise a dozen kinds from nibabel, gzip and zlib
        reason = " ".join(str(error).split())
        raise UserError(f"Cannot read {path} as NIfTI: {reason}\nCopy or download the file again.") from error


def _read(path: Path, dtype: type | None) -> Volume:
    with _opened(path) as image, ImageOpener(str(path)) as file:
        grid = _grid(image, path)
        data = np.asarray(type(image).from_stream(file.fobj).dataobj, dtype=dtype)
        file.read(1)  # gzip verifies its checksum only at the end of the stream
    return Volume(np.moveaxis(data.reshape((*grid.shape, -1), order="F"), -1, 0), grid.affine)


def _grid(image: Any, path: Path) -> Grid:
    """The sform, else the qform, else pixdim. An sform of unit scale, as in ACDC, takes its spacing from pixdim."""
    if not 0 < math.prod(image.shape) <= MOST_VOXELS:
        raise UserError(f"{path} claims {times(image.shape)} voxels; a scan may have from 1 to {MOST_VOXELS:,}.")
    affine = image.affine.copy()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UserError(f"{path} has no usable geometry: its affine is {affine[:3].tolist()}. Export the scan again.")
    pixdim = np.abs(image.header["pixdim"][1:4])
    if np.allclose(voxel_sizes(affine), 1, atol=1e-4) and (pixdim > 0).all():
        affine[:3, :3] *= pixdim
    affine[:3] *= MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    return Grid((*image.shape, 1, 1)[:3], affine)
