"""Leaving out the air around the body in CT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ..images.geometry import Box, Volume, bounding_box
from .steps import Sample, Step

TISSUE = -500  # HU
STEP = 3.0  # mm between the samples that find the body. What is under three of them wide, like the table, is left out.
MARGIN = 15.0  # mm


@dataclass
class CropAird(Step):
    """Crop a scan to the box around the body, but to no less than `patch_size` at `spacing`.

    Scans with labels and axes without a spacing stay whole.

    Args:
        intensity: A rule for each channel. Nothing is cropped unless every rule has `labels_in_body`.
        patch_size: The network's window, in voxels.
        spacing: The spacing that the scan will be resampled to, in mm.
    """

    intensity: Sequence[Mapping[str, Any]]
    patch_size: Sequence[int]
    spacing: Sequence[float | None]

    def __call__(self, data: Sample) -> Sample:
        if len(self.present(data)) > 1 or not all(rule.get("labels_in_body") for rule in self.intensity):
            return data
        image = self.image(data)
        axes = zip([1, *self.patch_size][-3:], self.spacing, image.grid.spacing, image.grid.shape, strict=True)
        least = [round(size * new / old) if new else length for size, new, old, length in axes]
        box = tuple(map(_widened, body_box(image, MARGIN), least, image.grid.shape))
        return self.change(data, lambda volume: volume.cropped(box))


def body_box(image: Volume, margin: float) -> Box:
    """Return the box around all tissue and `margin` mm more, in a scan whose first axis runs across slices."""
    spacing = image.grid.spacing
    steps = np.maximum(1, STEP // spacing).astype(int)
    tissue = (image.data[:, :: steps[0], :: steps[1], :: steps[2]] > TISSUE).any(axis=0)
    core = bounding_box(ndimage.minimum_filter(tissue, (1, 3, 3)))
    margins = np.ceil(margin / spacing).astype(int)
    return tuple(
        slice(max(0, side.start * step - more), min(length, side.stop * step + more))
        for side, step, more, length in zip(core, steps, margins, image.grid.shape, strict=True)
    )


def labels_in_body(image: Volume, labels: Volume) -> bool:
    """Whether cropping is safe for this case: its labels lie well inside the box, and none of them is mostly air."""
    if np.count_nonzero(labels.cropped(body_box(image, MARGIN / 2)).data) < np.count_nonzero(labels.data):
        return False
    around = bounding_box(labels.data[0] > 0)
    inside = labels.data[0][around] > 0
    values, in_air = labels.data[0][around][inside], (image.data[:, *around][:, inside] <= TISSUE).all(axis=0)
    return bool((2 * np.bincount(values, in_air) <= np.bincount(values)).all())


def _widened(side: slice, least: int, length: int) -> slice:
    size = min(length, max(least, side.stop - side.start))
    start = min(max(0, (side.start + side.stop - size) // 2), length - size)
    return slice(start, start + size)
