"""NIfTI files, and the older formats that nibabel reads in the same way: Analyze and FreeSurfer's MGH."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener

from ..base.errors import UserError
from ..base.files import atomic
from .geometry import Grid, Volume, format_shape
from .limits import checked_grid, reading, require_bytes

WRITTEN = (".nii.gz", ".nii")
PAIRS = (".hdr", ".hdr.gz")  # their voxels lie in an .img file
ENDINGS = (*WRITTEN, *PAIRS, ".mgz", ".mgh")
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for metres and microns; anything else is taken as mm
GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
HEADER, FOOTER = 2**10, 2**20  # bytes that hold the header, and that may follow the voxels


def read_image(path: Path) -> Volume:
    return _read(_opened(path), path, np.float32)


def read_labels(path: Path) -> Volume:
    """Read labels as stored. Those that were scaled into a small integer type are rounded back to whole numbers."""
    volume = _read(image := _opened(path), path, None)
    step = abs(float(image.dataobj.slope))
    if step < 1 and image.get_data_dtype().kind in "iu":
        whole = np.rint(volume.data)
        if np.abs(whole - volume.data).max() <= 0.501 * step:
            return Volume(whole, volume.affine)
    return volume


def read_grid(path: Path) -> Grid:
    return _grid(_opened(path), path)


def read_notes(path: Path) -> list[str]:
    """Say where the header contradicts itself, so that other programs may place the scan differently."""
    image = _opened(path)
    header, shape = image.header, (*image.shape, 1, 1)[:3]
    if not isinstance(header, nibabel.Nifti1Header):
        is_analyze = isinstance(header, nibabel.AnalyzeHeader)
        return ["Analyze files do not record left and right. The first axis is taken to run to the left."] * is_analyze
    if not header["sform_code"]:
        return []
    sform, notes = Grid(shape, _affine(image)), []
    pixdim = np.abs(header["pixdim"][1:4])
    if not np.isclose(pixdim, sform.spacing, rtol=0.01)[np.array(shape) > 1].all():
        notes.append(
            f"The header's pixdim says {format_shape(pixdim.tolist())}, but its affine, which is used, says "
            f"{format_shape(sform.spacing)}. Correct the header if pixdim is right."
        )
    if header["qform_code"] and (difference := _qform_difference(header, sform)):
        notes.append(
            f"The header's qform is {difference} its sform. The sform is used here, but other programs may use the "
            "qform. See that left and right are correct, and make the two agree."
        )
    return notes


def write(path: Path, data: np.ndarray, like: Path | Grid, mark: str = "") -> None:
    """Write (*grid) or (*grid, frames) on the grid of `like`.

    The geometry of a NIfTI file is copied, and not recomputed. Nothing else of its header is, since text fields and
    extensions often name the patient.
    """
    source = None if isinstance(like, Grid) else _opened(like)
    if source is not None and isinstance(source.header, nibabel.Nifti1Header):
        kind = nibabel.Nifti2Image if isinstance(source.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        image = kind(data.reshape(source.shape[:3]) if data.ndim == 3 else data, None)
        for field in GEOMETRY_FIELDS:
            image.header[field] = source.header[field]
    else:
        image = nibabel.Nifti1Image(data, (like if isinstance(like, Grid) else _grid(source, like)).affine)
        image.header.set_xyzt_units("mm")
    image.header["intent_name"], _, image.header["aux_file"] = mark.partition(" ")
    with atomic(path) as partial:
        image.to_filename(partial)


def read_mark(path: Path) -> str:
    header = _opened(path).header
    fields = ("intent_name", "aux_file") if isinstance(header, nibabel.Nifti1Header) else ()
    return " ".join(header[field].item().decode("latin-1") for field in fields)


def write_volume(path: Path, volume: Volume) -> None:
    """Write a one-channel volume under a new header."""
    write(path, volume.data[0], volume.grid)


def source_files(path: Path) -> list[Path]:
    """List the file itself and, for a header, the file with its voxels."""
    return [path, _data_file(_opened(path))] if path.name.lower().endswith(PAIRS) and path.exists() else [path]


def _opened(path: Path) -> Any:
    with _reading(path), path.open("rb") as file:
        return _loaded(path.absolute(), path.stat().st_mtime_ns, file.read(HEADER))


@lru_cache(maxsize=64)
def _loaded(path: Path, time: int, start: bytes) -> Any:
    """Parse a header once for as long as the file's `time` and `start` stay. That takes longer than a small scan."""
    return nibabel.load(path)


def _reading(path: Path) -> Any:
    name = path.name.lower()
    if name.endswith(WRITTEN):
        return reading(
            path, "NIfTI", 'Drop ".gz" from the name of an uncompressed file, and add it to a compressed one.'
        )
    return reading(path, "Analyze" if name.endswith(PAIRS) else "MGH")


def _data_file(image: Any) -> Path:
    return Path(image.file_map["image"].filename)


def _read(image: Any, path: Path, dtype: type | None) -> Volume:
    grid, stored = _grid(image, path), image.dataobj
    if stored.dtype.kind not in "iuf":
        raise UserError(f"{path} holds colours or complex numbers. Save it with one real number for each voxel.")
    with _reading(path), ImageOpener(str(_data_file(image))) as file:
        layout = stored.shape, stored.dtype, stored.offset, stored.slope, stored.inter
        data = np.asarray(ArrayProxy(file.fobj, layout), dtype=dtype)
        file.read(FOOTER)  # gzip verifies its checksum only at the end of the stream
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    return Volume(np.moveaxis(data.reshape((*grid.shape, -1), order="F"), -1, 0), grid.affine)


def _grid(image: Any, path: Path) -> Grid:
    affine, shape = _affine(image), tuple(map(int, image.shape))
    if isinstance(image.header, nibabel.Nifti1Header):
        affine[:3] *= MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    grid, file = checked_grid(path, shape, affine), _data_file(image)
    with _reading(path):
        require_bytes(file, math.prod(shape) * image.get_data_dtype().itemsize, file.suffix.lower() in (".gz", ".mgz"))
    return grid


def _affine(image: Any) -> np.ndarray:
    """Take the sform, else the qform, else pixdim. An sform of unit scale, as in ACDC, gets pixdim's spacing."""
    affine = image.affine.astype(float)
    if isinstance(image.header, nibabel.Nifti1Header):
        pixdim = np.abs(image.header["pixdim"][1:4])
        if np.allclose(voxel_sizes(affine), 1, atol=1e-4) and (pixdim > 0).all():
            affine[:3, :3] *= pixdim
    return affine


def _qform_difference(header: Any, sform: Grid) -> str:
    """Describe how the qform's axes differ from the sform's, if they point to other sides of the body."""
    try:
        ours, theirs = (nibabel.aff2axcodes(affine) for affine in (sform.affine, header.get_qform()))
    except ValueError:  # the quaternion is no rotation
        return "invalid, unlike"
    differing = [{one, other} for one, other in zip(ours, theirs, strict=True) if one != other]
    return "the left-right mirror of" if differing == [{"L", "R"}] else "turned against" if differing else ""
