"""Overlap and surface scores of one label map against another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import find_objects
from scipy.spatial import KDTree

from ..base.errors import UserError, suggest
from ..images.geometry import Box, bounding_box

METRICS = ("dice", "iou", "hd95", "surface_dice")
PIXEL_METRICS = ("accuracy", "precision", "recall", "f1", "miou")
STATUSES = ("found", "missed", "spurious", "absent")


@dataclass(frozen=True)
class Convention:
    """How distances are measured, and what a label scores when it is lacking from either mask."""

    unit: str
    pooled: bool  # one percentile of both directions together (MedPy), or the larger of the two (MONAI)
    empty_overlap: Mapping[str, float]  # by status; a status without a score is left out of means
    empty_diagonals: float  # the HD95 that goes with it, in image diagonals


CONVENTIONS = {
    "standard": Convention("mm", False, {"missed": 0.0, "spurious": 0.0}, 1.0),
    "transunet": Convention("voxels", True, {"missed": 0.0, "spurious": 1.0, "absent": 0.0}, 0.0),
    "nnformer": Convention("voxels", True, {"missed": 0.0, "spurious": 0.0, "absent": 1.0}, 0.0),
}


def convention_named(name: str) -> Convention:
    if name not in CONVENTIONS:
        raise UserError(f"Unknown convention '{name}'. {suggest(name, CONVENTIONS)}")
    return CONVENTIONS[name]


def score_case(
    prediction: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float],
    labels: Mapping[int, str],
    convention: str = "standard",
    tolerance: float = 1.0,
) -> dict[str, dict[str, Any]]:
    """The `METRICS` and the status of each foreground label, by name. A score that means leave out is None.

    `spacing` is in mm, in the order of the arrays' axes. `tolerance`, for surface Dice, is in the convention's unit.
    """
    rules = convention_named(convention)
    if prediction.shape != truth.shape:
        raise UserError(f"The prediction has shape {prediction.shape} and the truth {truth.shape}; they must be equal.")
    if not 0 <= tolerance < np.inf:
        raise UserError(f"The tolerance must be a distance of 0 or more, not {tolerance}.")
    scale = np.array(spacing, float) if rules.unit == "mm" else np.ones(truth.ndim)
    if np.isfortran(truth):  # No score depends on the order of the axes, and memory order is several times faster.
        prediction, truth, scale = prediction.T, truth.T, scale[::-1]
    empty_hd95 = rules.empty_diagonals * float(np.linalg.norm(scale * truth.shape))
    foreground = bounding_box(np.maximum(prediction, truth) > 0)  # far faster to find than the labels' own boxes
    prediction, truth = prediction[foreground], truth[foreground]
    predicted_boxes, true_boxes = (_boxes(label_map, max(labels, default=0)) for label_map in (prediction, truth))

    scores = {}
    for label, name in labels.items():
        if label in predicted_boxes and label in true_boxes:
            status = "found"
            box = _enclosing(predicted_boxes[label], true_boxes[label])
            values = _compare(prediction[box] == label, truth[box] == label, scale, rules.pooled, tolerance)
        else:
            status = "missed" if label in true_boxes else "spurious" if label in predicted_boxes else "absent"
            overlap = rules.empty_overlap.get(status)
            values = (overlap, overlap, None if overlap is None else empty_hd95, overlap)
        scores[name] = dict(zip(METRICS, values, strict=True), status=status)
    return scores


def pixel_scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, float | None]:
    """The `PIXEL_METRICS` of two masks. mIoU is the mean of the foreground's IoU and the background's."""
    hits, found, wanted = (int(np.count_nonzero(mask)) for mask in (predicted & true, predicted, true))
    if not found + wanted:
        return dict.fromkeys(PIXEL_METRICS)
    errors = found + wanted - 2 * hits
    rest = true.size - hits - errors
    return {
        "accuracy": 1 - errors / true.size,
        "precision": hits / max(1, found),
        "recall": hits / max(1, wanted),
        "f1": 2 * hits / (found + wanted),
        "miou": (hits / (hits + errors) + (rest / (rest + errors) if rest + errors else 1)) / 2,
    }


def dice_scores(prediction: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """Dice of classes 1 to `classes` − 1, with NaN for a class that is absent from both maps."""
    return np.array([_dice(prediction == label, truth == label) for label in range(1, classes)])


def _dice(predicted: np.ndarray, true: np.ndarray) -> float:
    total = np.count_nonzero(predicted) + np.count_nonzero(true)
    return float(2 * np.count_nonzero(predicted & true) / total) if total else np.nan


def _boxes(label_map: np.ndarray, highest: int) -> dict[int, Box]:
    """The bounding box of each label that is present."""
    return {label: box for label, box in enumerate(find_objects(label_map, highest), start=1) if box}


def _enclosing(first: Box, second: Box) -> Box:
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def _compare(
    predicted: np.ndarray, true: np.ndarray, scale: np.ndarray, pooled: bool, tolerance: float
) -> tuple[float | None, ...]:
    """The `METRICS` of two masks, neither of them empty."""
    dice = _dice(predicted, true)
    surfaces = _surface(predicted), _surface(true)
    one_way = [_distances(source, target, scale) for source, target in (surfaces, surfaces[::-1])]
    both_ways = np.concatenate(one_way)
    hd95 = max(np.percentile(distances, 95) for distances in ([both_ways] if pooled else one_way))
    # In single precision, as headers store spacing, so that one voxel of 0.8 mm lies within a tolerance of 0.8 mm.
    surface_dice = np.mean(both_ways.astype(np.float32) <= np.float32(tolerance))
    return dice, dice / (2 - dice), float(hd95), float(surface_dice)


def _surface(mask: np.ndarray) -> np.ndarray:
    """What one erosion with the face neighbours removes. Shifted slices are far faster than `binary_erosion`."""
    interior = mask.copy()
    for axis in range(mask.ndim):
        inside, neighbours = interior.swapaxes(0, axis), mask.swapaxes(0, axis)
        inside[1:-1] &= neighbours[:-2] & neighbours[2:]
        inside[[0, -1]] = False
    return mask ^ interior


def _distances(source: np.ndarray, target: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The distance to surface `target` from each voxel of surface `source`. Shared voxels need no search."""
    tree = KDTree(_points(target, scale), leafsize=32, balanced_tree=False, compact_nodes=False)
    apart, _ = tree.query(_points(source & ~target, scale), workers=-1)
    return np.append(apart, np.zeros(np.count_nonzero(source & target)))


def _points(mask: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape)) * scale
