"""Making a batch fit by recomputing activations in the backward pass. The loss and the update stay the same."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..base.progress import say
from ..planning.machine import activation_bytes, free_memory
from .distributed import all_reduce_max
from .losses import output_levels

CPU_ROOM = 6e9  # bytes of activations; a CPU that runs out is killed without a chance to try again

Outputs = Tensor | list[Tensor]


class Recomputation(nn.Module):
    """Run a network on a batch in `parts`, and keep only the last part's activations for the backward pass.

    When each part is a single sample, the last resort is to keep those of one stage of the network at a time.
    """

    def __init__(self, network: nn.Module, inferer: Callable[[Tensor, nn.Module], Outputs]) -> None:
        super().__init__()
        self.network, self.inferer, self.parts, self.by_stage = network, inferer, 1, False

    def fit(self, images: Tensor) -> None:
        """Make room beforehand, and as much in every process."""
        free = free_memory(images.device)
        room = min(CPU_ROOM, 0.5 * free) if images.is_cpu else 0.75 * free
        [share] = all_reduce_max(activation_bytes(self.network, images.shape[1:]) / max(room, 1))
        while share * math.ceil(len(images) / self.parts) > 1 and self.make_room(len(images)):
            pass

    def make_room(self, batch_size: int) -> bool:
        """Take the next step towards less memory, and return False if there is none left."""
        if self.parts < batch_size:
            self.parts = min(2 * self.parts, batch_size)
            say(f"To save memory, each batch runs in {self.parts} parts.")
        elif not self.by_stage:
            self.by_stage = True
            for stages in self.network.children():
                for stage in stages if isinstance(stages, nn.ModuleList) else ():
                    stage.forward = partial(checkpoint, stage.forward, use_reentrant=False)
            say("To save memory, each stage of the network is recomputed in the backward pass.")
        else:
            return False
        return True

    def forward(self, images: Tensor) -> Outputs:
        if self.parts == 1:
            return self._run(images)
        *earlier, last = images.tensor_split(min(self.parts, len(images)))
        outputs: list[Any] = [checkpoint(self._run, part, use_reentrant=False) for part in earlier]
        outputs.append(self._run(last))
        if isinstance(outputs[0], Tensor):
            return torch.cat(outputs)
        return [torch.cat(level) for level in zip(*outputs, strict=True)]

    def _run(self, images: Tensor) -> Outputs:
        outputs = self.inferer(images, self.network)
        is_plain = isinstance(outputs, Tensor) and outputs.ndim == images.ndim
        return outputs if is_plain else output_levels(outputs, images.ndim)
