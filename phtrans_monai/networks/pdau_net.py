"""The network of PDAU-net++ (Liu, Liu and Wang): U-net++ with deformable convolutions and channel attention."""

from collections.abc import Sequence

import torch
from monai.networks.blocks import ChannelSELayer
from torch import Tensor, nn

from ..base.errors import UserError
from .blocks.batch_conv import double_conv
from .blocks.classifiers import Classifiers
from .blocks.deformable import DeformableConv
from .blocks.grids import AxisSizes, crop, pad_to_multiple, planar_size


class PDAUNet(nn.Module):
    """(batch, in_channels, height, width) → logits (batch, out_channels, height, width), for any size.

    The paper's polar transform is a step of preprocessing, and no part of the network.

    Args:
        spatial_dims: Must be 2.
        in_channels: The channels of the image.
        out_channels: The number of classes, or of regions.
        img_size: The usual size of the input. No layer depends on it.
        channels: The width of the nodes on each level, finest first.
        deformable: Deform the second convolution of the last three encoder nodes: the paper's "D".
        attention: Squeeze and excite after every encoder node: the paper's "A".
        deep_supervision: Classify every decoder node of the finest level. With more than one, training returns a
            list of logits of full size, the last node's first.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        img_size: AxisSizes,
        channels: Sequence[int],
        *,
        deformable: bool = True,
        attention: bool = True,
        deep_supervision: bool = True,
    ) -> None:
        super().__init__()
        planar_size(img_size, spatial_dims, "PDAU-net++")
        depth = len(channels) - 1
        if depth < 1:
            raise UserError(f"PDAU-net++ needs at least 2 widths, not {list(channels)}.")

        def encoder_node(i: int) -> nn.Sequential:
            width = channels[i]
            node = double_conv(channels[i - 1] if i else in_channels, width)
            if deformable and i > depth - 3:
                node.set_submodule("1.0", DeformableConv(width, width))
            return node.append(ChannelSELayer(2, width, r=min(8, width))) if attention else node

        nodes = [(i, j) for j in range(1, depth + 1) for i in range(depth + 1 - j)]  # Level i, column j.
        self.levels = [i for i, _ in nodes]
        self.stride = [2**depth] * 2
        self.encoder = nn.ModuleList(encoder_node(i) for i in range(depth + 1))
        self.down = nn.MaxPool2d(2)
        self.up = nn.Upsample(scale_factor=2, mode="bilinear")
        self.decoder = nn.ModuleList(double_conv(j * channels[i] + channels[i + 1], channels[i]) for i, j in nodes)
        further_heads = depth - 1 if deep_supervision else 0
        self.classifiers = Classifiers(2, [channels[0]] * depth, out_channels, further_heads, bias=True)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        size = list(x.shape[2:])
        x = pad_to_multiple(x, self.stride, 2)
        rows: list[list[Tensor]] = []  # The nodes so far, level by level.
        for level, encode in enumerate(self.encoder):
            x = encode(self.down(x) if level > 0 else x)
            rows.append([x])
        for node, decode in enumerate(self.decoder):
            row, below = rows[self.levels[node]], rows[self.levels[node] + 1]
            row.append(decode(torch.cat(row + [self.up(below[-1])], 1)))  # noqa: RUF005 (TorchScript cannot unpack)
        return self.classifiers([crop(result, size, 2) for result in rows[0][::-1]])
