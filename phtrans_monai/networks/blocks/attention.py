"""Self-attention inside shifted windows (Liu et al., Swin Transformer, ICCV 2021)."""

import math

import torch
import torch.nn.functional as F
from einops.layers.torch import Rearrange
from torch import Tensor, nn

from ...base.errors import UserError
from .grids import crop, from_cells, pad_to_multiple, to_cells


def check_heads(channels: int, heads: int) -> None:
    """Raise a UserError unless the heads can share the channels equally."""
    if heads < 1 or channels % heads:
        raise UserError(f"{heads} heads cannot share {channels} channels equally. Choose a divisor of {channels}.")


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None = None) -> Tensor:
    """Attention on (batch, heads, tokens, head size), with `bias` (1, heads, tokens, tokens) added to the scores."""
    size = query.shape[-1]
    # The fused CPU kernel trains no bias, and is slower than this backwards and in bfloat16.
    if query.is_cpu and (query.requires_grad or query.dtype == torch.bfloat16):
        scores = (query * scale) @ key.transpose(-2, -1)
        return (scores if bias is None else scores + bias).softmax(-1) @ value
    if query.is_cuda and size % 8 != 0:  # The fused kernels refuse other head sizes.
        query, key, value = [F.pad(part, [0, -size % 8]) for part in [query, key, value]]
    return F.scaled_dot_product_attention(query, key, value, bias, scale=scale)[..., :size]


def position_index(window: list[int], device: torch.device | None = None) -> Tensor:
    """(tokens, tokens): where each offset, query minus key, lies in a flattened box of size 2 * window - 1."""
    offsets = torch.zeros(1, dtype=torch.long, device=device)
    for size in window:
        offsets = (offsets[:, None] * (2 * size - 1) + torch.arange(size, device=device)).flatten()
    return offsets[:, None] - offsets + offsets[-1]


def window_mask(grid: list[int], window: list[int], shift: list[int], device: torch.device) -> Tensor:
    """(windows, tokens, tokens): scores that part wrapped tokens from the others, and padding from both.

    When there is nothing to part, one window stands for all.
    """
    if sum([shift[axis] + size % window[axis] for axis, size in enumerate(grid)]) == 0:
        grid = window
    regions = torch.ones([1, 1], device=device)
    for axis, size in enumerate(grid):
        wrapped = torch.arange(size, device=device) < shift[axis]
        regions = 2 * regions.unsqueeze(-2) + wrapped[:, None]
    regions = to_windows(regions, window, shift).flatten(0, -3)
    return (regions != regions.transpose(1, 2)) * -1e4  # The usual -100 leaves slow subnormals after the softmax.


def to_windows(x: Tensor, window: list[int], shift: list[int]) -> Tensor:
    """Pad, shift and cut: (batch, *grid, channels) → (batch, *windows, tokens, channels)."""
    return to_cells(roll(pad_to_multiple(x, window, 1), [-step for step in shift]), window)


def roll(x: Tensor, shift: list[int]) -> Tensor:
    """Roll tokens along each axis of their grid."""
    for axis, step in enumerate(shift):
        if step != 0:
            x = x.roll(step, 1 + axis)
    return x


class WindowAttention(nn.Module):
    """Attention inside shifted windows, from tokens to tokens on any grid. The mask for `grid` is computed ahead.

    The position table has the shape (1, heads, *(2 * window - 1)), so that a checkpoint tells its window.
    """

    index: Tensor
    mask: Tensor

    def __init__(self, channels: int, heads: int, grid: list[int], window: list[int], shift: list[int]) -> None:
        super().__init__()
        check_heads(channels, heads)
        self.heads, self.grid, self.window, self.shift = heads, grid, window, shift
        self.tokens = math.prod(window)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)
        self.split_heads = Rearrange("window token (part head size) -> part window head token size", part=3, head=heads)
        self.join_heads = Rearrange("window head token size -> window token (head size)")
        self.position_table = nn.Parameter(0.02 * torch.randn(1, heads, *(2 * size - 1 for size in window)))
        self.register_buffer("index", position_index(window).flatten(), persistent=False)
        self.register_buffer("mask", window_mask(grid, window, shift, self.index.device), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        grid = list(x.shape[1:-1])
        mask = self.mask if grid == self.grid else window_mask(grid, self.window, self.shift, x.device).to(self.mask)
        positions = self.position_table.reshape(self.heads, -1).index_select(1, self.index)
        # The fused kernels take four axes, so windows with masks of their own count as further heads.
        bias = (positions.view(-1, self.tokens, self.tokens) + mask[:, None]).flatten(0, 1)[None]

        windows = to_windows(x, self.window, self.shift)
        size = x.shape[-1] // self.heads
        qkv = self.split_heads(self.qkv(windows).flatten(0, -3))
        query, key, value = [part.reshape(-1, bias.shape[1], self.tokens, size) for part in qkv.unbind()]
        mixed = attend(query, key, value, size**-0.5, bias).reshape(-1, self.heads, self.tokens, size)
        windows = self.proj(self.join_heads(mixed).reshape(windows.shape))
        return crop(roll(from_cells(windows, self.window), self.shift), grid, 1)
