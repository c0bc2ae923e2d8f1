"""An endless, repeatable stream of training patches."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..images.geometry import cut
from ..inference.sliding_window import window_size
from .cache import CachedDataset


@dataclass
class PatchLoader:
    """Batches of random patches, of which the share `foreground` lie on a voxel of a random class.

    Each patch comes in the middle of a larger sample of `source_size`, which leaves the augmentation room to move.
    A 2D `patch_size` gives slices. Batch n depends on `seed` and n alone, so training resumes by setting `start`.
    """

    dataset: CachedDataset
    batch_size: int
    patch_size: Sequence[int]
    source_size: Sequence[int]
    foreground: float
    seed: int
    num_workers: int = 0
    start: int = 0

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        loader: DataLoader = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=itertools.count(self.start),
            num_workers=self.num_workers,
            pin_memory=self.num_workers > 0 and torch.cuda.is_available(),
            generator=torch.Generator(),
        )
        return iter(loader)

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, step])
        # Whole patches of a batch are on the foreground for sure; the remainder is left to chance.
        forced = np.arange(self.batch_size) + rng.random() < self.foreground * self.batch_size
        images, labels = zip(*(self._sample(rng, force) for force in forced), strict=True)
        return {"image": torch.from_numpy(np.stack(images)), "label": torch.from_numpy(np.stack(labels))}

    def _sample(self, rng: np.random.Generator, on_foreground: bool) -> list[np.ndarray]:
        index = int(rng.integers(len(self.dataset)))
        image, label, places = (self.dataset.array(index, name) for name in ("image", "label", "places"))
        patch, source = np.array(window_size(self.patch_size)), np.array(window_size(self.source_size))
        room = np.array(image.shape[1:]) - patch
        low, high = np.minimum(room, 0), np.maximum(room, 0)  # a scan smaller than the patch lies anywhere in it
        corner = rng.integers(low, high, endpoint=True)
        if on_foreground and len(places):
            voxel = rng.choice(places[places[:, 0] == rng.choice(np.unique(places[:, 0]))])[1:]
            corner = np.where(room > 0, np.clip(voxel - patch // 2, low, high), corner)
        corner -= (source - patch) // 2
        return [cut(array, corner, source).reshape(-1, *self.source_size) for array in (image, label)]
