"""Scans and label maps as NIfTI files."""

import math
from collections.abc import Iterator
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
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and microns; anything else is taken as mm


def read_image(path: Path) -> Volume:
    return _read(path, np.float32)


def read_labels(path: Path) -> Volume:
    return _read(path, None)


def read_grid(path: Path) -> Grid:
    """The grid of a file, from its header alone."""
    with _opened(path) as image:
        return _grid(image, path)


def write_labels(path: Path, labels: np.ndarray, like: Path, mark: str) -> None:
    """Write a 3D label map under the header of the scan `like`, whose geometry is copied and not recomputed."""
    with _opened(like) as source:
        header = source.header.copy()
    header.set_data_dtype(labels.dtype)
    header["cal_min"] = header["cal_max"] = 0
    header["intent_name"] = mark
    with atomic(path) as partial:
        type(source)(labels.reshape(source.shape[:3]), None, header).to_filename(partial)


def read_mark(path: Path) -> str:
    with _opened(path) as image:
        return image.header["intent_name"].item().decode("latin-1")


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
