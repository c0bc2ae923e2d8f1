"""The baseline of all five papers: nnU-Net's plain U-Net, which MONAI has as `DynUNet`."""

import math
from collections.abc import Sequence

from monai.networks.nets import DynUNet
from torch import Tensor, nn

from .blocks.classifiers import Classifiers
from .blocks.grids import Size, crop, pad_to_multiple, per_axis


class UNet(nn.Module):
    """(batch, in_channels, *size) → logits (batch, out_channels, *size), for any size.

    Args:
        img_size: The usual size of the input. No layer depends on it.
        channels: The width of each stage, finest first.
        strides: The step from each stage to the next.
        kernels: The kernel of each stage's convolutions.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        img_size: Size,
        channels: Sequence[int],
        strides: Sequence[Size],
        kernels: Sequence[Size],
    ) -> None:
        super().__init__()
        steps = [per_axis(stride, spatial_dims) for stride in (1, *strides)]
        self.stride = [math.prod(axis) for axis in zip(*steps, strict=True)]
        whole = DynUNet(spatial_dims, in_channels, out_channels, list(kernels), steps, steps[1:], channels)
        # Its stages alone: the whole lists each weight twice.
        self.encoder = nn.ModuleList([whole.input_block, *whole.downsamples, whole.bottleneck])
        self.decoder = whole.upsamples
        self.classifiers = Classifiers(spatial_dims, channels, out_channels, deep_supervision=0, bias=True)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        # Its instance norms need two voxels on the coarsest grid.
        x = pad_to_multiple(x, [2 * step if size[axis] <= step else step for axis, step in enumerate(self.stride)], 2)
        skips: list[Tensor] = []
        for encode in self.encoder:
            x = encode(x)
            skips.append(x)
        skips.pop()
        for decode in self.decoder:
            x = decode(x, skips.pop())
        return self.classifiers([crop(x, size, 2)])
