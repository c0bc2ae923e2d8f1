"""Overlap, surface and lesion scores of one label map against another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..base.errors import UserError, suggest
from ..images.pieces import count_touched
from .crops import Crop, crop_labels

METRICS = ("dice", "iou", "hd95", "surface_dice", "assd", "precision", "recall")
DISTANCES = ("hd95", "assd")  # the metrics in which less is better; all others run from 0 to 1
VOLUMES = ("true_volume", "predicted_volume")
LESION_COUNTS = ("true_lesions", "detected_lesions", "predicted_lesions", "false_lesions")
PIXEL_METRICS = ("accuracy", "precision", "recall", "f1", "miou")
STATUSES = ("found", "missed", "spurious", "absent")


@dataclass(frozen=True)
class Convention:
    """How distances are measured, and what a label scores when it is lacking from either mask."""

    unit: str
    pooled: bool  # one percentile of both directions together (MedPy), or the larger of the two (MONAI)
    empty_overlap: Mapping[str, float]  # by status; a status without a score is left out of means
    empty_diagonals: float  # the distance that goes with it, in image diagonals

    def empty_scores(self, status: str, diagonal: float = 0.0) -> dict[str, Any]:
        """The `METRICS` and status of a label that one mask or both lack, in an image with this `diagonal`."""
        overlap = self.empty_overlap.get(status)
        distance = None if overlap is None else self.empty_diagonals * diagonal
        return dict.fromkeys(METRICS, overlap) | dict.fromkeys(DISTANCES, distance) | {"status": status}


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
    """Refuse an unknown convention or an impossible tolerance."""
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
    *,
    ignored: np.ndarray | None = None,
    regions: Sequence[Sequence[int]] | None = None,
    voxel_volume: float = 1.0,
) -> dict[str, dict[str, Any]]:
    """Score one label map against another.

    Args:
        prediction: The predicted label map, in two or three dimensions.
        truth: The true one, of the same shape.
        spacing: The size of a voxel in mm, in the order of the arrays' axes.
        labels: The values to score, with their names.
        convention: One of the `CONVENTIONS`.
        tolerance: That of surface Dice, in the convention's unit.
        ignored: A mask of voxels that count for nothing. No surface runs along them.
        regions: For each of `labels` in turn, the values that it covers, if labels overlap.
        voxel_volume: What one voxel adds to a volume.

    Returns:
        By label name: the `METRICS`, the "status", the `VOLUMES`, the `LESION_COUNTS`, and a digest of the true mask
        under "truth". A score that means leave out is None.
    """
    check_scoring(convention, tolerance)
    rules = convention_named(convention)
    if prediction.shape != truth.shape:
        raise UserError(f"The prediction has shape {prediction.shape} and the truth {truth.shape}; they must be equal.")
    scale = np.array(spacing, float) if rules.unit == "mm" else np.ones(truth.ndim)
    if truth.flags.fnc:  # No score depends on the order of the axes, and memory order is several times faster.
        prediction, truth, ignored, scale = prediction.T, truth.T, None if ignored is None else ignored.T, scale[::-1]
    diagonal = float(np.linalg.norm(scale * truth.shape))

    scores = {}
    crops = crop_labels(prediction, truth, regions or [[value] for value in labels], ignored)
    for name, crop in zip(labels.values(), crops, strict=True):
        true, predicted = (int(np.count_nonzero(mask)) for mask in (crop.true, crop.predicted))
        if true and predicted:
            metrics = _overlap_scores(crop, true, predicted) | _surface_scores(crop, scale, rules.pooled, tolerance)
            scores[name] = {key: metrics[key] for key in METRICS} | {"status": "found"}
        else:
            scores[name] = rules.empty_scores("missed" if true else "spurious" if predicted else "absent", diagonal)
        scores[name] |= dict(zip(VOLUMES, (true * voxel_volume, predicted * voxel_volume), strict=True))
        scores[name] |= _count_lesions(crop) | {"truth": crop.truth_digest}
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


def _overlap_scores(crop: Crop, true: int, predicted: int) -> dict[str, Any]:
    """`true` and `predicted` are the masks' numbers of voxels."""
    hits = int(np.count_nonzero(crop.predicted & crop.true))
    return {
        "dice": 2 * hits / (true + predicted),
        "iou": hits / (true + predicted - hits),
        "precision": hits / predicted,
        "recall": hits / true,
    }


def _count_lesions(crop: Crop) -> dict[str, int]:
    """A lesion is a connected piece of a mask. It is matched if it shares a voxel with the other mask."""
    true, predicted = (np.expand_dims(mask, tuple(range(3 - mask.ndim))) for mask in (crop.true, crop.predicted))
    lesions, detected = count_touched(true, predicted) if true.any() else (0, 0)
    candidates, confirmed = count_touched(predicted, true) if predicted.any() else (0, 0)
    return dict(zip(LESION_COUNTS, (lesions, detected, candidates, candidates - confirmed), strict=True))


def _surface_scores(crop: Crop, scale: np.ndarray, pooled: bool, tolerance: float) -> dict[str, Any]:
    """A mask that borders only on ignored voxels has no surface, and so none of these scores."""
    surfaces = _surface(crop.predicted, crop.ignored), _surface(crop.true, crop.ignored)
    voxels = [np.flatnonzero(surface) for surface in surfaces]
    if not all(map(len, voxels)):
        return dict.fromkeys((*DISTANCES, "surface_dice"))
    points = [np.column_stack(np.unravel_index(indices, crop.true.shape)) * scale for indices in voxels]
    one_way = [_distances(points[a], points[b], surfaces[b].ravel()[voxels[a]]) for a, b in ((0, 1), (1, 0))]
    both_ways = np.concatenate(one_way)
    return {
        "hd95": float(max(np.percentile(distances, 95) for distances in ([both_ways] if pooled else one_way))),
        "assd": float(both_ways.mean()),
        # In single precision, as headers store spacing, so that a voxel of 0.8 mm lies within a tolerance of 0.8 mm.
        "surface_dice": float(np.mean(both_ways.astype(np.float32) <= np.float32(tolerance))),
    }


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
