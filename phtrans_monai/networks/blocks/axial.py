"""Position-sensitive attention along one axis (Wang et al., Axial-DeepLab, ECCV 2020)."""

import torch
import torch.nn.functional as F
from einops.layers.torch import Rearrange, Reduce
from torch import Tensor, nn

from ...base.errors import UserError
from .attention import position_index
from .batch_conv import conv_norm


class AxialAttention(nn.Module):
    """Attention within a 2D map, in which each column (`axis` 0) or row (`axis` 1) is a sequence of its own.

    The position table, (1, query + key + value channels of a head, 2 * length - 1), is interpolated for other lengths.
    """

    def __init__(self, channels: int, heads: int, axis: int, length: int) -> None:
        super().__init__()
        if heads < 1 or channels % (2 * heads):
            raise UserError(f"Axial attention with {heads} heads needs a multiple of {2 * heads}, not {channels}.")
        size = channels // heads
        self.heads, self.axis, self.sizes = heads, axis, [size // 2, size // 2, size]
        self.qkv = conv_norm(channels, 2 * channels, 1)
        self.position_table = nn.Parameter(size**-0.5 * torch.randn(1, 2 * size, 2 * length - 1))
        self.score_norm = nn.BatchNorm2d(3 * heads)
        self.value_norm = nn.BatchNorm1d(2 * channels)
        lines = "column row" if axis == 0 else "row column"
        self.to_lines = Rearrange(f"batch (head size) row column -> batch {lines} head size", head=heads)
        self.from_lines = Rearrange(f"batch {lines} channel -> batch row column channel")
        self.add_scores = Reduce("line (term head) query key -> line head query key", "sum", term=3)
        self.add_values = Reduce("pixel (term channel) -> pixel channel", "sum", term=2)
        nn.init.normal_(self.qkv.get_parameter("0.weight"), std=channels**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        lines = self.to_lines(self.qkv(x))
        query, key, value = lines.flatten(0, 1).split(self.sizes, -1)
        for_query, for_key, for_value = self.positions(lines.shape[2]).split(self.sizes)
        scores = [
            torch.einsum("nihc,njhc->nhij", query, key),
            torch.einsum("nihc,cij->nhij", query, for_query),
            torch.einsum("njhc,cji->nhij", key, for_key),
        ]
        weights = self.add_scores(self.score_norm(torch.cat(scores, 1))).softmax(-1)
        values = [torch.einsum("nhij,njhc->nihc", weights, value), torch.einsum("nhij,cij->nihc", weights, for_value)]
        mixed = self.add_values(self.value_norm(torch.cat(values, 2).flatten(2).flatten(0, 1)))
        return self.from_lines(mixed.unflatten(0, lines.shape[:3])).contiguous().movedim(-1, 1)

    def positions(self, length: int) -> Tensor:
        """(channels, length, length): at i, j the table's entry for the offset i - j."""
        table: Tensor = self.position_table
        if table.shape[-1] != 2 * length - 1:
            table = F.interpolate(table, size=[2 * length - 1], mode="linear")
        return table[0][:, position_index([length], table.device)]
