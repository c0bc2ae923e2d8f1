"""Dice with cross-entropy for classes and for regions, and deep supervision."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from monai.losses import DiceLoss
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


class RegionLoss(nn.Module):
    """Sigmoid Dice and binary cross-entropy, with one output for each of the overlapping `regions`.

    A region lists label values, and `values` gives the label value of each class.
    """

    members: Tensor

    def __init__(
        self,
        regions: Sequence[Sequence[int]],
        values: Sequence[int],
        batch: bool = False,
        squared_pred: bool = False,
        lambda_bce: float = 1.0,
    ) -> None:
        super().__init__()
        self.members = torch.tensor([[value in region for region in regions] for value in values]).float()
        self.dice, self.lambda_bce = DiceLoss(sigmoid=True, batch=batch, squared_pred=squared_pred), lambda_bce

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        self.members = self.members.to(logits.device)
        logits, masks = logits.float(), self.members[target[:, 0].long()].movedim(-1, 1)
        return self.dice(logits, masks) + self.lambda_bce * functional.binary_cross_entropy_with_logits(logits, masks)


class DeepSupervisionLoss(nn.Module):
    """`loss` on each output, finest first, against labels shrunk to it. Weights fall by `decay` and sum to one."""

    def __init__(self, loss: nn.Module, decay: float = 0.5) -> None:
        super().__init__()
        self.loss, self.decay = loss, decay

    def forward(self, outputs: Tensor | Sequence[Tensor], target: Tensor) -> Tensor:
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        weights = [self.decay**level for level in range(len(outputs))]
        terms = [
            self.loss(logits, functional.interpolate(target, logits.shape[2:], mode="nearest-exact")) * weight
            for logits, weight in zip(outputs, weights, strict=True)
        ]
        return torch.stack(terms).sum() / sum(weights)
