"""Gaussian sliding-window inference whose memory does not grow with classes × volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations, product

import numpy as np
import torch
from monai.inferers import Inferer
from monai.utils import ensure_tuple, ensure_tuple_rep
from torch import Tensor
from torch.nn import functional

from ..base.errors import UserError
from ..base.scratch import release_scratch, scratch_zeros
from ..planning.machine import free_memory
from ..transforms.polar import from_polar, to_polar
from .runtime import autocast, channels_last

Network = Callable[[Tensor], Tensor]

BATCH_VOXELS = {"cpu": 2**18, "cuda": 2**22}  # small windows are batched up to this size


@dataclass
class SlidingWindow(Inferer):
    """Blend the logits of evenly spread windows with Gaussian weights (σ = an eighth of the window).

    Args:
        roi_size: The window, in voxels. A 2D window on a volume runs the network slice by slice.
        overlap: The least share of a window that its neighbour covers too, for all axes or for each.
        mirror_axes: Axes of the window. The logits are averaged over every combination of flips along them.
        amp: Whether to use half precision where the hardware has it.
    """

    roi_size: Sequence[int]
    overlap: float | Sequence[float] = 0.5
    mirror_axes: Sequence[int] = ()
    amp: bool = True

    def __post_init__(self) -> None:
        shares = ensure_tuple(self.overlap)
        if len(shares) not in (1, len(self.roi_size)) or not all(0 <= share < 1 for share in shares):
            raise UserError(f"`overlap` is {self.overlap}, but must be from 0 to below 1, for all axes or for each.")

    def __call__(self, inputs: Tensor, network: Network) -> Tensor:
        """Turn images of shape (batch, channels, *grid) into logits of shape (batch, classes, *grid)."""
        image, shape = inputs.as_subclass(Tensor), inputs.shape[2:]
        roi = window_size(self.roi_size, len(shape))
        lacking = [max(0, size - length) for size, length in zip(roi, shape, strict=True)]
        if any(lacking):
            image = functional.pad(
                image, [side for lack in reversed(lacking) for side in (lack // 2, lack - lack // 2)]
            )
        with autocast(image.device, self.amp):  # Around all windows, so that the weights are cast only once.
            logits = self._blended(image, roi, network)
        return logits[
            :, :, *(slice(lack // 2, lack // 2 + length) for lack, length in zip(lacking, shape, strict=True))
        ]

    def _blended(self, image: Tensor, roi: Sequence[int], network: Network) -> Tensor:
        """Return the logits of an image that is at least as large as a window."""
        padded = image.shape[2:]
        overlaps = [0.0, *ensure_tuple_rep(self.overlap, len(self.roi_size))][-len(roi) :]
        axes = list(map(partial(_axis_windows, device=image.device), padded, roi, overlaps))
        windows = list(product(range(len(image)), product(*axes)))
        count = max(1, BATCH_VOXELS[image.device.type] // math.prod(roi))
        total, checksum = None, image.new_zeros(())
        for first in range(0, len(windows), count):
            batch = [(index, *zip(*sides, strict=True)) for index, sides in windows[first : first + count]]
            logits = self._predict(network, torch.stack([image[index, :, *box] for index, box, _ in batch]))
            checksum += logits.mean()
            if total is None:
                total = _zeros([len(image), *padded, logits.shape[1]], image.device).movedim(-1, 1)
            for (index, box, lines), window in zip(batch, logits.to(total.device), strict=True):
                weight = reduce(torch.mul, torch.meshgrid(*lines, indexing="ij"))
                total[index, :, *box].addcmul_(window, weight.to(total.device))
                if box[-1].stop == padded[-1]:  # the last window of a row
                    release_scratch()
            del logits, window  # The next windows need their memory.
        if total is None or not checksum.isfinite():
            raise UserError("The network's output is not finite. Check the weights, or set `amp` to False.")
        return total

    def _predict(self, network: Network, windows: Tensor) -> Tensor:
        """Run the network on a batch of windows, or on its halves if memory runs out."""
        try:
            return self._mirrored(network, windows)
        except torch.OutOfMemoryError:
            if len(windows) == 1:
                raise
        return torch.cat([self._predict(network, half) for half in windows.chunk(2)])

    def _mirrored(self, network: Network, windows: Tensor) -> Tensor:
        size = windows.shape[2:]
        windows = channels_last(windows.reshape(*windows.shape[:2], *self.roi_size))
        axes = [axis + 2 for axis in self.mirror_axes]
        logits = network(windows).float()
        for flips in (flips for count in range(len(axes)) for flips in combinations(axes, count + 1)):
            logits = logits + network(windows.flip(flips)).flip(flips)
        return (logits / 2 ** len(axes) if axes else logits).reshape(*logits.shape[:2], *size)


@dataclass
class PolarWindow(SlidingWindow):
    """Show the network each window in its polar form, and map the logits back.

    Args:
        polar: With False, it is a plain `SlidingWindow`, whose other arguments it takes.
    """

    polar: bool = True

    def _mirrored(self, network: Network, windows: Tensor) -> Tensor:
        around = (lambda maps: from_polar(network(channels_last(to_polar(maps))))) if self.polar else network
        return super()._mirrored(around, windows)


def window_size(size: Sequence[int], dims: int = 3) -> list[int]:
    """Return the size of a window on every axis. A 2D window in a volume is one slice thick."""
    return [1] * (dims - len(size)) + list(size)


def window_starts(length: int, size: int, overlap: float) -> list[int]:
    """Return evenly spread starts, from one end to the other, whose windows overlap by at least `overlap`."""
    room = max(0, length - size)
    count = math.ceil(room / max(1.0, size * (1 - overlap))) + 1
    return np.linspace(0, room, count).round().astype(int).tolist()


def _axis_windows(length: int, size: int, overlap: float, device: torch.device) -> list[tuple[slice, Tensor]]:
    """Return each window along one axis with its weights, which sum to one over the windows at every voxel.

    The Gaussian and the grid of windows are both products over axes, so no map of summed weights is needed.
    """
    bell = torch.exp(-0.5 * ((torch.arange(size) - size // 2) / (size / 8)) ** 2)
    sides = [slice(start, start + size) for start in window_starts(length, size, overlap)]
    total = torch.zeros(length)
    for side in sides:
        total[side] += bell
    return [(side, (bell / total[side]).to(device)) for side in sides]


def _zeros(shape: list[int], device: torch.device) -> Tensor:
    if device.type == "cuda" and 4 * math.prod(shape) <= free_memory(device) // 2:
        return torch.zeros(shape, device=device)
    return torch.from_numpy(scratch_zeros(shape))
