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
    return _ratio(2 * hits, is_claimed.sum(axis=1) + expected, where=is_claimed.any(axis=1))


def agreement(models: Sequence[np.ndarray]) -> float | None:
    """Return the mean Dice between every two models, over the labels that either finds. One model has none."""
    scores = []
    for first, second in combinations([probabilities > 0.5 for probabilities in models], 2):
        sizes = first.sum(axis=1) + second.sum(axis=1)
        scores += _ratio(2 * (first & second).sum(axis=1), sizes, where=sizes > 0)[sizes > 0].tolist()
    return float(np.mean(scores)) if scores else None


def _ratio(numerator: np.ndarray, denominator: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=where)
