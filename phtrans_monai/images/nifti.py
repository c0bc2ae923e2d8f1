"""Scans and label maps as NIfTI files."""

import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.openers import ImageOpener

from ..base.errors import UserError
from ..base.files import atomic
from .geometry import Grid, Volume
from .limits import checked_grid, reading, require_bytes

ENDINGS = (".nii.gz", ".nii")
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and microns; anything else is taken as mm


def read_image(path: Path) -> Volume:
    return _read(path, np.float32)


def read_labels(path: Path) -> Volume:
    return _read(path, None)


def read_grid(path: Path) -> Grid:
    return _grid(_opened(path), path)


def write(path: Path, data: np.ndarray, like: Path | Grid, mark: str = "") -> None:
    """Write (*grid) or (*grid, frames). The header of a NIfTI file `like` is copied, and not recomputed."""
    if isinstance(like, Grid):
        image = nibabel.Nifti1Image(data, like.affine)
        image.header.set_xyzt_units("mm")
    else:
        source = _opened(like)
        image = type(source)(data.reshape(source.shape[:3]) if data.ndim == 3 else data, None, source.header)
        image.set_data_dtype(data.dtype)
        image.header["cal_min"] = image.header["cal_max"] = image.header["intent_code"] = 0
    image.header["intent_name"], _, image.header["aux_file"] = mark.partition(" ")
    with atomic(path) as partial:
        image.to_filename(partial)


def read_mark(path: Path) -> str:
    header = _opened(path).header
    return " ".join(header[field].item().decode("latin-1") for field in ("intent_name", "aux_file"))


def write_volume(path: Path, volume: Volume) -> None:
    """Write a one-channel volume under a new header."""
    write(path, volume.data[0], volume.grid)


def _opened(path: Path) -> Any:
    with reading(path, "NIfTI"):
        return nibabel.load(path)


def _read(path: Path, dtype: type | None) -> Volume:
    grid = _grid(image := _opened(path), path)
    if image.get_data_dtype().kind not in "iuf":
        raise UserError(f"{path} holds colours or complex numbers. Save it with one real number for each voxel.")
    with reading(path, "NIfTI"), ImageOpener(str(path)) as file:
        data = np.asarray(type(image).from_stream(file.fobj).dataobj, dtype=dtype)
        file.read(1)  # gzip verifies its checksum only at the end of the stream
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    return Volume(np.moveaxis(data.reshape((*grid.shape, -1), order="F"), -1, 0), grid.affine)


def _grid(image: Any, path: Path) -> Grid:
    """The sform, else the qform, else pixdim. An sform of unit scale, as in ACDC, takes its spacing from pixdim."""
    affine, pixdim = image.affine.copy(), np.abs(image.header["pixdim"][1:4])
    if np.allclose(voxel_sizes(affine), 1, atol=1e-4) and (pixdim > 0).all():
        affine[:3, :3] *= pixdim
    affine[:3] *= MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    grid = checked_grid(path, image.shape, affine)
    require_bytes(path, math.prod(image.shape) * image.get_data_dtype().itemsize, path.suffix.lower() == ".gz")
    return grid
