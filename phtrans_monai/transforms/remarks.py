"""Telling the user when a scan is unlike those that the model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.progress import say
from ..images.geometry import format_shape
from .air import TISSUE
from .preprocessing import Sample, Step, as_volume

FAR = 2.0  # times finer or coarser than any training scan
LEAST_CONTRAST = 100  # HU between the darkest and the brightest voxel of any real CT


@dataclass
class Remarkd(Step):
    """Say if a scan without labels is a CT that is not in Hounsfield units, or has an unfamiliar spacing.

    `spacing_range` holds the finest and the coarsest training spacings, each sorted by size.
    """

    intensity: Sequence[Mapping[str, Any]]
    spacing_range: Sequence[Sequence[float]] | None

    def __call__(self, data: Sample) -> Sample:
        if "label" in data:
            return data
        image, name = as_volume(data["image"]), data["image"].meta.get("filename_or_obj")
        for channel, rule in zip(image.data, self.intensity, strict=False):
            if rule.get("lowest", 0) < TISSUE and ((low := channel.min()) >= 0 or channel.max() - low < LEAST_CONTRAST):
                say(
                    f"{name} has values from {low:g} to {channel.max():g}, so it is not in Hounsfield units, as the "
                    "training scans were. Its mask will be wrong until the scan is converted."
                )
        if self.spacing_range:
            (finest, coarsest), spacing = np.array(self.spacing_range), np.sort(image.grid.spacing)
            if (spacing < finest / FAR).any() or (spacing > coarsest * FAR).any():
                say(
                    f"{name} has a spacing of {format_shape(spacing)} mm, far from the training scans' "
                    f"{format_shape(finest)} to {format_shape(coarsest)}. Check its header, and look over its mask."
                )
        return data
