"""Reading a series as a volume, and a radiograph or an ultrasound frame as a picture."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from .. import pictures
from ..geometry import Box, Grid, Volume
from ..limits import checked_grid, require_pixels
from .geometry import Stack, stack_up
from .headers import Frame, Header, Kind
from .paths import series_at
from .pixels import read_pixels, require_stored_pixels
from .sorting import Series


def read_image(path: Path) -> Volume:
    """A scan as float32, with one channel for each phase or echo. The frames of a clip are the slices of a volume."""
    series = series_at(path)
    if is_flat(series):
        return _pictures(series.first)
    stack = _checked_stack(series)
    voxels = _voxels(stack)
    if stack.is_tilted:
        voxels = stack.upright(voxels, voxels.min())
    return Volume(_evenly_spaced(voxels, stack), stack.grid.affine)


def read_labels(path: Path) -> Volume:
    """A label map that is stored as ordinary DICOM images."""
    series = series_at(path)
    if is_flat(series):
        return Volume(read_pixels(series.first).max(axis=3).T[None], _flat_grid(series.first).affine)
    stack = _checked_stack(series)
    return Volume(stack.labels_on_grid(_voxels(stack)), stack.grid.affine)


def read_grid(path: Path) -> Grid:
    """The grid of a scan, from its headers alone."""
    series = series_at(path)
    return _flat_grid(series.first) if is_flat(series) else _checked_stack(series).grid


def slice_files(path: Path) -> list[Path]:
    """For each index on the last axis of a series' grid, the file of the slice that lies there."""
    stack = stack_up(series_at(path).headers, path)
    return [stack.phases[0][index].header.path for index in stack.nearest_slices()]


def slice_boxes(path: Path) -> list[Box]:
    """For each index on the last axis of a series' grid, the part of that plane which its slice fills."""
    stack = stack_up(series_at(path).headers, path)
    return [stack.boxes[index] for index in stack.nearest_slices()]


def is_flat(series: Series) -> bool:
    """Whether a series is a picture or a clip, which have no place in the patient."""
    return series.first.kind in (Kind.PICTURE, Kind.CLIP)


def _checked_stack(series: Series) -> Stack:
    stack = stack_up(series.headers, series.path)
    for header in series.headers:
        require_stored_pixels(header)
    return stack


def _voxels(stack: Stack) -> np.ndarray:
    """The slices as (channels, columns, rows, slices), each with its own slope and intercept applied."""
    places = defaultdict(list)
    for phase, slices in enumerate(stack.phases):
        for index, (header, number) in enumerate(slices):
            places[header].append((number, phase, index))
    first = stack.phases[0][0].header
    shape = len(stack.heights), *first.size[::-1]
    voxels = np.empty((len(stack.phases), 3 if first.is_coloured else 1, *shape), np.float32)
    for header, own in places.items():
        pixels = read_pixels(header)
        for number, phase, index in own:
            _rescale(np.moveaxis(pixels[number], 2, 0), header.frames[number], voxels[phase, :, index])
    return voxels.reshape(-1, *shape).transpose(0, 3, 2, 1)


def _rescale(stored: np.ndarray, frame: Frame, out: np.ndarray) -> None:
    if frame.slope == 1 and frame.intercept.is_integer():  # as in most CT and MRI: exact in float32, and faster
        np.add(stored, np.float32(frame.intercept), out=out)
    else:
        np.add(stored * np.float64(frame.slope), frame.intercept, out=out)


def _evenly_spaced(voxels: np.ndarray, stack: Stack) -> np.ndarray:
    """Interpolate linearly between unevenly spaced slices."""
    if stack.is_even:
        return voxels
    even = np.empty_like(voxels, shape=(len(voxels), *stack.grid.shape))
    for index, place in enumerate(np.interp(range(even.shape[3]), stack.heights, range(len(stack.heights)))):
        below = min(int(place), len(stack.heights) - 2)
        lower, upper = voxels[..., below], voxels[..., below + 1]
        even[..., index] = lower + np.float32(place - below) * (upper - lower)
    return even


def _flat_grid(header: Header) -> Grid:
    require_pixels(header.path, header.size)
    return checked_grid(header.path, (*header.size, len(header.frames)), pictures.AFFINE.copy())


def _pictures(header: Header) -> Volume:
    """Red, green and blue from 0 to 255. Grey of more than 8 bits fills that range, whatever the detector's depth."""
    grid, pixels = _flat_grid(header), read_pixels(header)
    if not header.is_coloured and pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
        pixels -= pixels.min()
        pixels *= 255 / (pixels.max() or 1)
    return Volume(np.concatenate([pictures.from_pixels(frame).data for frame in pixels], axis=3), grid.affine)
