"""The last layer of a network, with deep supervision."""

import math
from collections.abc import Sequence

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn

from ...base.errors import UserError
from .cpu import convolve_cells
from .grids import crop, from_cells


class Classifiers(nn.Module):
    """Turn maps, finest first, into logits: 1 + `deep_supervision` of them in training, and otherwise the finest.

    With `block`, each voxel of the finest map gives the logits of such a block of voxels, which undoes `SpaceToDepth`.
    """

    def __init__(
        self,
        spatial_dims: int,
        channels: Sequence[int],
        classes: int,
        deep_supervision: int,
        *,
        kernel: int = 1,
        bias: bool = False,
        block: Sequence[int] = (),
    ) -> None:
        super().__init__()
        if not 0 <= deep_supervision < len(channels):
            raise UserError(f"deep_supervision is {deep_supervision}; this network allows 0 to {len(channels) - 1}.")
        self.block, self.block_voxels = list(block) or [1] * spatial_dims, math.prod(block)
        outputs = [classes * self.block_voxels, *[classes] * deep_supervision]
        self.levels = nn.ModuleList(
            Conv["conv", spatial_dims](width, count, kernel, padding=kernel // 2, bias=bias)
            for width, count in zip(channels, outputs, strict=False)
        )

    def forward(self, maps: list[Tensor], size: list[int] | None = None) -> Tensor | list[Tensor]:
        """The finest logits are cropped to `size`, if it is given."""
        logits: list[Tensor] = []
        for level, classifier in enumerate(self.levels):
            if level == 0 or self.training:
                x = maps[level]
                logits.append(classifier(x) if torch.jit.is_scripting() else convolve_cells(classifier, x))
        if self.block_voxels > 1:
            cells = logits[0].movedim(1, -1).unflatten(-1, [self.block_voxels, -1])
            logits[0] = from_cells(cells, self.block).movedim(-1, 1)
        if size is not None:
            logits[0] = crop(logits[0], size, 2)
        if len(logits) == 1:
            return logits[0]
        return logits
