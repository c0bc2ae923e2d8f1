"""The polar form of a picture about its centre, in which rows are radii and columns are angles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from .augment_batch import BatchTransform

OUTSIDE = -20.0  # the logit in the corners, which the polar form does not cover


def to_polar(maps: Tensor, mode: str = "bilinear") -> Tensor:
    """Resample (batch, channels, M, N) so that row m lies m / M of the way out, and column n at the angle 2πn / N."""
    rows, columns = (torch.arange(size, device=maps.device) / size for size in maps.shape[2:])
    grid = torch.view_as_real(rows[:, None] * torch.exp(2j * math.pi * columns))
    return _sample(maps, grid, mode, align_corners=False)


def from_polar(maps: Tensor) -> Tensor:
    """Undo `to_polar`, wrapping around in the angle."""
    rows, columns = maps.shape[2:]
    y, x = ((2 * torch.arange(size, device=maps.device) + 1) / size - 1 for size in (rows, columns))
    radius, turn = torch.hypot(x, y[:, None]), torch.atan2(y[:, None], x) / (2 * math.pi) % 1
    grid = 2 * torch.stack([turn, radius * rows / (rows - 1)], dim=-1) - 1
    closed = torch.cat([maps, maps[..., :1]], dim=-1)
    return _sample(closed, grid, "bilinear", align_corners=True).masked_fill(radius > 1, OUTSIDE)


def _sample(maps: Tensor, grid: Tensor, mode: str, align_corners: bool) -> Tensor:
    grids = grid.expand(len(maps), -1, -1, -1)
    return functional.grid_sample(maps.float(), grids, mode, "border", align_corners).to(maps.dtype)


@dataclass
class Polard(BatchTransform):
    """Turn a batch into its polar form, as the last step of augmentation.

    Args:
        keys: The entries to change. A tensor of integers is taken for labels, and is not interpolated.
    """

    keys: str | Sequence[str] = field(default=("image", "label"), kw_only=True)

    def apply(self, batches: list[Tensor], generators: Sequence[Generator]) -> list[Tensor]:
        return [to_polar(batch, "bilinear" if batch.is_floating_point() else "nearest") for batch in batches]
