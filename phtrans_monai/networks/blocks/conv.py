"""The convolutional parts of PHTrans and the U-Net, from maps to maps."""

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Dropout
from torch import Tensor, nn

from .cpu import convolve, convolve_cells, is_eager
from .grids import pad_to_multiple, to_cells
from .norm import InstanceNorm


class SpaceToDepth(nn.Module):
    """Fold each block of voxels into the channels of one voxel, which gives the grid ceil(grid / block)."""

    def __init__(self, block: list[int]) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        if max(self.block) == 1:
            return x
        cells = to_cells(pad_to_multiple(x.movedim(1, -1), self.block, 1), self.block)
        return cells.flatten(-2).contiguous().movedim(-1, 1)


class Convolution(nn.Module):
    """A convolution without bias, from a grid that the stride divides to grid / stride."""

    def __init__(self, in_channels: int, out_channels: int, kernel: list[int], stride: list[int]) -> None:
        super().__init__()
        padding = [max(0, size - step + 1) // 2 for size, step in zip(kernel, stride, strict=True)]
        self.conv = Conv["conv", len(kernel)](in_channels, out_channels, kernel, stride, padding, bias=False)

    def forward(self, x: Tensor, skip: Tensor | None = None, in_place: bool = False) -> Tensor:
        """Convolve `x` and `skip` side by side. With `in_place`, the result may take the memory of `x`."""
        if not torch.jit.is_scripting() and x.is_cpu and is_eager():
            return convolve(self.conv, x, skip, in_place)
        return self.conv(x if skip is None else torch.cat([x, skip], 1))


class ConvUnit(nn.Module):
    """Convolution, channel dropout, instance norm and GELU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: list[int], dropout: float) -> None:
        super().__init__()
        self.conv = Conv["conv", len(kernel)](in_channels, out_channels, kernel, padding=[k // 2 for k in kernel])
        self.dropout = Dropout["dropout", len(kernel)](float(dropout))
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and x.is_cpu and is_eager():
            x = self.norm(self.dropout(convolve(self.conv, x)))
            return F.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)
        return F.gelu(self.norm(self.dropout(self.conv(x))))


class ConvDown(nn.Module):
    """A strided convolution and an instance norm, which give the grid ceil(grid / stride)."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.stride = stride
        self.conv = Conv["conv", len(stride)](in_channels, out_channels, stride, stride, bias=False)
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = pad_to_multiple(x, self.stride, 2)
        return self.norm(self.conv(x) if torch.jit.is_scripting() else convolve_cells(self.conv, x))


class ConvUp(nn.Module):
    """A transposed convolution and an instance norm, which give the grid grid * stride."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.conv = Conv["convtrans", len(stride)](in_channels, out_channels, stride, stride, bias=False)
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x) if torch.jit.is_scripting() else convolve_cells(self.conv, x))


def initialise_conv(module: nn.Module) -> None:
    """Give a convolution He's initial values, as PHTrans does. This is meant for `Module.apply`."""
    if isinstance(module, nn.modules.conv._ConvNd):
        nn.init.kaiming_normal_(module.weight, a=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
