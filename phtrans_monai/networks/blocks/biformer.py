"""Bi-level routing attention and its block (Zhu et al., BiFormer, CVPR 2023). All go from tokens to tokens, in 2D."""

import torch
from einops.layers.torch import Rearrange
from torch import Tensor, nn

from ...base.errors import UserError
from .attention import attend, check_heads
from .grids import crop, from_cells, pad_to_multiple, to_cells
from .transformer import TransformerBlock


class MultiHeadAttention(nn.Module):
    """Attention on queries, keys and values of the shape (sequences, tokens, channels). It has no weights."""

    def __init__(self, heads: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.split_heads = Rearrange("sequence token (head size) -> sequence head token size", head=heads)
        self.join_heads = Rearrange("sequence head token size -> sequence token (head size)")

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = [self.split_heads(part) for part in [query, key, value]]
        return self.join_heads(attend(query, key, value, self.scale))


class DepthwiseConv(nn.Conv2d):
    """A convolution of each channel by itself."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__(channels, channels, kernel, padding=kernel // 2, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x.movedim(-1, 1), self.weight, self.bias).movedim(1, -1)


class RoutedAttention(nn.Module):
    """The grid is cut into `regions` × `regions` parts, and each attends to the `top_k` that suit it best.

    As in BiFormer for dense prediction, the zeros that fill up the regions are not masked.
    """

    def __init__(self, channels: int, heads: int, regions: int, top_k: int) -> None:
        super().__init__()
        check_heads(channels, heads)
        if regions < 1 or not 1 <= top_k <= regions**2:
            raise UserError(f"top_k is {top_k}, but {regions} regions a side allow 1 to {regions**2}.")
        self.heads, self.regions, self.top_k = heads, regions, top_k
        self.attend = MultiHeadAttention(
            heads, channels**-0.5
        )  # The authors scale by the whole width, not by a head's.
        self.qkv = nn.Linear(channels, 3 * channels)
        self.context = DepthwiseConv(channels, 5)
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        grid, channels = list(x.shape[1:-1]), x.shape[-1]
        qkv = self.qkv(pad_to_multiple(x, [self.regions, self.regions], 1))
        cell = [size // self.regions for size in qkv.shape[1:-1]]
        cells = to_cells(qkv, cell)
        query, pairs = cells.flatten(0, 2).split([channels, 2 * channels], -1)
        key, value = pairs.index_select(0, self.route(cells)).reshape(query.shape[0], -1, 2 * channels).chunk(2, -1)
        mixed = self.attend(query, key, value).unflatten(0, cells.shape[:3])
        return self.proj(crop(from_cells(mixed, cell) + self.context(qkv[..., -channels:]), grid, 1))

    def route(self, cells: Tensor) -> Tensor:
        """The regions that each region chooses, in one list, numbered through the whole batch."""
        query, key, _ = cells.detach().mean(-2).flatten(1, 2).chunk(3, -1)
        chosen = (query @ key.transpose(1, 2)).topk(self.top_k).indices
        first = torch.arange(chosen.shape[0], device=chosen.device) * chosen.shape[1]
        return (chosen + first[:, None, None]).flatten()


class GlobalAttention(nn.Module):
    """Every token attends to all. Unlike in routed attention, the local context comes from the input."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        check_heads(channels, heads)
        self.attend = MultiHeadAttention(heads, (channels // heads) ** -0.5)
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.context = DepthwiseConv(channels, 5)
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).flatten(1, 2).chunk(3, -1)
        return self.proj(self.attend(query, key, value).reshape(x.shape) + self.context(x))


class BiFormerBlock(nn.Module):
    """A transformer block that learns positions from a convolution."""

    def __init__(self, channels: int, attention: nn.Module, mlp_ratio: float, drop_path: float) -> None:
        super().__init__()
        self.position = DepthwiseConv(channels, 3)
        self.transformer = TransformerBlock(channels, attention, mlp_ratio, drop_path, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return self.transformer(x + self.position(x))
