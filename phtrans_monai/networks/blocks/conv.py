"""The convolutional parts of PHTrans, from maps to maps."""

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Dropout
from torch import Tensor, nn

from .cpu import convolve, instance_norm, is_eager_cpu
from .grids import pad_to_multiple


class InstanceNorm(nn.Module):
    """Instance normalisation that also takes a single voxel. It may overwrite its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and is_eager_cpu(x):
            return instance_norm(x, self.weight, self.bias, 1e-5)
        return torch.instance_norm(x, self.weight, self.bias, None, None, True, 0.0, 1e-5, True)


class ConvUnit(nn.Module):
    """Convolution, channel dropout, instance norm and GELU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: list[int], dropout: float) -> None:
        super().__init__()
        self.conv = Conv["conv", len(kernel)](in_channels, out_channels, kernel, padding=[k // 2 for k in kernel])
        self.dropout = Dropout["dropout", len(kernel)](float(dropout))
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and is_eager_cpu(x):
            x = self.norm(self.dropout(convolve(self.conv, x)))
            return F.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)
        return F.gelu(self.norm(self.dropout(self.conv(x))))


class ConvDown(nn.Module):
    """To the grid ceil(grid / stride)."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.stride = stride
        self.conv = Conv["conv", len(stride)](in_channels, out_channels, stride, stride, bias=False)
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(pad_to_multiple(x, self.stride, 2)))


class ConvUp(nn.Module):
    """To the grid grid * stride."""

    def __init__(self, in_channels: int, out_channels: int, stride: list[int]) -> None:
        super().__init__()
        self.conv = Conv["convtrans", len(stride)](in_channels, out_channels, stride, stride, bias=False)
        self.norm = InstanceNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


def initialise_conv(module: nn.Module) -> None:
    """PHTrans's initial values, for `Module.apply`."""
    if isinstance(module, nn.modules.conv._ConvNd):
        nn.init.kaiming_normal_(module.weight, a=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
