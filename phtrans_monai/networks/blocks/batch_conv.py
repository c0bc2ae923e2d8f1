"""Batch-normalised convolutions in 2D, from maps to maps."""

from torch import Tensor, nn


def conv_norm(in_channels: int, out_channels: int, kernel: int, stride: int = 1, bias: bool = False) -> nn.Sequential:
    """Build a convolution and a batch norm, which give the grid ceil(grid / stride)."""
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=bias)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def conv_norm_relu(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Build `conv_norm` with a ReLU after it."""
    return conv_norm(in_channels, out_channels, kernel, stride).append(nn.ReLU(inplace=True))


def double_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    """The two 3 × 3 convolutions of a U-Net's stage."""
    return nn.Sequential(conv_norm_relu(in_channels, out_channels, 3), conv_norm_relu(out_channels, out_channels, 3))


class Residual(nn.Module):
    """ReLU of the sum of a branch and a shortcut."""

    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()
