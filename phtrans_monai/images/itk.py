"""NRRD and MetaImage files, through SimpleITK."""

import errno
import math
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from ..base.errors import UserError
from ..base.files import atomic
from .geometry import Grid, Volume
from .limits import checked_grid, millimetres_per, reading, require_bytes

NRRD, META = (".nrrd", ".nhdr"), (".mha", ".mhd")
ENDINGS = (*NRRD, *META)
LPS = np.diag([-1.0, -1, 1, 1])  # between ITK's world and RAS, either way
MARK_FIELD = "Software"
LONGEST_HEADER = 2**18  # bytes
DETACHED = {".nhdr": ".nrrd", ".mhd": ".mha"}  # headers with their voxels elsewhere, and their one-file forms


def read_image(path: Path) -> Volume:
    volume = read_labels(path)
    return Volume(volume.data.astype(np.float32, copy=False), volume.affine)


def read_labels(path: Path) -> Volume:
    reader, grid = _checked(path)
    with reading(path, _kind(path)):
        return Volume(voxels(reader), grid.affine)


def read_grid(path: Path) -> Grid:
    return _checked(path)[1]


def read_fields(path: Path) -> dict[str, str]:
    reader = _opened(path)
    return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def read_mark(path: Path) -> str:
    return read_fields(path).get(MARK_FIELD, "")


def write(path: Path, data: np.ndarray, like: Path | Grid, mark: str, fields: Mapping[str, str] | None = None) -> None:
    """Write (*grid) or (*grid, frames). The geometry of an ITK file `like` is copied, and not recomputed."""
    import SimpleITK as sitk

    if isinstance(like, Grid):
        affine = LPS @ like.affine
        size, spacing, origin, direction = like.shape, like.spacing, affine[:3, 3], affine[:3, :3] / like.spacing
    else:
        source = _opened(like)
        size, spacing, origin, direction = source.GetSize(), source.GetSpacing(), source.GetOrigin(), _direction(source)
    dims = min(len(size), data.ndim)
    vector = data.ndim == 4 and dims < 4  # the frames are then the components of each voxel
    array = np.moveaxis(data.reshape(*size[:dims], -1).T, 0, -1)
    image = sitk.GetImageFromArray(array if vector else array[..., 0], isVector=vector)
    image.SetSpacing(np.array(spacing)[:dims].tolist())
    image.SetOrigin(np.array(origin)[:dims].tolist())
    image.SetDirection(direction[:dims, :dims].ravel().tolist())
    for key, value in {MARK_FIELD: mark, **(fields or {})}.items():
        image.SetMetaData(key, value)
    with atomic(path) as partial:
        try:
            sitk.WriteImage(image, partial, useCompression=True)
        except RuntimeError as error:
            raise OSError(str(error).splitlines()[-1]) from error
        _require_whole(partial)
        if isinstance(like, Path) and (units := _field(like, "space units")) and len(size) == dims:
            field = f"\nspace units: {units}\nspace origin:".encode()  # ITK writes no units
            partial.write_bytes(partial.read_bytes().replace(b"\nspace origin:", field, 1))


def source_files(path: Path) -> list[Path]:
    """List the file itself and, for a detached header, the file with its voxels."""
    return [path, data_file(path)] if path.suffix.lower() in DETACHED and path.exists() else [path]


def data_file(path: Path) -> Path:
    """Return the file with the voxels, which for .nhdr and .mhd is another."""
    name = _field(path, "data ?file|ElementDataFile")
    if name.startswith("LIST") or re.search(r"%\d*d", name):
        raise UserError(f"{path} keeps its voxels in several files. Save it as one .nrrd or .mha file.")
    return path if name.upper() in ("", "LOCAL") else path.parent / name


def open_with(path: Path, decoder: str) -> Any:
    """Return a reader that has read the header alone."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO(decoder)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def shape_of(reader: Any) -> tuple[int, ...]:
    """Return three axes of space, then any frames, then the components of a voxel if it has several."""
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    return (*size, *[1] * (3 - len(size)), *[components] * (components > 1))


def affine_of(reader: Any) -> np.ndarray:
    dims, matrix, origin = min(reader.GetDimension(), 3), np.eye(3), np.zeros(3)
    matrix[:dims, :dims] = (_direction(reader) * reader.GetSpacing())[:dims, :dims]
    origin[:dims] = reader.GetOrigin()[:dims]
    return LPS @ from_matvec(matrix, origin)


def voxels(reader: Any) -> np.ndarray:
    """Decode the file of a reader into (channels, *grid)."""
    import SimpleITK as sitk

    grid = shape_of(reader)[:3]
    array = sitk.GetArrayFromImage(reader.Execute()).reshape(-1, *grid[::-1], reader.GetNumberOfComponents())
    return array.transpose(0, 4, 3, 2, 1).reshape(-1, *grid)


def _direction(reader: Any) -> np.ndarray:
    return np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))


def _kind(path: Path) -> str:
    return "NRRD" if path.suffix.lower() in NRRD else "MetaImage"


def _opened(path: Path) -> Any:
    with reading(path, _kind(path)):
        return open_with(path, "NrrdImageIO" if _kind(path) == "NRRD" else "MetaImageIO")


def _require_whole(path: Path) -> None:
    """Check that a written file's compressed voxels run to their checksum, since ITK hides writes that fail."""
    try:
        zlib.decompress(path.read_bytes()[len(_header(path)) :], wbits=zlib.MAX_WBITS | 32)  # gzip or zlib
    except zlib.error as error:
        raise OSError(errno.ENOSPC, "Only a part of it reached the disk") from error


def _checked(path: Path) -> tuple[Any, Grid]:
    import SimpleITK as sitk

    reader = _opened(path)
    affine = affine_of(reader)
    for axis, unit in enumerate(re.findall(r'"(.*?)"', _field(path, "space units"))[:3]):  # ITK ignores them
        affine[axis] *= millimetres_per(unit, path)
    grid = checked_grid(path, shape_of(reader), affine)
    with reading(path, _kind(path)):
        width = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        encoding = _field(path, "encoding|CompressedData").lower()
        require_bytes(data_file(path), math.prod(shape_of(reader)) * width, encoding not in ("", "raw", "false"))
        header = len(_header(path)) if data_file(path) == path else 0
        require_bytes(data_file(path), header + int(_field(path, "CompressedDataSize") or 0))
    return reader, grid


def _header(path: Path) -> bytes:
    """Read the text up to the voxels. It ends with a blank line in NRRD, and with LOCAL in MetaImage."""
    with path.open("rb") as file:
        start = file.read(LONGEST_HEADER)
    end = re.search(rb"\n\r?\n|^ElementDataFile *= *LOCAL\s", start, re.MULTILINE)
    return start[: end.end()] if end else start


def _field(path: Path, names: str) -> str:
    """Read a field of the header that ITK keeps to itself."""
    found = re.search(rf"^(?:{names}) *[:=](.*)", _header(path).decode(errors="replace"), re.MULTILINE)
    return found[1].strip() if found else ""
