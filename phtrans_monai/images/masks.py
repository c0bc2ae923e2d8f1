"""Label maps that are put together from several files, or from chosen labels of one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import dicom
from .files import read_labels_on
from .geometry import Grid, Volume, bounding_box


class Mask(NamedTuple):
    """One file's share of a label map.

    `values` is the value that all its foreground takes, or pairs of a value or segment name in the file and the value
    that it takes. What no pair names becomes background. With None, the file's values stay as they are.
    """

    path: Path
    values: int | tuple[tuple[int | str, int], ...] | None = None


def read_masks(masks: Sequence[Mask], grid: Grid, scan: Path) -> Volume:
    """Read the label map of `scan` on its `grid`. Where masks overlap, the smaller one covers the larger."""
    if len(masks) == 1:
        return Volume(_read_mask(masks[0], grid, scan), grid.affine)
    if masks and all(dicom.is_segmentation(mask.path) for mask in masks) and (names := _names(masks[0])):
        return dicom.read_labels_on([mask.path for mask in masks], grid, scan, names)
    parts = []
    for mask in masks:  # only the box of each is kept, since there may be a hundred
        data = _read_mask(mask, grid, scan)[0]
        parts.append((box := bounding_box(data), data[box].copy("K")))
    merged = np.zeros(grid.shape, np.result_type(np.uint8, *(part.dtype for _, part in parts)), order="F")
    for box, part in sorted(parts, key=lambda boxed: -np.count_nonzero(boxed[1])):
        np.copyto(merged[box], part, where=part > 0)
    return Volume(merged[None], grid.affine)


def read_sample_labels(sample: Mapping[str, Any], grid: Grid, scan: Path) -> Volume:
    """Read the label map of a sample: from its "masks" if it lists any, and otherwise from its "label"."""
    masks = sample.get("masks", [(sample["label"], None)])
    return read_masks([Mask(Path(path), values) for path, values in masks], grid, scan)


def _names(mask: Mask) -> dict[str, int]:
    pairs = () if mask.values is None or isinstance(mask.values, int) else mask.values
    return {name: value for name, value in pairs if isinstance(name, str)}


def _read_mask(mask: Mask, grid: Grid, scan: Path) -> np.ndarray:
    names = _names(mask)
    data = read_labels_on(mask.path, grid, scan, names or None).data
    if mask.values is None or names:
        return data
    if isinstance(mask.values, int):
        return np.multiply(data > 0, mask.values, dtype=np.min_scalar_type(mask.values))
    pairs = dict(mask.values)
    table = np.array([pairs.get(value, 0) for value in range(int(data.max()) + 1)])
    return table.astype(np.min_scalar_type(table.max()))[data]
