"""The transformer block around any attention, with its stochastic depth and initial values."""

from collections.abc import Sequence
from itertools import islice

import torch.nn.functional as F
from torch import Tensor, nn


class TransformerBlock(nn.Module):
    """Attention, then a perceptron, each as a residual branch. Tokens to tokens."""

    def __init__(
        self, channels: int, attention: nn.Module, mlp_ratio: float, drop_path: float, eps: float = 1e-5
    ) -> None:
        super().__init__()
        hidden = int(channels * mlp_ratio)
        self.norm1 = nn.LayerNorm(channels, eps)
        self.attention = attention
        self.norm2 = nn.LayerNorm(channels, eps)
        self.mlp = nn.Sequential(nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, channels))
        self.drop_path = float(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attention(self.norm1(x)))
        return x + self.drop(self.mlp(self.norm2(x)))

    def drop(self, branch: Tensor) -> Tensor:
        """Stochastic depth: in training, each sample may lose the whole branch."""
        if not self.training or self.drop_path == 0:
            return branch
        kept = F.dropout(branch.new_ones(branch.shape[0]), self.drop_path)
        return branch * kept.view([-1] + [1] * (branch.dim() - 1))


def drop_path_rates(highest: float, depths: Sequence[int]) -> list[list[float]]:
    """List for each stage its blocks' rates, which rise evenly from 0 through all stages."""
    rates = (highest * i / max(sum(depths) - 1, 1) for i in range(sum(depths)))
    return [list(islice(rates, depth)) for depth in depths]


def initialise_linear(module: nn.Module) -> None:
    """Give a linear layer Swin's initial values. This is meant for `Module.apply`."""
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
