"""PHTrans (Liu et al., MICCAI 2022): a U-Net whose coarse stages run convolutions and Swin blocks in parallel."""

import math
from collections.abc import Sequence

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn

from ..base.errors import UserError
from .blocks.classifiers import Classifiers
from .blocks.conv import ConvDown, ConvUnit, ConvUp, SpaceToDepth, initialise_conv
from .blocks.grids import AxisSizes, crop, per_axis, stage_grids
from .blocks.swin import swin_blocks
from .blocks.transformer import drop_path_rates, initialise_linear


class Stage(nn.Module):
    """Conv units plus, if given, Swin blocks. The former read a skip concatenated, the latter read it added.

    In a `residual` stage both read it added, and without Swin blocks that sum itself joins the result.
    """

    def __init__(self, convs: Sequence[ConvUnit], swin: nn.Module | None, residual: bool) -> None:
        super().__init__()
        self.convs, self.swin, self.residual = nn.Sequential(*convs), swin, residual

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if self.residual:
            x = x if skip is None else x + skip
            return self.convs(x) + self._attended(x)
        result = self.convs(x if skip is None else torch.cat([x, skip], 1))
        if self.swin is not None:
            result = result + self._attended(x if skip is None else x + skip)
        return result

    def _attended(self, x: Tensor) -> Tensor:
        if self.swin is not None:
            x = self.swin(x.movedim(1, -1).contiguous()).movedim(-1, 1)
        return x


class PHTrans(nn.Module):
    """(batch, in_channels, *size) → logits (batch, out_channels, *size), for any size.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The channels of the image.
        out_channels: The number of classes, or of regions.
        img_size: The usual size of the input, for which attention masks are computed ahead.
        channels: The width of each stage, finest first.
        strides: The step from each stage to the next.
        kernels: The kernel of each stage's convolutions; odd sizes.
        heads: Attention heads of the last `len(heads)` stages. The earlier stages are purely convolutional.
        window: The attention window, in voxels of a stage.
        mlp_ratio: The width inside a block's perceptron, as a multiple of the stage's.
        dropout: The rate of channel dropout in the conv units.
        drop_path: The rate of stochastic depth in the deepest block.
        deep_supervision: The number of coarser outputs. With any, training returns a list of logits, finest first.
        input_projection: Start with a pointwise convolution, as the authors' checkpoints of April 2022 do.
        swin: False leaves out the Swin blocks: the paper's ablation, a plain U-Net.
        space_to_depth: The block of voxels that is folded into channels on the way in, and unfolded in the logits.
            With [1, 2, 2], every stage runs on a quarter of the voxels, and the borders stay fine.
        residual: Add the skips instead of concatenating them, and let the stages without Swin blocks add their input.
            A short training then learns faster.
        decoder_convs: The number of conv units in each stage of the decoder.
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
        heads: Sequence[int],
        window: AxisSizes,
        *,
        mlp_ratio: float = 4,
        dropout: float = 0.1,
        drop_path: float = 0.2,
        deep_supervision: int = 0,
        input_projection: bool = False,
        swin: bool = True,
        space_to_depth: AxisSizes = 1,
        residual: bool = False,
        decoder_convs: int = 2,
    ) -> None:
        super().__init__()
        stages = len(channels)
        if len(kernels) != stages or len(strides) != stages - 1 or len(heads) >= stages:
            raise UserError(
                f"PHTrans with {stages} widths needs {stages} kernels, {stages - 1} strides and at most {stages - 1} "
                f"head counts, not {len(kernels)}, {len(strides)} and {len(heads)}."
            )
        block, *steps = (per_axis(stride, spatial_dims) for stride in (space_to_depth, *strides))
        grids = stage_grids(per_axis(img_size, spatial_dims), [block, *steps])[1:]
        windows = per_axis(window, spatial_dims)
        shift = [size // 2 for size in windows]
        rates = drop_path_rates(drop_path, [2] * len(heads))

        def stage(i: int, width: int, convs: int, residual: bool) -> Stage:
            blocks, hybrid = None, i - (stages - len(heads))
            if swin and hybrid >= 0:
                blocks = swin_blocks(channels[i], heads[hybrid], grids[i], windows, shift, mlp_ratio, rates[hybrid])
            kernel, inputs = per_axis(kernels[i], spatial_dims), [width, *[channels[i]] * (convs - 1)]
            return Stage([ConvUnit(each, channels[i], kernel, dropout) for each in inputs], blocks, residual)

        folded = in_channels * math.prod(block)
        entry = Conv["conv", spatial_dims](folded, channels[0], 1) if input_projection else nn.Identity()
        widths = [channels[0] if input_projection else folded, *channels[1:]]
        finer, joined = range(stages - 1), 1 if residual else 2
        self.deep_supervision = deep_supervision
        self.fold = SpaceToDepth(block)
        self.downs = nn.ModuleList([entry, *(ConvDown(channels[i], channels[i + 1], steps[i]) for i in finer)])
        self.encoder = nn.ModuleList(stage(i, width, 2, residual and i > 0) for i, width in enumerate(widths))
        self.ups = nn.ModuleList(ConvUp(channels[i + 1], channels[i], steps[i]) for i in reversed(finer))
        self.decoder = nn.ModuleList(stage(i, joined * channels[i], decoder_convs, residual) for i in reversed(finer))
        self.classifiers = Classifiers(spatial_dims, channels, out_channels, deep_supervision, block=block)
        self.apply(initialise_conv).apply(initialise_linear)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        x = self.fold(x)
        skips: list[Tensor] = []
        for down, encode in zip(self.downs, self.encoder):  # noqa: B905 (TorchScript has no `strict`)
            x = encode(down(x))
            skips.append(x)
        maps = [skips.pop()]
        for up, decode in zip(self.ups, self.decoder):  # noqa: B905
            skip = skips.pop()
            maps.insert(0, decode(crop(up(maps[0]), list(skip.shape[2:]), 2), skip))
        return self.classifiers(maps, size)
