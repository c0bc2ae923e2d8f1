"""Deformable convolution (Dai et al., ICCV 2017), without modulation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DeformableConv(nn.Conv2d):
    """A 3 × 3 convolution without bias whose taps move by offsets that it predicts. It starts as a plain one.

    Channels 2n and 2n + 1 of `offsets` move tap n, in row-major order, right and down. Outside the map are zeros.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=False)
        self.offsets = nn.Conv2d(in_channels, 18, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        right, down = self.offsets(x).contiguous().unflatten(1, [3, 3, 2]).unbind(3)
        columns = grid_coordinates(right, taps(width, x.device)[None, :, None, :], width)
        rows = grid_coordinates(down, taps(height, x.device)[:, None, :, None], height)
        grid = torch.stack([columns, rows], -1).view(batch, 9, -1, 2)
        # Sampling is fastest with channels first, and in this order the product needs no copy of the samples.
        samples = F.grid_sample(x.to(grid.dtype).contiguous(), grid, align_corners=False).flatten(1, 2)
        result = self.weight.flatten(1).expand(batch, -1, -1).bmm(samples.to(x.dtype))
        return result.unflatten(2, [height, width]).contiguous(memory_format=torch.channels_last)


def taps(length: int, device: torch.device) -> Tensor:
    """(3, length): where a plain kernel reads along an axis. In float32, as half precision cannot address pixels."""
    return torch.arange(-1, length + 1, dtype=torch.float32, device=device).unfold(0, length, 1)


def grid_coordinates(offsets: Tensor, pixels: Tensor, length: int) -> Tensor:
    """Express moved pixels in the terms of `grid_sample`, where the axis runs from -1 to 1."""
    return (offsets + (pixels + (0.5 - length / 2))) * (2 / length)
