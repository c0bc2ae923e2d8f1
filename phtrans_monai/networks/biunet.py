"""BiUNet: BiFormer as the encoder of a U-Net with a convolutional decoder that goes up by patch expanding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..base.errors import UserError, suggest
from .blocks.batch_conv import conv_norm, double_conv
from .blocks.biformer import BiFormerBlock, GlobalAttention, RoutedAttention
from .blocks.classifiers import Classifiers
from .blocks.grids import AxisSizes, crop, planar_size
from .blocks.patches import BilinearExpand, Interpolate, PatchExpand
from .blocks.transformer import drop_path_rates, initialise_linear

_UPSAMPLINGS = ("expand", "bilinear")


class BiUNet(nn.Module):
    """(batch, in_channels, height, width) → logits (batch, out_channels, height, width), for any size.

    Args:
        spatial_dims: Must be 2.
        in_channels: The channels of the image.
        out_channels: The number of classes, or of regions.
        img_size: The usual size of the input. No layer depends on it.
        channels: The width of each stage. The first has a quarter of the input's size; each further one halves it.
        depths: The number of blocks in each stage.
        heads: Attention heads of each stage.
        top_k: For the first `len(top_k)` stages, how many regions each region attends to. Later ones attend globally.
        regions: Regions along each side of a routed stage. Grids that it divides need no padding.
        mlp_ratio: The width inside a block's perceptron, as a multiple of the stage's.
        drop_path: The rate of stochastic depth in the deepest block.
        upsample: "expand", or the paper's ablation, "bilinear".
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        img_size: AxisSizes,
        channels: Sequence[int],
        depths: Sequence[int],
        heads: Sequence[int],
        top_k: Sequence[int],
        *,
        regions: int = 7,
        mlp_ratio: float = 3,
        drop_path: float = 0.0,
        upsample: str = "expand",
    ) -> None:
        super().__init__()
        planar_size(img_size, spatial_dims, "BiUNet")
        stages = len(channels)
        if len(depths) != stages or len(heads) != stages or len(top_k) > stages:
            raise UserError(
                f"BiUNet with {stages} widths needs {stages} depths, {stages} head counts and at most {stages} values "
                f"of top_k, not {len(depths)}, {len(heads)} and {len(top_k)}."
            )
        if upsample not in _UPSAMPLINGS:
            raise UserError(f"BiUNet has no upsampling called '{upsample}'. {suggest(upsample, _UPSAMPLINGS)}")
        rates = drop_path_rates(drop_path, depths)

        def down(before: int, after: int) -> nn.Sequential:
            return conv_norm(before, after, 3, stride=2, bias=True)

        def attention(i: int) -> nn.Module:
            if i < len(top_k):
                return RoutedAttention(channels[i], heads[i], regions, top_k[i])
            return GlobalAttention(channels[i], heads[i])

        def blocks(i: int) -> nn.Sequential:
            return nn.Sequential(*(BiFormerBlock(channels[i], attention(i), mlp_ratio, rate) for rate in rates[i]))

        def up(i: int) -> nn.Module:
            if upsample == "expand":
                return PatchExpand(channels[i + 1], channels[i], [2, 2])
            return BilinearExpand(channels[i + 1], channels[i], [2, 2], norm=False)

        width, finer = channels[0], range(stages - 1)
        stem = nn.Sequential(*down(in_channels, width // 2), nn.GELU(), *down(width // 2, width))
        self.downs = nn.ModuleList([stem, *(down(channels[i], channels[i + 1]) for i in finer)])
        self.encoder = nn.ModuleList(blocks(i) for i in range(stages))
        self.ups = nn.ModuleList(up(i) for i in reversed(finer))
        self.decoder = nn.ModuleList(double_conv(2 * channels[i], channels[i]) for i in reversed(finer))
        self.up = PatchExpand(width, width, [4, 4]) if upsample == "expand" else Interpolate([4, 4])
        self.classifiers = Classifiers(2, [width], out_channels, 0, bias=True)
        self.apply(initialise_linear)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        skips: list[Tensor] = []
        for down, encode in zip(self.downs, self.encoder):  # noqa: B905 (TorchScript has no `strict`)
            skips.append(encode(down(x).movedim(1, -1).contiguous()))
            x = skips[-1].movedim(-1, 1)
        tokens = skips.pop()
        for up, decode in zip(self.ups, self.decoder):  # noqa: B905
            skip = skips.pop()
            tokens = torch.cat([crop(up(tokens), list(skip.shape[1:-1]), 1), skip], -1)
            tokens = decode(tokens.movedim(-1, 1)).movedim(1, -1)
        return self.classifiers([crop(self.up(tokens), size, 1).movedim(-1, 1)])
