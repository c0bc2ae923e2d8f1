"""nnU-Net's U-Net, plain or with a residual encoder (Isensee et al., Nature Methods 2021 and MICCAI 2024)."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch.nn.functional as F
from monai.networks.layers import Conv
from torch import Tensor, nn

from ..base.errors import UserError
from .blocks.classifiers import Classifiers
from .blocks.conv import Convolution, SpaceToDepth, initialise_conv
from .blocks.grids import AxisSizes, crop, pad_to_multiple, per_axis, to_cells
from .blocks.norm import InstanceNorm


class ConvBlock(nn.Module):
    """One or two convolutions, each followed by an instance norm and a leaky ReLU. Only the first has the stride.

    They have no bias, since the norm would cancel it. With `activate` off, the last leaky ReLU is left out.
    """

    def __init__(
        self, in_channels: int, channels: int, kernel: list[int], stride: list[int], convs: int, activate: bool = True
    ) -> None:
        super().__init__()
        self.activate = activate
        self.conv1 = Convolution(in_channels, channels, kernel, stride)
        self.conv2 = Convolution(channels, channels, kernel, [1] * len(kernel)) if convs == 2 else None
        self.norm1 = InstanceNorm(channels)
        self.norm2 = InstanceNorm(channels) if convs == 2 else None

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """With a `skip`, the block reads it beside `x`, and may overwrite `x`."""
        x = self.norm1(self.conv1(x, skip, in_place=skip is not None))
        if self.conv2 is not None and self.norm2 is not None:
            x = self.norm2(self.conv2(F.leaky_relu(x, inplace=True), in_place=True))
        return F.leaky_relu(x, inplace=True) if self.activate else x


class ResidualBlock(nn.Module):
    """The basic block of ResNet-D, whose shortcut averages over the stride and then projects to the new width."""

    def __init__(self, in_channels: int, channels: int, kernel: list[int], stride: list[int]) -> None:
        super().__init__()
        dims = len(kernel)
        self.convs = ConvBlock(in_channels, channels, kernel, stride, convs=2, activate=False)
        self.shortcut = nn.Sequential()
        if max(stride) > 1:
            self.shortcut.add_module("pool", AveragePool(stride))
        if in_channels != channels:
            self.shortcut.add_module("conv", Conv["conv", dims](in_channels, channels, 1, bias=False))
            self.shortcut.add_module("norm", InstanceNorm(channels))

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(self.convs(x).add_(self.shortcut(x)), inplace=True)


class AveragePool(nn.Module):
    """Average over each cell of `stride`. PyTorch's own layer for volumes has no half precision on a CPU."""

    def __init__(self, stride: list[int]) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        return to_cells(x.movedim(1, -1), self.stride).mean(-2).movedim(-1, 1)


class UpBlock(nn.Module):
    """A transposed convolution to the grid of the skip, then convolutions of the two side by side."""

    def __init__(
        self, in_channels: int, channels: int, kernel: list[int], stride: list[int], convs: int, bias: bool
    ) -> None:
        super().__init__()
        up = Conv["convtrans", len(stride)](in_channels, channels, stride, stride, bias=bias)
        self.transp_conv = nn.Sequential(OrderedDict(conv=up))
        self.conv_block = ConvBlock(2 * channels, channels, kernel, [1] * len(kernel), convs)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.conv_block(self.transp_conv(x), skip)


class UNet(nn.Module):
    """(batch, in_channels, *size) → logits (batch, out_channels, *size), for any size.

    Its plain form names its weights as the stages of MONAI's `DynUNet` do.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The channels of the image.
        out_channels: The number of classes, or of regions.
        img_size: The usual size of the input. No layer depends on it.
        channels: The width of each stage, finest first.
        strides: The step from each stage to the next.
        kernels: The kernel of each stage's convolutions; odd sizes.
        residual_blocks: The number of residual blocks in each stage of the encoder. None gives the plain encoder,
            with two convolutions in each stage.
        decoder_kernels: The kernel of each stage of the decoder, finest first. nnU-Net has `kernels[:-1]`, and the
            default is DynUNet's, `kernels[1:]`.
        decoder_convs: The number of convolutions in each stage of the decoder, 1 or 2.
        transposed_bias: Whether the transposed convolutions have a bias, as nnU-Net's do.
        deep_supervision: The number of coarser outputs. With any, training returns a list of logits, finest first.
        space_to_depth: The block of voxels that is folded into channels on the way in, and unfolded in the logits.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        img_size: AxisSizes,
        channels: Sequence[int],
        strides: Sequence[AxisSizes],
        kernels: Sequence[AxisSizes],
        *,
        residual_blocks: Sequence[int] | None = None,
        decoder_kernels: Sequence[AxisSizes] | None = None,
        decoder_convs: int = 2,
        transposed_bias: bool = False,
        deep_supervision: int = 0,
        space_to_depth: AxisSizes = 1,
    ) -> None:
        super().__init__()
        stages = len(channels)
        if len(kernels) != stages or len(strides) != stages - 1 or len(residual_blocks or channels) != stages:
            raise UserError(
                f"A U-Net with {stages} widths needs {stages} kernels, {stages - 1} strides and, if it is residual, "
                f"{stages} counts of blocks, not {len(kernels)}, {len(strides)} and {len(residual_blocks or [])}."
            )
        up_sizes = [per_axis(kernel, spatial_dims) for kernel in decoder_kernels or kernels[1:]]
        if decoder_convs not in (1, 2) or len(up_sizes) != stages - 1:
            raise UserError(
                f"This U-Net's decoder needs {stages - 1} kernels and 1 or 2 convolutions in each stage, not "
                f"{len(up_sizes)} and {decoder_convs}."
            )
        block, *steps = (per_axis(stride, spatial_dims) for stride in (space_to_depth, 1, *strides))
        sizes = [per_axis(kernel, spatial_dims) for kernel in kernels]
        folded = in_channels * math.prod(block)
        widths = [channels[0] if residual_blocks else folded, *channels]

        def encoder_stage(i: int) -> nn.Module:
            if not residual_blocks:
                return ConvBlock(widths[i], channels[i], sizes[i], steps[i], convs=2)
            rest = (ResidualBlock(channels[i], channels[i], sizes[i], steps[0]) for _ in range(residual_blocks[i] - 1))
            return nn.Sequential(ResidualBlock(widths[i], channels[i], sizes[i], steps[i]), *rest)

        self.stride = [math.prod(axis) for axis in zip(block, *steps, strict=True)]
        self.fold = SpaceToDepth(block)
        self.stem = ConvBlock(folded, channels[0], sizes[0], steps[0], convs=1) if residual_blocks else nn.Identity()
        self.encoder = nn.ModuleList(encoder_stage(i) for i in range(stages))
        self.decoder = nn.ModuleList(
            UpBlock(channels[i + 1], channels[i], up_sizes[i], steps[i + 1], decoder_convs, transposed_bias)
            for i in reversed(range(stages - 1))
        )
        self.classifiers = Classifiers(spatial_dims, channels, out_channels, deep_supervision, bias=True, block=block)
        self.apply(initialise_conv)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        # The instance norms need two voxels on the coarsest grid.
        x = pad_to_multiple(x, [2 * step if size[axis] <= step else step for axis, step in enumerate(self.stride)], 2)
        padded = list(x.shape[2:])
        x = self.stem(self.fold(x))
        skips: list[Tensor] = []
        for encode in self.encoder:
            x = encode(x)
            skips.append(x)
        maps = [skips.pop()]
        for decode in self.decoder:
            maps.insert(0, decode(maps[0], skips.pop()))
        return self.classifiers([_unpadded(each, size, padded) for each in maps], size)


def _unpadded(x: Tensor, size: list[int], padded: list[int]) -> Tensor:
    """Crop a map of any resolution to the part that covers the image of `size`, which was padded to `padded`."""
    return crop(x, [-(-length * x.shape[2 + axis] // padded[axis]) for axis, length in enumerate(size)], 2)
