"""Label maps that are put together from several files, or from chosen labels of one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .files import read_labels_on
from .geometry import Grid, Volume


class Mask(NamedTuple):
    """One file's share of a label map.

    `values` is the value that all its foreground takes, or pairs of a value in the file and the value that it takes.
    Values that no pair names become background. With None, the file's values stay as they are.
    """

    path: Path
    values: int | tuple[tuple[int, int], ...] | None = None


def read_masks(masks: Sequence[Mask], grid: Grid, scan: Path) -> Volume:
    """Read the label map of `scan` on its `grid`. Where masks overlap, the higher value covers the lower."""
    merged = np.zeros((1, *grid.shape), np.uint8) if not masks else _read_mask(masks[0], grid, scan)
    for mask in masks[1:]:
        merged = np.maximum(merged, _read_mask(mask, grid, scan))
    return Volume(merged, grid.affine)


def read_sample_labels(sample: Mapping[str, Any], grid: Grid, scan: Path) -> Volume:
    """Read the label map of a sample: from its "masks" if it lists any, and otherwise from its "label"."""
    masks = sample.get("masks", [(sample["label"], None)])
    return read_masks([Mask(Path(path), values) for path, values in masks], grid, scan)


def _read_mask(mask: Mask, grid: Grid, scan: Path) -> np.ndarray:
    data = read_labels_on(mask.path, grid, scan).data
    if mask.values is None:
        return data
    if isinstance(mask.values, int):
        return np.multiply(data > 0, mask.values, dtype=np.min_scalar_type(mask.values))
    pairs = dict(mask.values)
    table = np.array([pairs.get(value, 0) for value in range(int(data.max()) + 1)])
    return table.astype(np.min_scalar_type(table.max()))[data]
