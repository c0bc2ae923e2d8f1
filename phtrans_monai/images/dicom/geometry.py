"""The grid that the frames of a series form, from each frame's own position."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec

from ...base.errors import UserError
from ..geometry import ROUNDING, Box, Grid
from ..limits import checked_grid
from .headers import Frame, Header

LPS = np.diag([-1.0, -1, 1, 1])  # between DICOM's world and RAS, either way
SAME_POSITION = 0.01  # pixels
WIDEST_STEP = 1.4  # times the steps around it; one missing slice doubles a step


class Slice(NamedTuple):
    """The frame with this index in a file."""

    header: Header
    number: int

    @property
    def frame(self) -> Frame:
        return self.header.frames[self.number]


@dataclass(frozen=True)
class Stack:
    """Slices in order, and the upright, even grid on which they are read.

    Attributes:
        phases: For each phase or echo, its slices from the first on the grid's last axis. A 3D scan has one phase.
        heights: Where each slice lies on that axis, in voxels. These are 0, 1, 2, … unless the spacing is uneven.
        boxes: The part of the grid's plane that each slice fills: all of it, unless the gantry was tilted. Slices
            move by whole pixels, so that neither they nor their labels are blurred.
        grid: The scan's grid.
        slice_affine: From a slice's column, row and height to RAS millimetres. A tilted gantry shears it.
    """

    phases: Sequence[Sequence[Slice]]
    heights: np.ndarray
    boxes: Sequence[Box]
    grid: Grid
    slice_affine: np.ndarray

    @property
    def slice_grid(self) -> Grid:
        """The shape of the slices as they are stored, with `slice_affine`."""
        return Grid((*self.phases[0][0].header.size, len(self.heights)), self.slice_affine)

    @property
    def is_even(self) -> bool:
        return np.array_equal(self.heights, range(self.grid.shape[2]))

    @property
    def is_tilted(self) -> bool:
        return self.grid.shape[:2] != self.slice_grid.shape[:2]

    def nearest_slices(self) -> np.ndarray:
        """For each index on the grid's last axis, the index of the slice that is nearest."""
        return np.searchsorted((self.heights[1:] + self.heights[:-1]) / 2, range(self.grid.shape[2]))

    def upright(self, slices: np.ndarray, margin: float) -> np.ndarray:
        """Put each of (channels, columns, rows, slices) into its box, with the value `margin` around it."""
        if not self.is_tilted:
            return slices
        placed = np.full_like(slices, margin, shape=(len(slices), *self.grid.shape[:2], len(self.boxes)))
        for index, (columns, rows) in enumerate(self.boxes):
            placed[:, columns, rows, index] = slices[..., index]
        return placed

    def labels_on_grid(self, labels: np.ndarray) -> np.ndarray:
        """Take labels of shape (channels, columns, rows, slices) from the slices to the grid."""
        labels = self.upright(labels, 0)
        return labels if self.is_even else labels[..., self.nearest_slices()]

    def labels_on_slices(self, labels: np.ndarray) -> np.ndarray:
        """Take a label map without a channel axis from the grid to the slices."""
        if self.is_even and not self.is_tilted:
            return labels
        places = zip(self.boxes, self.heights, strict=True)
        return np.stack([labels[columns, rows, round(height)].T for (columns, rows), height in places]).T


def stack_up(headers: Sequence[Header], name: Path) -> Stack:
    """Order the frames of a series, or say why they form no volume. Errors call the series `name`."""
    slices = [Slice(header, number) for header in headers for number in range(len(header.frames))]
    for other in slices:
        if not are_parallel(slices[0], other):
            raise UserError(
                f"{other.header.path} has frames that differ in size, spacing or orientation, so they form no volume. "
                "Export each view as a series of its own."
            )
    with np.errstate(all="ignore"):  # cosines of zero give an affine that is refused below
        affine = plane_affine(slices[0].frame)
    checked_grid(name, headers[0].size, affine)
    phases = _phases(slices, affine, name)
    positions = np.array([[one.frame.position for one in phase] for phase in phases], float)
    affine[:3, 3], heights = positions[0, 0], np.zeros(1)
    if len(phases[0]) > 1:
        thicknesses = np.array([one.frame.thickness for one in phases[0]])
        affine[:3, 2], heights = _slice_axis(positions - positions[0, 0], thicknesses, affine, name)
    grid, boxes = _upright_grid(LPS @ affine, headers[0].size, heights)
    checked_grid(name, (*grid.shape, *[len(phases)] * (len(phases) > 1)), grid.affine)
    return Stack(phases, heights, boxes, grid, LPS @ affine)


def plane_affine(frame: Frame) -> np.ndarray:
    """From a frame's column and row to LPS millimetres. The third axis is the frame's normal."""
    down = _unit(np.array(frame.orientation[3:]))
    normal = _unit(np.cross(frame.orientation[:3], down))
    axes = np.column_stack([np.cross(down, normal), down, normal])
    return from_matvec(axes * (*frame.spacing[::-1], abs(frame.interval) or 1), frame.position or (0, 0, 0))


def are_parallel(first: Slice, second: Slice) -> bool:
    """Whether two slices have the same size, pixel spacing and orientation, up to rounding."""
    one, other = first.frame, second.frame
    if first.header.size != second.header.size:
        return False
    return (one.orientation, one.spacing) == (other.orientation, other.spacing) or bool(
        np.allclose(one.orientation, other.orientation, atol=1e-3) and np.allclose(one.spacing, other.spacing, 1e-3)
    )


def _upright_grid(affine: np.ndarray, size: tuple[int, int], heights: np.ndarray) -> tuple[Grid, list[Box]]:
    """The grid without shear that holds all slices, and the box of each in its plane."""
    drift = np.linalg.lstsq(affine[:3, :2], affine[:3, 2])[0]  # in pixels, from one height to the next
    corners = np.rint(np.outer(heights, drift)).astype(int)
    start, stop = corners.min(axis=0), corners.max(axis=0) + size
    unsheared = np.eye(4)
    unsheared[:2, 2], unsheared[:2, 3] = -drift, start
    boxes: list[Box] = [(slice(x, x + size[0]), slice(y, y + size[1])) for x, y in (corners - start).tolist()]
    return Grid((*(stop - start).tolist(), round(heights[-1]) + 1), affine @ unsheared), boxes


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _phases(slices: Sequence[Slice], affine: np.ndarray, name: Path) -> list[list[Slice]]:
    """Sort by position, and the slices at one position by time."""
    heights = np.array([one.frame.position for one in slices], float) @ _unit(affine[:3, 2])
    order = np.argsort(heights, kind="stable")
    starts = 1 + np.flatnonzero(np.diff(heights[order]) > SAME_POSITION * np.linalg.norm(affine[:3, 0]))
    levels = [
        sorted((slices[index] for index in level), key=lambda one: (one.frame.time, one.number))
        for level in np.split(order, starts)
    ]
    fewest, most = min(levels, key=len), max(levels, key=len)
    if len(fewest) != len(most):
        raise UserError(
            f"{name} has {len(most)} slices at one position, such as {most[0].header.path.name} and "
            f"{most[-1].header.path.name}, but {len(fewest)} at another. Add what is missing, or remove what does "
            "not belong to the scan."
        )
    return [list(phase) for phase in zip(*levels, strict=True)]


def _slice_axis(
    offsets: np.ndarray, thicknesses: np.ndarray, affine: np.ndarray, name: Path
) -> tuple[np.ndarray, np.ndarray]:
    """The grid's step from slice to slice, and the `heights`, given each phase's `offsets` from the first slice."""
    normal, tolerance = _unit(affine[:3, 2]), 2 * ROUNDING * np.linalg.norm(affine[:3, 0])
    distances = offsets[0] @ normal
    for direction in (normal, offsets[0, -1] / distances[-1]):  # upright, or along the table under a tilted gantry
        if np.linalg.norm(offsets - np.outer(distances, direction), axis=2).max() <= tolerance:
            break
    else:
        raise UserError(
            f"The slices of {name} are shifted against each other, so they form no volume. "
            "Export each stack of slices as a series of its own."
        )
    steps, heights = np.diff(distances), np.arange(len(distances), dtype=float)
    if np.abs(distances - heights * steps.mean()).max() <= ROUNDING * steps.mean():
        return direction * steps.mean(), heights
    usual = np.quantile(steps, 0.25, method="lower")
    if (steps > _widest_steps(steps, thicknesses, usual)).any():
        raise UserError(
            f"{name} has gaps: its slices are from {steps.min():.4g} to {steps.max():.4g} mm apart. "
            "Add the missing slices, or resample the scan to even spacing."
        )
    step = distances[-1] / round(distances[-1] / usual)
    return direction * step, distances / step


def _widest_steps(steps: np.ndarray, thicknesses: np.ndarray, usual: float) -> np.ndarray:
    """How wide each step may be with no slice missing.

    A protocol changes its spacing for a run of three or more steps, or together with the slices' thickness.
    """
    runs = np.cumsum(np.r_[0, ~np.isclose(steps[1:], steps[:-1], rtol=0.1)])
    regular = np.flatnonzero(np.bincount(runs)[runs] >= 3)
    expected = np.full(len(steps), usual)
    if len(regular):
        indices = np.arange(len(steps))
        before = np.maximum(np.searchsorted(regular, indices, "right") - 1, 0)
        after = np.minimum(np.searchsorted(regular, indices), len(regular) - 1)
        expected = np.maximum(steps[regular[before]], steps[regular[after]])
    if np.ptp(thicknesses) > 0.1 * thicknesses.max():
        expected = np.maximum(expected, np.maximum(thicknesses[1:], thicknesses[:-1]))
    return WIDEST_STEP * expected
