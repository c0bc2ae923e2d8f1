"""DICOM-SEG and RTSTRUCT files as label maps on the grid of their scan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from ...base.errors import UserError
from ..geometry import ROUNDING, Grid, Volume, bounding_box
from ..limits import checked_grid, reading
from .geometry import LPS, Stack, plane_affine, stack_up
from .headers import RTSTRUCT, Frame, Header, closed_contours, read_dataset, read_header, require_readable
from .paths import is_dicom, is_series, series_at
from .pixels import iter_pixels
from .polygons import fill
from .scans import is_flat
from .sorting import Series

SAME_HEIGHT = 0.05  # voxels


class Fit(IntEnum):
    """Where segments lie in a series."""

    NONE = 0
    INSIDE = 1
    SAME_SLICES = 2


class Patch(NamedTuple):
    """The part of one segment in one plane."""

    segment: int
    height: float  # on the slice axis, in voxels
    box: tuple[slice, ...]
    mask: np.ndarray


@dataclass(frozen=True)
class Drawing:
    """All that one file holds, in the voxel coordinates of a grid. `thickness` is that of its planes, or 0."""

    axis: int
    thickness: float
    patches: list[Patch]


def read_names(path: Path) -> dict[int, str]:
    """The names of a file's segments or ROIs, by number. ROIs that are points or lines are left out."""
    require_readable([header := read_header(path)])
    return dict(header.segments)


def read_labels_on(
    paths: Sequence[Path], grid: Grid, scan: Path | None = None, values: Mapping[str, int] | None = None
) -> Volume:
    """Draw the segments of DICOM-SEG and RTSTRUCT files into one map. Where they overlap, the smaller one shows.

    Args:
        paths: The files.
        grid: The grid of the map, whose slices must be parallel to those that the segments were drawn on.
        scan: The scan on that grid. If it is a tilted or uneven DICOM series, the segments move with its slices.
        values: The label value of each segment's name, in any case. Other segments, and those of value 0, are left
            out and cover nothing. By default each segment has its own number.
    """
    headers = [read_header(path) for path in paths]
    require_readable(headers)
    if stack := _irregular_stack(scan, grid):
        return Volume(stack.labels_on_grid(_label_map(headers, values, stack.slice_grid, stack.heights)), grid.affine)
    return Volume(_label_map(headers, values, grid, None), grid.affine)


def fit(header: Header, series: Series) -> Fit:
    """Judge by position alone how well a DICOM-SEG or an RTSTRUCT fits a series."""
    try:
        stack = None if is_flat(series) else stack_up(series.headers, series.path)
        drawing = stack and _drawing(header, list(header.segments), stack.slice_grid)
    except UserError:
        return Fit.NONE
    if not stack or not drawing or drawing.axis != 2 or not any(_placed(drawing, stack.heights).values()):
        return Fit.NONE
    planes = np.unique([patch.height for patch in drawing.patches])
    return Fit.SAME_SLICES if (np.abs(planes[:, None] - stack.heights).min(axis=1) < SAME_HEIGHT).all() else Fit.INSIDE


def _drawing(header: Header, chosen: Sequence[int], grid: Grid) -> Drawing:
    with reading(header.path, "DICOM"):
        return (_contours if header.sop_class == RTSTRUCT else _frames)(header, chosen, grid)


def _irregular_stack(scan: Path | None, grid: Grid) -> Stack | None:
    """The slices of the scan on `grid`, if they are not simply its planes."""
    if not scan or not (is_dicom(scan) or is_series(scan)) or is_flat(series := series_at(scan)):
        return None
    stack = stack_up(series.headers, scan)
    return stack if (stack.is_tilted or not stack.is_even) and stack.grid.matches(grid) else None


def _label_map(
    headers: Sequence[Header], values: Mapping[str, int] | None, grid: Grid, heights: np.ndarray | None
) -> np.ndarray:
    """Paint the segments, the largest first. `heights` are those of the planes on the last axis, if not 0, 1, 2, …"""
    wanted = {name.casefold(): value for name, value in (values or {}).items()}
    pieces = []
    for header in headers:
        value_of = {n: n if values is None else wanted.get(name.casefold(), 0) for n, name in header.segments.items()}
        drawing = _drawing(header, [number for number, value in value_of.items() if value], grid)
        if heights is not None and drawing.axis != 2:
            raise _not_parallel(header)
        placed = _placed(drawing, np.arange(grid.shape[drawing.axis]) if heights is None else heights)
        if drawing.patches and not any(placed.values()):
            raise UserError(f"{header.path} lies outside its scan. Check that the two belong together.")
        pieces += [(value_of[number], drawing.axis, slices) for number, slices in placed.items()]
    labels = np.zeros(grid.shape, np.min_scalar_type(max((value for value, *_ in pieces), default=0)), order="F")
    for value, axis, slices in sorted(pieces, key=lambda piece: -sum(patch.mask.sum() for _, patch in piece[2])):
        for index, patch in slices:
            np.moveaxis(labels, axis, 0)[index][patch.box][patch.mask] = value
    return labels[None]


def _placed(drawing: Drawing, heights: np.ndarray) -> dict[int, list[tuple[int, Patch]]]:
    """Each segment's patches, with the slices that get them. A slice takes the nearest plane, if that reaches it."""
    planes = np.unique([patch.height for patch in drawing.patches])
    if not len(planes):
        return {}
    distances = np.abs(planes[:, None] - heights)
    are_inside = (planes > heights[0] - 0.5) & (planes < heights[-1] + 0.5)
    if drawing.thickness < 1 + ROUNDING and (distances.min(axis=1) < ROUNDING)[are_inside].all():
        reach = ROUNDING  # drawn on these very slices
    else:
        reach = (drawing.thickness or (np.median(np.diff(planes)) if len(planes) > 2 else 1)) / 2 + SAME_HEIGHT
    nearest = np.where(distances.min(axis=0) < reach, planes[distances.argmin(axis=0)], np.nan)
    placed: dict[int, list[tuple[int, Patch]]] = defaultdict(list)
    for patch in drawing.patches:
        indices = np.flatnonzero(nearest == patch.height).tolist() if patch.mask.size else []
        placed[patch.segment] += [(index, patch) for index in indices]
    return placed


def _slice_axis(shapes: Sequence[np.ndarray], header: Header) -> int:
    """The axis of the grid that is constant within each of some flat shapes, given by their points in voxels."""
    extents = np.max([np.ptp(points, axis=0) for points in shapes], axis=0)
    if extents.min() > 0.5:
        raise _not_parallel(header)
    return 2 if extents[2] <= 0.5 else int(extents.argmin())


def _not_parallel(header: Header) -> UserError:
    return UserError(
        f"{header.path} was drawn on slices that are not parallel to those of its scan. "
        "Export it again on that scan, or give the series on which it was drawn."
    )


def _patch(segment: int, height: float, mask: np.ndarray) -> Patch:
    box = bounding_box(mask) if mask.any() else (slice(0), slice(0))
    return Patch(segment, height, box, mask[box].copy())


def _contours(header: Header, chosen: Sequence[int], grid: Grid) -> Drawing:
    to_voxels = np.linalg.inv(LPS @ grid.affine)
    polygons = [
        (number, apply_affine(to_voxels, np.array(text.strip(b" \0").split(b"\\"), float).reshape(-1, 3)))
        for number, contours in closed_contours(read_dataset(header)).items()
        if number in chosen
        # pydicom would make an object of each of a million numbers. A repeated contour would erase itself.
        for text in dict.fromkeys(contour.get_item("ContourData").value for contour in contours)
        if text
    ]
    if not polygons:
        return Drawing(2, 0, [])
    axis = _slice_axis([points for _, points in polygons], header)
    planes = defaultdict(list)
    heights = _levelled(np.array([points[:, axis].mean() for _, points in polygons]))
    for (number, points), height in zip(polygons, heights, strict=True):
        planes[number, height].append(np.delete(points, axis, axis=1))
    shape = np.delete(grid.shape, axis).tolist()
    return Drawing(axis, 0, [_patch(*key, fill(rings, shape)) for key, rings in planes.items()])


def _levelled(heights: np.ndarray) -> np.ndarray:
    """Give heights that differ only by rounding the same value."""
    ordered = np.sort(heights)
    levels = ordered[np.r_[True, np.diff(ordered) > SAME_HEIGHT]]
    return levels[np.searchsorted(levels, heights, "right") - 1]


def _frames(header: Header, chosen: Sequence[int], grid: Grid) -> Drawing:
    checked_grid(header.path, header.size, plane_affine(header.frames[0]))
    places = [(frame.segment, frame.position) for frame in header.frames]
    if len(set(places)) < len(places):
        raise UserError(
            f"{header.path} has several frames of one segment at one position, as for the phases of a cine series, "
            "the frames of a clip or the tiles of a slide. Export each with its own images."
        )
    affines = [_frame_to_voxels(header, frame, grid) for frame in header.frames]
    corners = np.array([[0, 0, 0], [header.size[0], 0, 0], [0, header.size[1], 0]])
    axis = _slice_axis([apply_affine(affine, corners) for affine in affines], header)
    in_plane, shape = np.delete(range(3), axis), tuple(np.delete(grid.shape, axis))
    heights = _levelled(np.array([apply_affine(affine, corners).mean(axis=0)[axis] for affine in affines]))
    patches = []
    for index, number, mask in _masks(header, chosen):
        inverse = np.linalg.inv(affines[index][np.ix_([*in_plane, 3], [0, 1, 3])])
        if mask.shape != shape or not np.allclose(inverse, np.eye(3), atol=ROUNDING / max(shape)):
            mask = ndimage.affine_transform(mask, inverse, output_shape=shape, order=0, mode="grid-constant")
        patches.append(_patch(number, heights[index], mask))
    first = header.frames[0]
    return Drawing(axis, abs(affines[0][axis, 2]) if first.interval and first.position else 0, patches)


def _frame_to_voxels(header: Header, frame: Frame, grid: Grid) -> np.ndarray:
    """A segmentation of a picture has no position, and lies on it pixel for pixel."""
    if frame.position:
        return np.linalg.solve(LPS @ grid.affine, plane_affine(frame))
    if grid.shape != (*header.size, 1):
        raise UserError(f"{header.path} is for a picture of {header.size[0]} × {header.size[1]} pixels, not {grid}.")
    return np.eye(4)


def _masks(header: Header, chosen: Sequence[int]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each frame's index with a segment and its mask as (columns, rows). Fractions count from one half."""
    dataset = read_dataset(header, pixels=False)
    threshold = (dataset.get("MaximumFractionalValue") or 1) / 2
    for index, (frame, pixels) in enumerate(zip(header.frames, iter_pixels(header), strict=True)):
        if dataset.get("SegmentationType") == "LABELMAP":
            yield from ((index, int(n), n == pixels.T) for n in np.intersect1d(chosen, pixels))
        elif frame.segment in chosen and (mask := threshold <= pixels.T).any():
            yield index, frame.segment, mask
