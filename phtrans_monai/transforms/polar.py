"""The polar form of a picture about its centre, in which rows are radii and columns are angles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional

OUTSIDE = -20.0  # the logit in the corners, which the polar form does not cover


def to_polar(maps: Tensor, mode: str = "bilinear") -> Tensor:
    """(batch, channels, M, N): row m lies at m / M of the way to the edge, and column n at the angle 2πn / N."""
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
class Polard(Transform):
    """The last step of augmentation: turn a batch into its polar form."""

    def __call__(self, data: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"image": to_polar(data["image"]), "label": to_polar(data["label"], "nearest")}
