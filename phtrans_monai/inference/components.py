"""Keeping only the largest connected part of a structure."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from ..images.geometry import bounding_box

RIVAL = 0.5  # If a piece has more than this share of the largest one's size, either may be the true one.


def keep_largest(labels: np.ndarray, groups: Iterable[Sequence[int]], rival: float = 1) -> np.ndarray:
    """Return a copy in which each group of label values, taken as one structure, keeps its `main_pieces`."""
    result = labels.copy(order="K")
    labelled = result[bounding_box(labels > 0)]
    for group in groups:
        mask = np.zeros_like(labelled, dtype=bool)
        for value in group:
            mask |= labelled == value
        if mask.any():
            box = bounding_box(mask)
            parts, _ = ndimage.label(mask[box], np.ones([3] * labels.ndim))
            labelled[box][mask[box] & ~main_pieces(parts, mask[box], rival)] = 0
    return result


def main_pieces(parts: np.ndarray, mask: np.ndarray, rival: float) -> np.ndarray:
    """Return the voxels of `mask` in the largest of its numbered `parts`, and in any with over `rival` of that size."""
    sizes = np.bincount(parts[mask], minlength=parts.max() + 1)
    is_kept = sizes > rival * sizes.max()
    is_kept[sizes.argmax()] = True
    return mask & is_kept[parts]


def solid_regions(labels: np.ndarray, values: Sequence[int], regions: Sequence[Sequence[int]]) -> np.ndarray:
    """Make each region of a picture one piece without holes, and paint them with `values`, outermost first."""
    result, box = np.zeros_like(labels), bounding_box(labels > 0)
    for value, region in zip(values, regions, strict=True):
        largest = keep_largest(np.isin(labels[box], region).astype(np.uint8), [[1]])
        around = [other for other, outer in zip(values, regions, strict=True) if value in outer]
        free = np.isin(labels[box], [0, *region, *around])  # a hole that is another structure stays
        result[box][ndimage.binary_fill_holes(largest[..., 0])[..., None] & free] = value
    return result
