"""Cutting each label out of a pair of label maps, so that the work on it follows its size and not the scan's."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.ndimage import find_objects

from ..images.geometry import Box, bounding_box


@dataclass(frozen=True)
class Crop:
    """One label's boolean masks, in a box that holds both and their neighbours."""

    predicted: np.ndarray
    true: np.ndarray
    ignored: np.ndarray
    truth_digest: str  # of the true voxels' places in the whole map, and of the ignored ones'; empty if there are none


def crop_labels(
    prediction: np.ndarray, truth: np.ndarray, regions: Sequence[Sequence[int]], ignored: np.ndarray | None
) -> Iterator[Crop]:
    """Yield a crop for each region, which is a list of label values. `ignored` voxels are background in both masks."""
    setting = truth.shape, "" if ignored is None or not ignored.any() else _digest(ignored)
    if ignored is None:
        ignored = np.broadcast_to(False, truth.shape)
    else:
        prediction, truth = prediction * ~ignored, truth * ~ignored
    foreground = _around([bounding_box(np.maximum(prediction, truth) > 0)])  # far faster to find than the labels' boxes
    prediction, truth, ignored = prediction[foreground], truth[foreground], np.ascontiguousarray(ignored[foreground])
    highest = max(map(max, regions), default=0)
    predicted_boxes, true_boxes = (_boxes(label_map, highest) for label_map in (prediction, truth))

    for region in regions:
        boxes = [found[value] for found in (predicted_boxes, true_boxes) for value in region if value in found]
        box = _around(boxes) if boxes else (slice(0, 0),) * truth.ndim
        predicted, true = (_any_of(region, label_map[box]) for label_map in (prediction, truth))
        digest = ""
        if true.any():
            tight = bounding_box(true)
            corner = [sum(side.start for side in sides) for sides in zip(foreground, box, tight, strict=True)]
            digest = _digest(true[tight], corner, setting)
        yield Crop(predicted, true, ignored[box], digest)


def _any_of(values: Sequence[int], label_map: np.ndarray) -> np.ndarray:
    """As `np.isin`, but many times faster for the few values of a region."""
    return reduce(np.logical_or, (label_map == value for value in values))


def _boxes(label_map: np.ndarray, highest: int) -> dict[int, Box]:
    """The bounding box of each label that is present."""
    return {label: box for label, box in enumerate(find_objects(label_map, highest), start=1) if box}


def _around(boxes: Sequence[Box]) -> Box:
    """The box that holds `boxes` and their neighbours."""
    axes = zip(*boxes, strict=True)
    return tuple(slice(max(0, min(s.start for s in sides) - 1), max(s.stop for s in sides) + 1) for sides in axes)


def _digest(mask: np.ndarray, *context: object) -> str:
    return hashlib.sha256(repr((mask.shape, context)).encode() + np.packbits(mask).tobytes()).hexdigest()[:16]
