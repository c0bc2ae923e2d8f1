"""How thick the labelled structures are, and whether a coarse look at a scan can tell where all of them lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..images.geometry import bounding_box

SAMPLING = 3.0  # The largest piece of a label is found in blocks of this many millimetres.
STAIRCASE = 1.5  # The faces of its voxels have this many times the area of a smooth shape.
LEAST_VOXELS = 100  # A coarse stage finds a structure reliably if it has this many of that stage's voxels.
STEADY = 10  # An organ's volume varies by less than this factor between patients, and a lesion's by more.


class Shape(NamedTuple):
    """One label of one case. Lengths are in mm, and positions count from the corner of the box around all labels."""

    volume: float
    thickness: float  # It is the volume over the surface: a third of a ball's radius, or half of a sheet's depth.
    pieces: int
    start: np.ndarray  # These two are the corners of the label's largest piece.
    stop: np.ndarray


def measure_shapes(labels: np.ndarray, spacing: np.ndarray) -> dict[int, Shape]:
    """Measure each label of a 3D label map that has been cropped to its labels."""
    shapes, steps = {}, np.maximum(1, SAMPLING // spacing).astype(int)
    for value, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is not None:
            mask = np.pad(labels[box] == value, 1)
            faces = sum(np.count_nonzero(np.diff(mask, axis=axis)) / step for axis, step in enumerate(spacing))
            voxels, corner = np.count_nonzero(mask), np.array([side.start - 1 for side in box])
            pieces, largest = _find_pieces(mask, steps)
            start, stop = (largest + corner) * spacing
            shapes[value] = Shape(voxels * spacing.prod(), STAIRCASE * voxels / faces, pieces, start, stop)
    return shapes


def typical_thickness(cases: Sequence[dict[int, Shape]]) -> float:
    """Return the harmonic mean over the labels, since a border's error costs a label Dice in inverse proportion."""
    values = {value for case in cases for value in case}
    medians = [np.median([case[value].thickness for case in cases if value in case]) for value in values]
    return float(1 / np.mean(np.reciprocal(medians)))


def find_organs(cases: Sequence[dict[int, Shape]], voxel: float) -> list[int]:
    """List the labels that every case has, in a steady size that is large for a stage with voxels of `voxel` mm³."""

    def is_organ(value: int) -> bool:
        small, large = np.percentile([case[value].volume for case in cases], [10, 90])
        return bool(small >= LEAST_VOXELS * voxel and large < STEADY * small)

    return sorted(filter(is_organ, set.intersection(*map(set, cases))))


def reach_beyond(organs: Sequence[int], shapes: dict[int, Shape], extent: np.ndarray) -> np.ndarray:
    """Return how many mm along each axis a case's labels reach beyond the largest pieces of its `organs`.

    Labels in a case without any of the organs could lie anywhere.
    """
    if not (present := [shapes[value] for value in organs if value in shapes]):
        return np.full(3, np.inf if shapes else 0)
    before = np.min([shape.start for shape in present], axis=0)
    after = extent - np.max([shape.stop for shape in present], axis=0)
    return np.maximum(before, after)


def _find_pieces(mask: np.ndarray, steps: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of a mask's pieces, and the two corners of the largest, in blocks of `steps` voxels."""
    for axis, step in enumerate(steps):
        mask = np.logical_or.reduceat(mask, range(0, mask.shape[axis], step), axis=axis)
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3)))
    box = bounding_box(pieces == np.bincount(pieces[mask]).argmax())
    return count, np.array([[side.start for side in box], [side.stop for side in box]]) * steps
