"""Telling a mask from a scan."""

import re
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..images.files import read_grid, read_label_frames
from ..images.geometry import label_values

MASK_WORD = re.compile(
    r"(?<![a-z])(gt|seg|segs|roi|lab|lbl)(?![a-z])|segment|mask|label|ground|truth|annotat|manual|softmap",
    re.IGNORECASE,
)
FEW_VALUES, MOST_VALUES = 8, 1000
PLATEAUS = 0.7  # of a mask's labelled voxels equal their neighbour


def count_mask_words(name: str) -> int:
    """Count the words in a path that people use for masks. Capitals may begin a word, as in LiverSeg."""
    return len(MASK_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def holds_mask(path: Path) -> bool | None:
    """Tell by its voxels whether a file is a mask, which has few values or plateaus. None if it cannot be read."""
    try:
        labels = read_label_frames(path)
    except UserError:
        return False if _is_readable(path) else None
    if (count := len(label_values(labels))) <= FEW_VALUES:
        return True
    voxels = labels.data.ravel("K")
    is_inner = (voxels[1:] > 0) & (voxels[1:] < voxels.max())  # a windowed scan has one plateau at each end
    return count <= MOST_VALUES and bool(np.mean((voxels[1:] == voxels[:-1])[is_inner]) > PLATEAUS)


def are_alternatives(first: Path, second: Path) -> bool:
    """Tell whether two masks of one scan are versions of the same labels, as those of two raters are."""
    try:
        a, b = (read_label_frames(path).data > 0 for path in (first, second))
    except UserError:
        return False
    return a.shape == b.shape and bool(2 * np.count_nonzero(a & b) > np.count_nonzero(a | b))


def _is_readable(path: Path) -> bool:
    try:
        read_grid(path)
    except UserError:
        return False
    return True
