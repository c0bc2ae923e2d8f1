"""The steps from logits to labels, as MONAI dictionary transforms on "pred". Labels have a channel for each frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from monai.data import MetaTensor

from ..images.geometry import Grid, Volume
from ..transforms.preprocessing import Sample, Step, as_volume, load
from ..transforms.restore import Prediction, likeliest, mean_probabilities, restore
from .components import keep_largest, solid_regions


@dataclass
class Restored(Step):
    """Turn logits on the grid of "image" into label `values` on the grid that the scan was loaded with.

    Args:
        ensemble: Further models, each a function from the scan to its logits. All probabilities are averaged.
        probabilities: Keep them too, under "probabilities": an array of (outputs, *grid) for each frame.
    """

    values: Sequence[int]
    ensemble: Sequence[Callable[[Volume], Prediction]] = ()
    probabilities: bool = False

    def __call__(self, data: Sample) -> Sample:
        image, logits = data["image"], data["pred"].as_subclass(torch.Tensor)
        scan = Grid(tuple(map(int, image.meta["spatial_shape"])), np.asarray(image.meta["original_affine"]))
        frames = [(frame, image.affine.numpy()) for frame in (logits if logits.ndim == 5 else [logits])]
        sources = np.split(load(data["source"]).data, len(frames)) if self.ensemble else []

        def mean(index: int) -> np.ndarray:
            others = [partial(model, Volume(sources[index], scan.affine)) for model in self.ensemble]
            return mean_probabilities([lambda: frames[index], *others], scan, len(self.values))

        maps = [mean(index) for index in range(len(frames))] if self.ensemble or self.probabilities else []
        if self.ensemble:
            labels = [likeliest(frame, self.values) for frame in maps]
        else:  # from the logits, so that asking for probabilities cannot turn a tie
            labels = [restore(*frame, scan, self.values) for frame in frames]
        return _labelled({**data, "probabilities": maps}, labels, scan.affine)


@dataclass
class KeepLargestd(Step):
    """Keep the largest component of each group of label values."""

    groups: Sequence[Sequence[int]] | None

    def __call__(self, data: Sample) -> Sample:
        return _changed(data, partial(keep_largest, groups=self.groups)) if self.groups else data


@dataclass
class SolidRegionsd(Step):
    """Keep the largest component of each of a picture's `regions`, and fill its holes."""

    values: Sequence[int]
    regions: Sequence[Sequence[int]]

    def __call__(self, data: Sample) -> Sample:
        return _changed(data, partial(solid_regions, values=self.values[1:], regions=self.regions))


def _changed(data: Sample, change: Callable[[np.ndarray], np.ndarray]) -> Sample:
    labels = as_volume(data["pred"])
    return _labelled(data, [change(frame) for frame in labels.data], labels.affine)


def _labelled(data: Sample, frames: Sequence[np.ndarray], affine: np.ndarray) -> Sample:
    labels = np.stack(frames) if len(frames) > 1 else frames[0][None]
    return {**data, "pred": MetaTensor(torch.from_numpy(labels), torch.from_numpy(affine))}
