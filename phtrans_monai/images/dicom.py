"""A DICOM series, as a folder of slices or as one file of frames. Its geometry comes from each slice's position."""

import math
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import UserError
from . import itk
from .geometry import ROUNDING, Grid, Volume
from .limits import checked_grid, reading, require_bytes

ENDINGS = (".dcm", ".dicom", ".ima")
SERIES, IMAGE_TYPE, BITS = "0020|000e", "0008|0008", "0028|0100"
# The classes of DICOMDIR, presentation states, segmentations, reports, documents and radiotherapy objects.
NO_IMAGE = re.compile(rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(11|66|88|104|481))(?!\d)")
COMPRESSED = re.compile(rb"1\.2\.840\.10008\.1\.2\.(4|5|1\.99)")
# Tags as they are stored: (5200,9229) and (5200,9230) are the sequences for all frames and for each.
SHARED, PER_FRAME, POSITION, SPACING = (
    b"\x00\x52\x29\x92",
    b"\x00\x52\x30\x92",
    b"\x20\x00\x32\x00",
    b"\x28\x00\x30\x00",
)


@dataclass(frozen=True)
class Stack:
    """Files, and for each of their slices in turn, its index on the grid's last axis."""

    files: list[Path]
    places: np.ndarray
    grid: Grid
    channels: int


def is_dicom(path: Path) -> bool:
    """Whether a file is a DICOM image. Scanners often give them no extension, or one of digits."""
    named = path.suffix.lower() in ENDINGS
    if (path.suffix[1:].isalpha() and not named) or path.name.startswith(".") or not path.is_file():
        return False
    head = _head(path)
    return (named or head[128:132] == b"DICM") and not NO_IMAGE.search(head[:256])


def is_series(folder: Path) -> bool:
    """Whether a folder holds the slices of a scan, and not whole scans of many frames each."""
    first = next(_files(folder), None) if folder.is_dir() else None
    try:
        return first is not None and _opened(first).GetSize()[2] == 1
    except UserError:
        return True  # reading the series will name the damaged file


def read_image(path: Path) -> Volume:
    stack = _stack(path)
    data = np.empty((stack.channels, *stack.grid.shape[::-1]), np.float32).transpose(0, 3, 2, 1)
    for file, places in zip(stack.files, np.split(stack.places, len(stack.files)), strict=True):
        with reading(file, "DICOM"):
            data[..., places] = itk.voxels(_opened(file))  # each file has its own slope and intercept applied
    return Volume(data, stack.grid.affine)


read_labels = read_image


def read_grid(path: Path) -> Grid:
    return _stack(path).grid


def _files(folder: Path) -> Iterator[Path]:
    return filter(is_dicom, sorted(folder.glob("*")))


def _head(path: Path) -> bytes:
    with reading(path, "DICOM"), path.open("rb") as file:
        return file.read(1024)


def _opened(path: Path) -> Any:
    with reading(path, "DICOM"):
        return itk.open_with(path, "GDCMImageIO")


def _tag(reader: Any, key: str) -> str:
    return reader.GetMetaData(key).strip(" \0") if reader.HasMetaDataKey(key) else ""


def _described(path: Path) -> tuple[str, tuple[int, ...], np.ndarray]:
    """One file's series, shape and affine."""
    reader = _opened(path)
    shape, affine = itk.shape_of(reader), itk.affine_of(reader)
    if shape[2] > 1 and (spacing := _nested(path, SHARED, SPACING, 1)).size:  # ITK drops it unless a thickness follows
        affine[:3, :2] *= spacing[0, ::-1] / np.linalg.norm(affine[:3, :2], axis=0)
    checked_grid(path, shape, affine)
    if "MOSAIC" in _tag(reader, IMAGE_TYPE):
        raise UserError(f"{path} is a mosaic of many slices in one picture. Convert it to NIfTI with dcm2niix.")
    require_bytes(path, math.prod(shape) * int(_tag(reader, BITS) or 8) // 8, bool(COMPRESSED.search(_head(path))))
    return _tag(reader, SERIES), shape, affine


def _stack(path: Path) -> Stack:
    files = list(_files(path)) if path.is_dir() else [path]
    series, shapes, affines = zip(*map(_described, files), strict=True)
    if len(set(series)) > 1:
        other = next(file for file, uid in zip(files, series, strict=True) if uid != series[0])
        raise UserError(
            f"{path} holds {len(set(series))} DICOM series: {files[0].name} and {other.name} belong to different "
            "ones. Put each series in a folder of its own."
        )
    shape, affine = shapes[0], affines[0].copy()
    for file, other_shape, other in zip(files, shapes, affines, strict=True):
        if other_shape != shape or np.abs(other - affine)[:3, :2].max() > 1e-3 * np.abs(affine[:3, :2]).max():
            raise UserError(
                f"{file} differs from {files[0].name} in size, spacing or orientation, so they form no volume. "
                "Move localisers and other views out of the folder."
            )
    positions = np.concatenate([_positions(file, shape[2], own) for file, own in zip(files, affines, strict=True)])
    order = np.argsort(positions @ np.cross(*affine[:3, :2].T))
    if len(positions) > 1:
        affine[:3, 2], affine[:3, 3] = _step(positions[order], affine, path), positions[order[0]]
    grid = checked_grid(path, (*shape[:2], len(positions), *shape[3:]), affine)
    return Stack(files, np.argsort(order), grid, math.prod(shape[3:]))


def _positions(path: Path, frames: int, affine: np.ndarray) -> np.ndarray:
    """Where each frame of a file starts. ITK takes frames to be even and ascending, whatever their tags say."""
    if frames > 1 and len(stored := _nested(path, PER_FRAME, POSITION, frames)) == frames:
        return stored @ itk.LPS[:3, :3]
    return affine[:3, 3] + np.outer(range(frames), affine[:3, 2])


def _nested(path: Path, sequence: bytes, tag: bytes, most: int) -> np.ndarray:
    """The numbers in each `tag` from `sequence` on, in explicit or implicit encoding. ITK shows no nested tags."""
    pattern = re.compile(re.escape(tag) + rb"(?:DS|.\x00)(.)\x00(?=[-+. \d])", re.DOTALL)
    with reading(path, "DICOM"), path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(sequence)
        tags = list(islice(pattern.finditer(data, start), most)) if start >= 0 else []
        return np.array([data[at.end() : at.end() + ord(at[1])].strip(b" \0").split(b"\\") for at in tags], float)


def _step(positions: np.ndarray, affine: np.ndarray, path: Path) -> np.ndarray:
    """The vector from one slice to the next, if the sorted `positions` form an even, upright stack."""
    normal = np.cross(*affine[:3, :2].T)
    normal /= np.linalg.norm(normal)
    heights = (positions - positions[0]) @ normal
    gaps = np.diff(heights)
    if gaps.min() < 1e-4:
        raise UserError(
            f"{path} has several slices at one position: copies, or more than one phase or echo. "
            "Keep one of each in the folder, or convert it to NIfTI with dcm2niix."
        )
    if np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() > ROUNDING * gaps.mean():
        raise UserError(
            f"{path} has gaps: its slices are from {gaps.min():.4g} to {gaps.max():.4g} mm apart. "
            "Add the missing slices, or resample the scan to even spacing."
        )
    drift = np.linalg.norm(positions - positions[0] - np.outer(heights, normal), axis=1).max()
    if drift > 2 * ROUNDING * np.linalg.norm(affine[:3, 0]):
        raise UserError(
            f"{path} was scanned with the gantry tilted by {np.degrees(np.arctan2(drift, heights[-1])):.1f}°, so its "
            "slices form no upright volume. Convert it to NIfTI with dcm2niix, which corrects that."
        )
    return normal * gaps.mean()
