"""An endless, repeatable stream of training patches."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..base.ranks import rank, world_size
from ..images.geometry import IGNORED, cut
from ..inference.sliding_window import window_size
from .cache import CachedDataset


@dataclass
class PatchLoader:
    """Batches of random patches. Batch n depends on `seed` and n alone, so training resumes by setting `start`.

    Args:
        dataset: The preprocessed cases.
        batch_size: The samples of each process, which are its share of one joint batch.
        patch_size: The size that the network sees. A 2D one gives slices.
        source_size: The size of a sample. Its patch lies in the middle, which leaves the augmentation room to move.
        foreground: The share of patches that lie on a voxel of a random class.
        seed: The seed of all draws.
        num_workers: The threads that cut batches ahead, into pinned memory if a GPU is in use. That is only copying, so
            processes would add nothing but a need for shared memory, and a SIGTERM would end them before the save.
        start: The number of the first batch.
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
        steps = itertools.count(self.start)
        if not self.num_workers:
            yield from map(self.__getitem__, steps)
        with ThreadPoolExecutor(self.num_workers) as pool:
            ahead = deque(pool.submit(self.__getitem__, next(steps)) for _ in range(self.num_workers))
            for step in steps:
                ahead.append(pool.submit(self.__getitem__, step))
                yield ahead.popleft().result()

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        # Whole patches of a batch are on the foreground for sure; the remainder is left to chance.
        forced = self.foreground * self.batch_size * world_size() - np.random.default_rng([self.seed, step]).random()
        places = range(rank() * self.batch_size, (rank() + 1) * self.batch_size)
        samples = [self._sample(np.random.default_rng([self.seed, step, 1, place]), place < forced) for place in places]
        return dict(zip(("image", "label"), map(_stacked, zip(*samples, strict=True)), strict=True))

    def _sample(self, rng: np.random.Generator, on_foreground: bool) -> list[np.ndarray]:
        index = int(rng.integers(len(self.dataset)))
        image, label, places = (self.dataset.array(index, name) for name in ("image", "label", "places"))
        patch, source = np.array(window_size(self.patch_size)), np.array(window_size(self.source_size))
        room = np.array(image.shape[1:]) - patch
        low, high = np.minimum(room, 0), np.maximum(room, 0)  # a scan smaller than the patch lies anywhere in it
        corner = rng.integers(low, high, endpoint=True)
        partly_labelled = len(places) > 0 and places[0, 0] == 0
        classes = np.flatnonzero(np.bincount(places[:, 0])[1:]) + 1 if on_foreground else ()
        if len(classes) or partly_labelled:
            chosen = rng.choice(classes) if len(classes) else 0
            voxel = places[rng.choice(np.flatnonzero(places[:, 0] == chosen)), 1:]
            corner = np.where(room > 0, np.clip(voxel - patch // 2, low, high), corner)
        corner -= (source - patch) // 2
        boxes = [cut(array, corner, source) for array in (image, label)]
        if partly_labelled:
            boxes[1][~cut(np.broadcast_to(True, label.shape), corner, source)] = IGNORED
        return [box.reshape(-1, *self.source_size) for box in boxes]


def _stacked(arrays: Sequence[np.ndarray]) -> Tensor:
    first = torch.from_numpy(arrays[0])
    batch = torch.empty(len(arrays), *first.shape, dtype=first.dtype, pin_memory=torch.cuda.is_initialized())
    np.stack(arrays, out=batch.numpy())
    return batch
