"""Running a config's augmentation on a batch: our transforms on many samples at once, and any other on each alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch import Tensor

from ..base.errors import UserError
from ..base.ranks import rank
from ..transforms.augment_batch import GENERATORS, BatchTransform
from ..transforms.augment_space import crop

KEYS = ("image", "label")
CPU_VOXELS = 2**19  # of the samples that a CPU augments at once; the temporaries of more would not stay in its caches

Batch = dict[str, Any]


@dataclass
class Augmentation:
    """Augment batches so that each sample's result follows from the seed, the step and its place in the joint batch.

    It is therefore the same after a resume, in whichever process holds the sample, and in however many parts it is run.
    """

    transform: Callable
    seed: int
    device: torch.device
    source_size: Sequence[int]
    patch_size: Sequence[int]

    def __call__(self, batch: dict[str, Tensor], step: int, parts: int = 1) -> dict[str, Tensor]:
        size = len(batch["image"])
        count = max(1, CPU_VOXELS // batch["image"][0].numel()) if self.device.type == "cpu" else -(-size // parts)
        generators = [np.random.default_rng([self.seed, step, 2, rank() * size + index]) for index in range(size)]
        transforms, results = list(_flatten(self.transform)), []
        seeds = np.random.SeedSequence([self.seed, step, 3]).generate_state(len(transforms)).tolist()
        for first in range(0, size, count):
            part = {key: batch[key][first : first + count].to(self.device, non_blocking=True) for key in KEYS}
            results.append(self._augment(part | {GENERATORS: generators[first : first + count]}, transforms, seeds))
        return {key: torch.cat([part[key] for part in results]) if results[1:] else results[0][key] for key in KEYS}

    def _augment(self, batch: Batch, transforms: Sequence[Callable], seeds: Sequence[int]) -> Batch:
        for transform, seed in zip(transforms, seeds, strict=True):
            if isinstance(transform, BatchTransform):
                seed_torch(self.device, seed)  # the same in every process, for the noise that samples share
                batch = transform(batch)
            else:
                batch = self._sample_by_sample(transform, batch)
        if list(batch["image"].shape[2:]) == list(self.source_size) != list(self.patch_size):  # no transform has cut it
            centred = np.zeros((len(batch["image"]), len(self.patch_size)), int)
            return {key: crop(batch[key], centred, self.patch_size) for key in KEYS}
        return batch

    def _sample_by_sample(self, transform: Callable, batch: Batch) -> Batch:
        """Give `transform` each sample without a batch axis, as MONAI's own transforms expect."""
        samples: list[Batch] = []
        generators: list[np.random.Generator] = []
        for index, generator in enumerate(batch[GENERATORS]):
            seed = int(generator.integers(2**31))
            seed_torch(self.device, seed)
            if isinstance(transform, Randomizable):
                transform.set_random_state(seed)
            result = transform({key: batch[key][index] for key in KEYS} | {GENERATORS: generator})
            samples += result if isinstance(result, list) else [result]  # random crops come as lists
            generators += [generator] * (len(samples) - len(generators))
        name = f"{type(transform).__name__} in `train#augmentation`"
        if len(shapes := {tuple(sample[key].shape[1:]) for sample in samples for key in KEYS}) > 1:
            raise UserError(
                f"{name} gives the sizes {sorted(shapes)}, but the images and labels of a batch must have one size. "
                "Give it both as `keys`, and a fixed size."
            )
        image, label = (torch.stack([torch.as_tensor(s[key]).as_subclass(Tensor) for s in samples]) for key in KEYS)
        if label.is_floating_point() and label.frac().any():
            raise UserError(f'{name} interpolates between label values. Give it the `mode` "nearest" for the label.')
        return {
            "image": image.to(batch["image"]),
            "label": label.to(batch["label"]),
            GENERATORS: generators,
        }


def seed_torch(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and that of `device`. `torch.manual_seed` is slow, as it visits every kind of device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _flatten(transform: Callable) -> Iterator[Callable]:
    """Yield the steps of nested `Compose`s. Subclasses such as `OneOf` choose among their steps, and stay whole."""
    if type(transform) is Compose:
        for step in transform.transforms:
            yield from _flatten(step)
    else:
        yield transform
