"""Swin-UNet's changes of resolution. Going down gives the grid ceil(grid / stride), going up grid * stride."""

import math

import torch.nn.functional as F
from monai.networks.layers import Conv
from torch import Tensor, nn

from .grids import from_cells, pad_to_multiple, to_cells


class PatchEmbed(nn.Module):
    """Turn a map into tokens, one for each patch. A single channel is repeated as often as the layer needs."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.in_channels, self.stride = in_channels, stride
        self.conv = Conv["conv", len(stride)](in_channels, out_channels, stride, stride)
        self.norm = nn.LayerNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == 1:
            x = x.repeat_interleave(self.in_channels, 1)
        return self.norm(self.conv(pad_to_multiple(x, self.stride, 2)).movedim(1, -1))


class PatchMerge(nn.Module):
    """The tokens of each cell, in row-major order, become one."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.stride = stride
        self.norm = nn.LayerNorm(math.prod(stride) * in_channels)
        self.linear = nn.Linear(math.prod(stride) * in_channels, out_channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.norm(to_cells(pad_to_multiple(x, self.stride, 1), self.stride).flatten(-2)))


class PatchExpand(nn.Module):
    """Each token becomes a cell of tokens."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.out_channels, self.stride = out_channels, stride
        self.linear = nn.Linear(in_channels, math.prod(stride) * out_channels, bias=False)
        self.norm = nn.LayerNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(from_cells(self.linear(x).unflatten(-1, [-1, self.out_channels]), self.stride))


class Interpolate(nn.Module):
    """Bring tokens to a finer grid, bilinearly in 2D and trilinearly in 3D."""

    def __init__(self, stride: list[int]) -> None:
        super().__init__()
        self.scale = [float(step) for step in stride]
        self.mode = "bilinear" if len(stride) == 2 else "trilinear"

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(x.movedim(-1, 1), scale_factor=self.scale, mode=self.mode).movedim(1, -1)


class BilinearExpand(nn.Module):
    """The paper's first alternative to `PatchExpand`."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int], norm: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.interpolate = Interpolate(stride)
        self.norm = nn.LayerNorm(out_channels) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.interpolate(self.linear(x)))


class TransposedExpand(nn.Module):
    """The paper's second alternative to `PatchExpand`."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.conv = Conv["convtrans", len(stride)](in_channels, out_channels, stride, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.movedim(-1, 1)).movedim(1, -1)


UPSAMPLERS = {"expand": PatchExpand, "bilinear": BilinearExpand, "transposed": TransposedExpand}
