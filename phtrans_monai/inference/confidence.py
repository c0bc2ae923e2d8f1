"""How sure the network is of each label, and how well several models agree, from a regular sample of the logits."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from nibabel.affines import apply_affine

from ..base.scratch import release_scratch
from ..images.geometry import Grid
from ..transforms.restore import Prediction, to_probabilities

MOST_SAMPLES = 2**21  # logits; a grid is thinned out to this many, and at least to every other voxel
NEGLIGIBLE = 0.05  # Smaller probabilities count as 0, or those of a large background would outweigh a small label.


def sample_probabilities(prediction: Prediction, grid: Grid, classes: int) -> np.ndarray:
    """Return each label's probability, as (labels, places), at a regular sample of the voxels of `grid`.

    Logits on another grid are read at the nearest voxel, and what they do not cover is background.
    """
    logits, affine = prediction
    long_axes = max(1, sum(length > 1 for length in grid.shape))
    step = max(2, math.ceil((classes * math.prod(grid.shape) / MOST_SAMPLES) ** (1 / long_axes)))
    if Grid(tuple(logits.shape[1:]), affine).matches(grid):
        chosen, covered = logits[:, ::step, ::step, ::step].flatten(1), np.True_
    else:
        lattice = np.mgrid[tuple(slice(0, length, step) for length in grid.shape)].reshape(3, -1).T
        nearest = np.rint(apply_affine(np.linalg.solve(affine, grid.affine), lattice)).astype(int)
        inside = nearest.clip(0, np.array(logits.shape[1:]) - 1)
        chosen, covered = logits[:, *torch.from_numpy(inside.T).to(logits.device)], (inside == nearest).all(axis=1)
    probabilities = to_probabilities(chosen[None].float().contiguous(), classes)[0, 1 - classes :].cpu().numpy()
    release_scratch()
    return probabilities * covered


def confidences(probabilities: np.ndarray) -> np.ndarray:
    """Return for each label the Dice that the network itself expects, or NaN if it finds none of that label."""
    is_claimed = probabilities > 0.5
    hits = np.where(is_claimed, probabilities, 0).sum(axis=1)
    expected = np.where(probabilities > NEGLIGIBLE, probabilities, 0).sum(axis=1)
    claimed = is_claimed.sum(axis=1)
    return np.divide(2 * hits, claimed + expected, out=np.full(len(hits), np.nan), where=claimed > 0)


def agreement(models: Sequence[np.ndarray]) -> float | None:
    """Return the Dice between models' probabilities, pooled over all labels and all pairs. One model has none."""
    pairs = list(combinations([probabilities > 0.5 for probabilities in models], 2))
    size = sum(np.count_nonzero(first) + np.count_nonzero(second) for first, second in pairs)
    return float(2 * sum(np.count_nonzero(first & second) for first, second in pairs) / size) if size else None


def mean_confidence(confidences: Sequence[float], volumes: Sequence[float]) -> float | None:
    """Average over the labels that were found. Small ones are mostly border, so each weighs by its volume's root."""
    weights = np.sqrt(volumes) * np.isfinite(confidences)
    return float(np.average(np.nan_to_num(confidences), weights=weights)) if weights.any() else None


def scan_confidence(logits: torch.Tensor, classes: int) -> float | None:
    """Return the `mean_confidence` of one scan's logits, (outputs, *grid), with one copy from their device."""
    grid = Grid(tuple(logits.shape[1:]), np.eye(4))
    probabilities = sample_probabilities((logits, grid.affine), grid, classes)
    return mean_confidence(confidences(probabilities).tolist(), (probabilities > 0.5).sum(axis=1).tolist())
