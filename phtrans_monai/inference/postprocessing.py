"""The steps from logits to labels, as MONAI dictionary transforms on "pred". Labels have a channel for each frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from monai.config import KeysCollection
from torch import Tensor

from ..base.errors import UserError
from ..images.geometry import Grid, Volume
from ..transforms.preprocessing import ORDERS_BACK, load
from ..transforms.restore import Orders, Prediction, likeliest, mean_probabilities, pool_logits, restore
from ..transforms.steps import INVERTED, Sample, Step, as_tensor, grid_of, loaded_grid
from .components import keep_largest, solid_regions
from .confidence import sample_probabilities

Model = Callable[[Volume], Prediction]


@dataclass
class Restored(Step):
    """Turn logits on the network's grid into labels on the grid that the scan was loaded with.

    It does the work of MONAI's `Invertd` and `AsDiscreted`, without ever holding classes × volume in memory.

    Args:
        values: The label value of each class, background first.
        ensemble: Further models, each a function from the scan to its logits. All probabilities are averaged. A sample
            of each model's own is left under "votes", as a list for each frame.
        probabilities: Keep them too, under "probabilities": an array of (outputs, *grid) for each frame.
        mean_logits: Average the logits of the models that share this one's grid first, as nnU-Net does with folds.
        image_key: The preprocessed image from which the logits were made.
    """

    values: Sequence[int]
    ensemble: Sequence[Model] = ()
    probabilities: bool = False
    mean_logits: bool = field(default=False, kw_only=True)
    image_key: str = field(default="image", kw_only=True)
    keys: KeysCollection = field(default="pred", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        for key in self.present(data):
            data = self._restored(data, key)
        return data

    def _restored(self, data: Sample, key: str) -> Sample:
        if INVERTED in getattr(data[key], "meta", ()):
            raise UserError("`Restored` undoes the preprocessing itself. Remove either it or `Invertd`.")
        image = data[self.image_key]
        scan, grid = loaded_grid(image), grid_of(image)
        frames = [(logits, grid.affine) for logits in frames_of(data[key])]
        sources = np.split(load(data["source"]).data, len(frames)) if self.ensemble else []
        votes: list[list[np.ndarray]] = [[] for _ in frames]

        def consult(model: Model, frame: int) -> Prediction:
            prediction = model(Volume(sources[frame], scan.affine))
            votes[frame].append(sample_probabilities(prediction, grid, len(self.values)))
            return prediction

        labels, maps = [], []
        for frame, own in enumerate(frames):
            others = [partial(consult, model, frame) for model in self.ensemble]
            mask, probabilities = self._combined(own, others, scan, image.meta.get(ORDERS_BACK))
            labels.append(mask)
            maps += probabilities
        restored = as_tensor(Volume(_stacked(labels), scan.affine), image.meta)
        return {**data, key: restored, "probabilities": maps, "votes": votes}

    def _combined(
        self, own: Prediction, others: Sequence[Callable[[], Prediction]], scan: Grid, orders: Orders
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return one frame's labels, and a list with its probabilities if any were needed."""
        if self.mean_logits and others:
            own, *apart = pool_logits(own, others)
            others = [partial(apart.__getitem__, index) for index in range(len(apart))]
        if others:
            probabilities = mean_probabilities([lambda: own, *others], scan, len(self.values))
            return likeliest(probabilities, self.values), [probabilities]
        maps = [mean_probabilities([lambda: own], scan, len(self.values), orders)] if self.probabilities else []
        return restore(*own, scan, self.values, orders), maps  # from the logits, so that `probabilities` turns no tie


@dataclass
class KeepLargestd(Step):
    """Remove all but the largest connected component of some structures.

    Args:
        groups: For each structure, its label values.
        rival: A piece with more than this share of the largest one's size stays too, since it may be the true one.
    """

    groups: Sequence[Sequence[int]] | None
    rival: float = field(default=1, kw_only=True)
    keys: KeysCollection = field(default="pred", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        keep = partial(keep_largest, groups=self.groups or (), rival=self.rival)
        return self.change(data, _frame_by_frame(keep)) if self.groups else data


@dataclass
class SolidRegionsd(Step):
    """Keep the largest component of each of a picture's regions, and fill its holes.

    Args:
        values: The label value of each class, background first.
        regions: For each label, outermost first, the values that it covers.
    """

    values: Sequence[int]
    regions: Sequence[Sequence[int]]
    keys: KeysCollection = field(default="pred", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        return self.change(data, _frame_by_frame(partial(solid_regions, values=self.values[1:], regions=self.regions)))


def frames_of(logits: Tensor) -> Tensor:
    """Return the logits of a scan or of a series of frames as (frames, classes, *grid)."""
    plain = logits.as_subclass(Tensor)
    return plain if plain.ndim == 5 else plain[None]


def _frame_by_frame(change: Callable[[np.ndarray], np.ndarray]) -> Callable[[Volume], Volume]:
    return lambda labels: Volume(_stacked([change(frame) for frame in labels.data]), labels.affine)


def _stacked(frames: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(frames) if len(frames) > 1 else frames[0][None]
