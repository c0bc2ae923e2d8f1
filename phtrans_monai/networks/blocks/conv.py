"""The convolutional parts of PHTrans, from maps to maps."""

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Dropout
from torch import Tensor, nn

from .cpu import instance_norm, is_eager_cpu, winograd_conv3d, winograd_pays
from .grids import pad_to_multiple


def misses_onednn(x: Tensor) -> bool:
    """PyTorch's rule for giving a lone volume to its native convolution, which trains up to nine times slower."""
    return x.is_cpu and x.dim() == 5 and x.shape[0] == 1 and x.shape[1] * x.shape[2] * x.shape[3] <= 20480


def conv3d_in_halves(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The size-keeping convolution of one volume, computed as a batch of its two overlapping halves."""
    depth = x.shape[2]
    half, margin = (depth + 1) // 2, weight.shape[2] // 2
    x = F.pad(x.movedim(1, -1), [0, 0, 0, 0, 0, 0, margin, margin + depth % 2])
    halves = torch.cat([x[:, : half + 2 * margin], x[:, half:]]).movedim(-1, 1)
    halves = F.conv3d(halves, weight, bias, padding=[0, weight.shape[3] // 2, weight.shape[4] // 2])
    return halves.movedim(1, -1).flatten(0, 1)[:depth].unsqueeze(0).movedim(-1, 1)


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
        if not torch.jit.is_scripting() and is_eager_cpu(x) and winograd_pays(x, self.conv.weight):
            x = winograd_conv3d(x, self.conv.weight, self.conv.bias)
        elif self.training and misses_onednn(x):
            x = conv3d_in_halves(x, self.conv.weight, self.conv.bias)
        else:
            x = self.conv(x)
        x = self.norm(self.dropout(x))
        if not torch.jit.is_scripting() and is_eager_cpu(x) and not x.requires_grad:
            return torch.ops.aten.gelu_(x)
        return F.gelu(x)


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
