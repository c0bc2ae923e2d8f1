"""Axial-TransUNet (2024): a residual U-Net with axial attention where TransUNet has its transformer."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..base.errors import UserError
from .blocks.axial import AxialAttention
from .blocks.batch_conv import Residual, conv_norm, conv_norm_relu, double_conv
from .blocks.classifiers import Classifiers
from .blocks.grids import AxisSizes, crop, pad_to_multiple, planar_size, stage_grids


def bottleneck(in_channels: int, channels: int, stride: int) -> Residual:
    """ResNet's unit of three layers, which works at a quarter of the width."""
    inner = max(channels // 4, 1)
    branch = nn.Sequential(
        conv_norm_relu(in_channels, inner, 1), conv_norm_relu(inner, inner, 3, stride), conv_norm(inner, channels, 1)
    )
    if stride == 1:
        return Residual(branch, nn.Identity())
    # The pooling only picks pixels. Trained channels-last on few channels, a strided 1 × 1 convolution crashes the CPU
    # build of PyTorch 2.13.
    return Residual(branch, nn.Sequential(nn.AvgPool2d(1, stride), *conv_norm(in_channels, channels, 1)))


def residual_stage(in_channels: int, channels: int, depth: int) -> nn.Sequential:
    """`depth` units, of which the first halves the grid."""
    rest = (bottleneck(channels, channels, 1) for _ in range(depth - 1))
    return nn.Sequential(bottleneck(in_channels, channels, 2), *rest)


def axial_block(channels: int, inner: int, heads: int, grid: list[int]) -> Residual:
    """Attention along the height, then along the width, on `inner` channels."""
    layers = (AxialAttention(inner, heads, axis, length) for axis, length in enumerate(grid))
    branch = nn.Sequential(conv_norm_relu(channels, inner, 1), *layers, nn.ReLU(), conv_norm(inner, channels, 1))
    return Residual(branch, nn.Identity())


class AxialTransUNet(nn.Module):
    """(batch, in_channels, height, width) → logits (batch, out_channels, height, width), for any size.

    Args:
        spatial_dims: Must be 2.
        in_channels: The channels of the image.
        out_channels: The number of classes, or of regions.
        img_size: The usual size of the input. The position tables fit it, and are interpolated for other sizes.
        channels: The width of the entry convolution, then of each stage. Every stage halves the size.
        depths: The number of residual units in each stage.
        decoder_channels: The width after each doubling of the size, coarsest first. The last step has no skip.
        axial_channels: The width inside the axial blocks and of the bridge to the decoder; a multiple of 2 * heads.
        heads: Attention heads of each axial layer.
        axial_blocks: The number of axial blocks after the last stage.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        img_size: AxisSizes,
        channels: Sequence[int],
        depths: Sequence[int],
        decoder_channels: Sequence[int],
        axial_channels: int,
        *,
        heads: int = 8,
        axial_blocks: int = 1,
    ) -> None:
        super().__init__()
        size, stages = planar_size(img_size, spatial_dims, "Axial-TransUNet"), len(depths)
        if min(depths, default=0) < 1 or len(channels) != stages + 1 or len(decoder_channels) != stages:
            raise UserError(
                f"Axial-TransUNet needs depths of at least 1 and, for {list(depths)}, {stages + 1} widths and {stages} "
                f"decoder widths, not {len(channels)} and {len(decoder_channels)}."
            )
        self.stride = [2**stages] * 2
        grid, width = stage_grids(size, [self.stride])[-1], channels[-1]
        steps = zip(pairwise([axial_channels, *decoder_channels]), [*reversed(channels[1:-1]), 0], strict=True)

        self.entry = conv_norm_relu(in_channels, channels[0], 3)
        self.encoder = nn.ModuleList(residual_stage(channels[i], channels[i + 1], depths[i]) for i in range(stages))
        self.axial = nn.Sequential(*(axial_block(width, axial_channels, heads, grid) for _ in range(axial_blocks)))
        self.bridge = conv_norm_relu(width, axial_channels, 3)
        self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.decoder = nn.ModuleList(double_conv(before + skip, after) for (before, after), skip in steps)
        self.classifiers = Classifiers(2, decoder_channels[-1:], out_channels, 0, kernel=3, bias=True)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        x = self.entry(pad_to_multiple(x, self.stride, 2))
        skips: list[Tensor] = []
        for encode in self.encoder:
            x = encode(x)
            skips.append(x)
        x = self.bridge(self.axial(skips.pop()))
        for decode in self.decoder:
            x = self.up(x)
            x = decode(torch.cat([x, skips.pop()], 1) if len(skips) > 0 else x)
        return self.classifiers([crop(x, size, 2)])
