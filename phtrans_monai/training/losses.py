"""Dice with cross-entropy, and deep supervision."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

SMOOTH = 1e-5


@dataclass(eq=False)
class DiceCELoss(nn.Module):
    """MONAI's `DiceCELoss(softmax=True, to_onehot_y=True)`, from one softmax and without a one-hot tensor."""

    batch: bool = False
    include_background: bool = False
    squared_pred: bool = False
    lambda_dice: float = 1.0
    lambda_ce: float = 1.0

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """(batch, classes, *size) against class indices (batch, 1, *size)."""
        target = target.long()
        log_p = logits.float().contiguous().log_softmax(dim=1)
        log_hit, p = log_p.gather(1, target), log_p.exp()

        def by_class(values: Tensor) -> Tensor:
            # Row by row first: one running sum over a whole patch would lose digits, and queue up on a GPU.
            rows = values.new_zeros(*target.shape[:-1], logits.shape[1]).scatter_add(-1, target, values)
            return rows.flatten(1, -2).sum(dim=1)

        overlap = by_class(log_hit.exp())
        total = by_class(torch.ones_like(log_hit)) + (p.square() if self.squared_pred else p).flatten(2).sum(dim=2)
        if self.batch:
            overlap, total = overlap.sum(dim=0), total.sum(dim=0)
        dice = ((2 * overlap + SMOOTH) / (total + SMOOTH))[..., 0 if self.include_background else 1 :]
        return self.lambda_dice * (1 - dice.mean()) - self.lambda_ce * log_hit.mean()


class DeepSupervisionLoss(nn.Module):
    """`loss` on each output, finest first, against labels shrunk to it. The weights halve, and sum to one."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, outputs: Tensor | Sequence[Tensor], target: Tensor) -> Tensor:
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        terms = [
            self.loss(logits, functional.interpolate(target, logits.shape[2:], mode="nearest-exact")) / 2**level
            for level, logits in enumerate(outputs)
        ]
        return torch.stack(terms).sum() / (2 - 2 ** (1 - len(terms)))
