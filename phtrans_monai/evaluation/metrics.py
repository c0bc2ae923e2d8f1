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

    def empty_scores(self, status: str, diagonal: float = 0.0) -> dict[str, Any]:
        overlap = self.empty_overlap.get(status)
        hd95 = None if overlap is None else self.empty_diagonals * diagonal
        return dict.fromkeys(METRICS, overlap) | {"hd95": hd95, "status": status}


CONVENTIONS = {
    "standard": Convention("mm", False, {"missed": 0.0, "spurious": 0.0}, 1.0),
    "transunet": Convention("voxels", True, {"missed": 0.0, "spurious": 1.0, "absent": 0.0}, 0.0),
    "nnformer": Convention("voxels", True, {"missed": 0.0, "spurious": 0.0, "absent": 1.0}, 0.0),
}


def convention_named(name: str) -> Convention:
    if str(name) not in CONVENTIONS:
        raise UserError(f"Unknown convention '{name}'. {suggest(str(name), CONVENTIONS)}")
    return CONVENTIONS[name]


def check_scoring(convention: str, tolerance: object) -> None:
    convention_named(convention)
    if not (isinstance(tolerance, int | float | np.number) and 0 <= float(tolerance) < np.inf):
        raise UserError(f"The tolerance must be a distance of 0 or more, not {tolerance!r}.")


def score_case(
    prediction: np.ndarray,
    truth: np.ndarray,
    spacing: Sequence[float],
    labels: Mapping[int, str],
    convention: str = "standard",
    tolerance: float = 1.0,
    ignored: np.ndarray | None = None,
) -> dict[str, dict[str, Any]]:
    """The `METRICS` and the status of each foreground label, by name. A score that means leave out is None.

    `spacing` is in mm, in the order of the arrays' axes. `tolerance`, for surface Dice, is in the convention's unit.
    The voxels of the mask `ignored` count for nothing, and no surface runs along them.
    """
    check_scoring(convention, tolerance)
    rules = convention_named(convention)
    if prediction.shape != truth.shape:
        raise UserError(f"The prediction has shape {prediction.shape} and the truth {truth.shape}; they must be equal.")
    scale = np.array(spacing, float) if rules.unit == "mm" else np.ones(truth.ndim)
    if ignored is None:
        ignored = np.broadcast_to(False, truth.shape)
    else:
        prediction, truth = prediction * ~ignored, truth * ~ignored
    if np.isfortran(truth):  # No score depends on the order of the axes, and memory order is several times faster.
        prediction, truth, ignored, scale = prediction.T, truth.T, ignored.T, scale[::-1]
    diagonal = float(np.linalg.norm(scale * truth.shape))
    foreground = _around(bounding_box(np.maximum(prediction, truth) > 0))  # far faster to find than the labels' boxes
    prediction, truth, ignored = prediction[foreground], truth[foreground], np.ascontiguousarray(ignored[foreground])
    predicted_boxes, true_boxes = (_boxes(label_map, max(labels, default=0)) for label_map in (prediction, truth))

    scores: dict[str, dict[str, Any]] = {}
    for label, name in labels.items():
        if label in predicted_boxes and label in true_boxes:
            box = _around(predicted_boxes[label], true_boxes[label])
            predicted, true = prediction[box] == label, truth[box] == label
            dice = _dice(predicted, true)
            surfaces = _surface(predicted, ignored[box]), _surface(true, ignored[box])
            values = dice, dice / (2 - dice), *_surface_scores(surfaces, scale, rules.pooled, tolerance)
            scores[name] = dict(zip(METRICS, values, strict=True), status="found")
        else:
            status = "missed" if label in true_boxes else "spurious" if label in predicted_boxes else "absent"
            scores[name] = rules.empty_scores(status, diagonal)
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


def _around(*boxes: Box) -> Box:
    """The box that holds `boxes` and their neighbours."""
    axes = zip(*boxes, strict=True)
    return tuple(slice(max(0, min(s.start for s in sides) - 1), max(s.stop for s in sides) + 1) for sides in axes)


def _surface_scores(
    surfaces: tuple[np.ndarray, np.ndarray], scale: np.ndarray, pooled: bool, tolerance: float
) -> tuple[float | None, float | None]:
    """HD95 and surface Dice. A mask that borders only on ignored voxels has no surface, and so neither score."""
    voxels = [np.flatnonzero(surface) for surface in surfaces]
    if not all(map(len, voxels)):
        return None, None
    points = [np.column_stack(np.unravel_index(indices, surfaces[0].shape)) * scale for indices in voxels]
    one_way = [_distances(points[a], points[b], surfaces[b].ravel()[voxels[a]]) for a, b in ((0, 1), (1, 0))]
    both_ways = np.concatenate(one_way)
    hd95 = max(np.percentile(distances, 95) for distances in ([both_ways] if pooled else one_way))
    # In single precision, as headers store spacing, so that one voxel of 0.8 mm lies within a tolerance of 0.8 mm.
    surface_dice = np.mean(both_ways.astype(np.float32) <= np.float32(tolerance))
    return float(hd95), float(surface_dice)


def _surface(mask: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """What one erosion with the face neighbours removes. Shifted slices are far faster than `binary_erosion`."""
    interior, solid = mask.copy(), mask | ignored
    for axis in range(mask.ndim):
        inside, neighbours = interior.swapaxes(0, axis), solid.swapaxes(0, axis)
        inside[1:] &= neighbours[:-1]
        inside[:-1] &= neighbours[1:]
        inside[[0, -1]] = False
    return mask ^ interior


def _distances(source: np.ndarray, target: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The distance from each `source` point to the nearest of `target`. The `shared` ones need no search."""
    tree = KDTree(target, leafsize=32, balanced_tree=False, compact_nodes=False)
    apart, _ = tree.query(source[~shared], workers=-1)
    return np.append(apart, np.zeros(np.count_nonzero(shared)))
