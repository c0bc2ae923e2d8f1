"""The shifted-window transformer blocks of PHTrans and Swin-UNet."""

from collections.abc import Sequence

from torch import nn

from .attention import WindowAttention
from .transformer import TransformerBlock


def swin_blocks(
    channels: int,
    heads: int,
    grid: list[int],
    window: list[int],
    shift: list[int],
    mlp_ratio: float,
    drop_paths: Sequence[float],
) -> nn.Sequential:
    """Build one block for each drop-path rate. Every second one shifts its windows."""
    blocks = nn.Sequential()
    for i, rate in enumerate(drop_paths):
        attention = WindowAttention(channels, heads, grid, window, [step * (i % 2) for step in shift])
        blocks.append(TransformerBlock(channels, attention, mlp_ratio, rate))
    return blocks
