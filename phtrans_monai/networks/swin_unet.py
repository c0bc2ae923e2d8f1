"""Swin-UNet (Cao et al., ECCV Workshops 2022): a U-Net made of Swin blocks alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..base.errors import UserError, suggest
from .blocks.classifiers import Classifiers
from .blocks.grids import AxisSizes, crop, per_axis, stage_grids
from .blocks.patches import UPSAMPLERS, PatchEmbed, PatchMerge
from .blocks.swin import swin_blocks
from .blocks.transformer import drop_path_rates, initialise_linear


class DecoderStage(nn.Module):
    """Go up to the grid of the skip, fuse with it unless `fuse` is None, and run the blocks. Tokens to tokens."""

    def __init__(self, up: nn.Module, fuse: nn.Module | None, blocks: nn.Module) -> None:
        super().__init__()
        self.up, self.fuse, self.blocks = up, fuse, blocks

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = crop(self.up(x), list(skip.shape[1:-1]), 1)
        if self.fuse is not None:
            x = self.fuse(torch.cat([x, skip], -1))
        return self.blocks(x)


class SwinUNet(nn.Module):
    """(batch, in_channels or 1, *size) → logits (batch, out_channels, *size), for any size.

    Args:
        spatial_dims: 2 or 3.
        in_channels: The channels of the image.
        out_channels: The number of classes, or of regions.
        img_size: The usual size of the input. Along an axis where a stage's grid then fits into one window, the
            window shrinks to the grid and does not shift.
        patch_size: The voxels that make one token of the first stage.
        embed_dim: The width of the first stage; each further one doubles it.
        depths: The number of blocks in each stage, finest first. The decoder mirrors the encoder.
        heads: Attention heads of each stage.
        window: The attention window, in tokens.
        strides: The step from each stage to the next; by default 2.
        mlp_ratio: The width inside a block's perceptron, as a multiple of the stage's.
        drop_path: The rate of stochastic depth in the deepest block.
        skips: How many skip connections to keep, from the coarsest; by default all.
        upsample: "expand", or one of the paper's ablations, "bilinear" and "transposed".
        deep_supervision: The number of coarser outputs, on the grids of the stages. With any, training returns a
            list of logits, finest first.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        img_size: AxisSizes,
        patch_size: AxisSizes,
        embed_dim: int,
        depths: Sequence[int],
        heads: Sequence[int],
        window: AxisSizes,
        *,
        strides: Sequence[AxisSizes] | None = None,
        mlp_ratio: float = 4,
        drop_path: float = 0.2,
        skips: int | None = None,
        upsample: str = "expand",
        deep_supervision: int = 0,
    ) -> None:
        super().__init__()
        merges = len(depths) - 1
        strides = [2] * merges if strides is None else strides
        skips = merges if skips is None else skips
        if len(heads) != len(depths) or len(strides) != merges or not 0 <= skips <= merges:
            raise UserError(
                f"Swin-UNet with {len(depths)} depths needs {len(depths)} head counts, {merges} strides and 0 to "
                f"{merges} skips, not {len(heads)}, {len(strides)} and {skips}."
            )
        if upsample not in UPSAMPLERS:
            raise UserError(f"There is no upsampling called '{upsample}'. {suggest(upsample, UPSAMPLERS)}")
        patch, *steps = (per_axis(stride, spatial_dims) for stride in (patch_size, *strides))
        grids = stage_grids(per_axis(img_size, spatial_dims), [patch, *steps])[1:]
        widths = [embed_dim * 2**i for i in range(len(depths))]
        rates = drop_path_rates(drop_path, depths)

        def blocks(i: int) -> nn.Sequential:
            axes = list(zip(grids[i], per_axis(window, spatial_dims), strict=True))
            shrunk = [min(length, size) for length, size in axes]
            shift = [size // 2 if length > size else 0 for length, size in axes]
            return swin_blocks(widths[i], heads[i], grids[i], shrunk, shift, mlp_ratio, rates[i])

        def decoder_stage(i: int) -> DecoderStage:
            fuse = nn.Linear(2 * widths[i], widths[i]) if i >= merges - skips else None
            return DecoderStage(UPSAMPLERS[upsample](widths[i + 1], widths[i], steps[i]), fuse, blocks(i))

        self.deep_supervision = deep_supervision
        self.downs = nn.ModuleList([PatchEmbed(in_channels, embed_dim, patch)])
        self.downs.extend(PatchMerge(widths[i], widths[i + 1], steps[i]) for i in range(merges))
        self.encoder = nn.ModuleList(blocks(i) for i in range(len(depths)))
        self.encoder_norm = nn.LayerNorm(widths[-1])
        self.decoder = nn.ModuleList(decoder_stage(i) for i in reversed(range(merges)))
        self.decoder_norm = nn.LayerNorm(embed_dim)
        self.up = UPSAMPLERS[upsample](embed_dim, embed_dim, patch)
        self.classifiers = Classifiers(spatial_dims, [embed_dim, *widths], out_channels, deep_supervision)
        self.apply(initialise_linear)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        skips: list[Tensor] = []
        for down, encode in zip(self.downs, self.encoder):  # noqa: B905 (TorchScript has no `strict`)
            skips.append(down(x))  # Unlike in other U-Nets, a skip is the stage's input.
            x = encode(skips[-1])
        skips.pop()
        levels = [self.encoder_norm(x)]
        for decode in self.decoder:
            levels.insert(0, decode(levels[0], skips.pop()))
        levels.insert(0, crop(self.up(self.decoder_norm(levels[0])), size, 1))
        return self.classifiers([tokens.movedim(-1, 1) for tokens in levels])
