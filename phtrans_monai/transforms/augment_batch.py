"""What the batched augmentations share: their random draws, and changing some samples of a batch at once.

All draws are made on the host, and only their results go to the device. So no transform waits for a GPU, and the number
of its operator calls has a bound that does not depend on the size of the batch.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTrait, Transform
from monai.utils import ensure_tuple
from numpy.random import Generator
from torch import Tensor

GENERATORS = "generators"  # the key under which a batch may bring one random generator for each of its samples


@dataclass
class BatchTransform(Transform, RandomizableTrait):
    """A dictionary transform of whole batches of shape (batch, channels, *size). It leaves its input as it is.

    Each sample draws from its own generator, so its result does not depend on the rest of the batch. Without generators
    in the data, the draws follow `torch.manual_seed`. A lone generator marks a sample without a batch axis, which is
    what a stock container such as `OneOf` passes on.

    Args:
        keys: The entries of the dictionary to change.
    """

    keys: str | Sequence[str] = field(default="image", kw_only=True)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        keys, generators = ensure_tuple(self.keys), data.get(GENERATORS)
        tensors = [data[key].as_subclass(Tensor) for key in keys]
        if isinstance(generators, Generator):
            results = [batch[0] for batch in self.apply([sample[None] for sample in tensors], [generators])]
        else:
            generators = generators or np.random.default_rng(int(torch.randint(2**62, ()))).spawn(len(tensors[0]))
            results = self.apply(tensors, generators)
        return {**data, **dict(zip(keys, results, strict=True))}

    @abstractmethod
    def apply(self, batches: list[Tensor], generators: Sequence[Generator]) -> list[Tensor]:
        """Return the changed batches, one for each key."""


def change_rows(tensor: Tensor, chosen: np.ndarray, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `tensor` with `change` applied to those entries of its first axis for which `chosen` is true."""
    if not chosen.any():
        return tensor
    if chosen.all():
        return change(tensor)
    rows = upload(np.flatnonzero(chosen), tensor)
    return tensor.index_copy(0, rows, change(tensor.index_select(0, rows)))


def upload(values: np.ndarray | Sequence[Any], like: Tensor) -> Tensor:
    """Send numbers to the device of `like` without waiting for it. Those that are not integers become float32."""
    array = np.asarray(values)
    array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int64)
    return torch.from_numpy(array).to(like.device, non_blocking=True)
