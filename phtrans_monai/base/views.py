"""Choosing the slices, and the part of each, that show a scan's labels best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects

THICK = 2.0  # slices this many times further apart than their pixels give blocky reformats,
FEW_SLICES = 24  # unless more than this many hold labels
MARGIN = 1.25  # a view's length over that of the labels in it
SLIMMEST = 0.65  # a view's shorter side over its longer one, where the scan allows
LEAST_PIXELS = 48  # along a view's side, so that a speck is seen in its surroundings


@dataclass(frozen=True)
class View:
    """A rectangle in one slice. `array[view.index]` is (rows, columns), the way up that radiologists expect."""

    index: tuple[int | slice, ...]
    height: float  # in the unit of the spacing
    width: float
    sides: str = ""  # the patient's sides at the left and right edges, such as "RL"
    caption: str = ""


def choose_views(masks: Sequence[np.ndarray], spacing: Sequence[float], most_slices: int) -> list[View]:
    """Views that are zoomed to the labels of all `masks`, which have one shape.

    A volume's axes point superior, anterior and left. It gets the three planes that cut the most labels or, if it is
    a thick stack, up to `most_slices` of its own slices. A picture or a single slice gets one view.
    """
    shape, steps = masks[0].shape, np.array(spacing, float)
    labelled = _labelled_ranges(masks)
    if len(shape) == 2:
        rows, columns = _zoom(labelled, shape, steps, [0, 1])
        return [View((rows, columns), (rows.stop - rows.start) * steps[0], (columns.stop - columns.start) * steps[1])]

    axis = shape.index(1) if 1 in shape else int(steps.argmax())
    if shape[axis] == 1 or (steps[axis] > THICK * np.median(steps) and len(labelled[axis]) <= FEW_SLICES):
        box = _zoom(labelled, shape, steps, [other for other in range(3) if other != axis])
        slices = np.unique(np.linspace(labelled[axis][0], labelled[axis][-1], most_slices).round().astype(int))
        return [_view(box, steps, axis, at, f"{at + 1}/{shape[axis]}" if shape[axis] > 1 else "") for at in slices]

    box = _zoom(labelled, shape, steps, [0, 1, 2])
    position = _busiest_position([mask[*box] for mask in masks])
    return [_view(box, steps, axis, box[axis].start + position[axis]) for axis in range(3)]


def _labelled_ranges(masks: Sequence[np.ndarray]) -> list[range]:
    """On each axis, the indices from the first label to the last. Without labels, all of them."""
    axes = range(masks[0].ndim)
    ranges = []
    for axis in axes:
        others = tuple(other for other in axes if other != axis)
        found = np.flatnonzero(np.any([mask.max(axis=others) for mask in masks], axis=0))
        ranges.append(range(found[0], found[-1] + 1) if len(found) else range(masks[0].shape[axis]))
    return ranges


def _zoom(labelled: Sequence[range], shape: Sequence[int], steps: np.ndarray, axes: Sequence[int]) -> list[slice]:
    """A box that holds the labels with a margin along each of `axes`, and is whole along any other."""
    sides = {axis: MARGIN * len(labelled[axis]) * steps[axis] for axis in axes}
    least = max(SLIMMEST * max(sides.values()), LEAST_PIXELS * steps[list(axes)].min())
    box = [slice(0, size) for size in shape]
    for axis in axes:
        length = min(shape[axis], int(np.ceil(max(sides[axis], least) / steps[axis])))
        start = int(np.clip((labelled[axis].start + labelled[axis].stop - length) // 2, 0, shape[axis] - length))
        box[axis] = slice(start, start + length)
    return box


def _busiest_position(masks: Sequence[np.ndarray]) -> list[int]:
    """On each axis, the slice that cuts the most labels, each weighted by how widely. Without labels, the middle."""
    merits = [np.zeros(size) for size in masks[0].shape]
    for mask in masks:
        for label, box in enumerate(find_objects(mask), start=1):
            if box:
                inside = mask[box] == label
                for axis, merit in enumerate(merits):
                    areas = inside.sum(tuple(np.delete(range(mask.ndim), axis)))
                    merit[box[axis]] += np.sqrt(areas / areas.max())
    return [int(merit.argmax()) if merit.any() else len(merit) // 2 for merit in merits]


def _view(box: Sequence[slice], steps: np.ndarray, axis: int, position: int, caption: str = "") -> View:
    """The head or the front comes to the top, the patient's left to the right, and a profile faces left."""
    index: list[int | slice] = [_reversed(box[0]), _reversed(box[1]), box[2]]
    index[axis] = int(position)
    height, width = ((box[other].stop - box[other].start) * steps[other] for other in range(3) if other != axis)
    return View(tuple(index), height, width, "AP" if axis == 2 else "RL", caption)


def _reversed(side: slice) -> slice:
    return slice(side.stop - 1, side.start - 1 if side.start else None, -1)
