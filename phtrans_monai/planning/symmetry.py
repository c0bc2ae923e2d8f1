"""Which flips and turns leave the labels true, judged from where they lie in the training cases.

A label that keeps to one side, as a left kidney does, may have a twin on the other side that only its place tells it
from. Mirroring would then teach the network to take either.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..images.geometry import Box

LEAST_LEAN = 0.4  # 70 % of a label's voxels on one side; a weaker lean is no habit, however many cases show it
SURE_LEAN = 0.7  # this counts however few cases show it, since a missing flip costs less than a wrong one
STANDARD_ERRORS = 2.5  # between the two, a lean must be this far from what chance gives


@dataclass(frozen=True)
class Symmetry:
    """The label values that forbid each movement.

    Attributes:
        one_sided: For slices, rows and columns, the labels that keep to one side along that axis.
        aligned: The labels that keep to the middle row or the middle column of a slice.
    """

    one_sided: list[list[int]]
    aligned: list[int]

    def may_mirror(self, axis: int) -> bool:
        """Tell whether an axis may be mirrored. Counted from the end, it is the same axis in 2D and in 3D."""
        return not self.one_sided[axis]

    @property
    def may_turn(self) -> bool:
        """Whether a slice may be rotated by any angle."""
        return self.may_mirror(-2) and self.may_mirror(-1) and not self.aligned


def measure_leans(labels: np.ndarray, scan: Box) -> dict[int, np.ndarray]:
    """Measure for each value of a 3D label map how its voxels lean, from -1 (all on one side) to 1 (all on the other).

    Args:
        labels: The part of the label map that holds all labels.
        scan: The extent of the scan in the indices of `labels`, which it may exceed.

    Returns:
        Seven leans for each value: along each axis about the middle of the scan, along each axis about the centre of
        all labels together, and towards the middle column rather than the middle row.
    """
    voxels = np.nonzero(labels)
    if not voxels[0].size:
        return {}
    values = labels[voxels].astype(np.intp)
    in_scan = [
        (index - (side.start + side.stop - 1) / 2) / (side.stop - side.start)
        for index, side in zip(voxels, scan, strict=True)
    ]
    offsets = [*in_scan, *(index - index.mean() for index in voxels), np.abs(in_scan[1]) - np.abs(in_scan[2])]
    counts, sums = np.bincount(values), np.array([np.bincount(values, np.sign(offset)) for offset in offsets])
    return {int(value): sums[:, value] / counts[value] for value in np.flatnonzero(counts)}


def judge_symmetry(cases: Sequence[Mapping[int, np.ndarray]]) -> Symmetry:
    """Find the labels that lean the same way from case to case, given `measure_leans` of each case."""
    habits = {}
    for value in sorted({value for case in cases for value in case}):
        leans = [case[value] for case in cases if value in case]
        threshold = np.clip(STANDARD_ERRORS / math.sqrt(len(leans)), LEAST_LEAN, SURE_LEAN)
        habits[value] = np.abs(np.mean(leans, axis=0)) > threshold
    return Symmetry(
        one_sided=[[value for value, habit in habits.items() if habit[axis] or habit[3 + axis]] for axis in range(3)],
        aligned=[value for value, habit in habits.items() if habit[6]],
    )
