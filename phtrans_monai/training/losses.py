"""Dice with cross-entropy for classes and for regions, and deep supervision.

Voxels of the class `IGNORED` count for nothing. With several processes, the mean of their losses is the loss of the
joint batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..base.ranks import world_size
from ..images.geometry import IGNORED
from .distributed import all_reduce_sum

SMOOTH = 1e-5
BITS = 1 / math.log(2)  # powers of two are faster than those of e
WIDEST_GAP = 90.0  # in bits, between two logits of a voxel; beyond it, the lesser class has no chance anyway
CHUNK = 2**22  # numbers in a temporary tensor; much larger ones are fetched from the system page by page


@dataclass(eq=False)
class DiceCELoss(nn.Module):
    """MONAI's `DiceCELoss(softmax=True, to_onehot_y=True)`, with one tensor of the logits' size instead of many.

    Args:
        batch: Whether Dice is taken over the whole batch as one, instead of for each sample.
        include_background: Whether the background has a Dice term too.
        squared_pred: Whether the probabilities are squared in Dice's denominator.
        lambda_dice: The weight of the Dice term.
        lambda_ce: The weight of the cross-entropy.
        present_only: Whether Dice counts only the classes that the labels hold. In a small batch, the terms of the
            others push those classes down everywhere, and a rare one may never recover.
    """

    batch: bool = False
    include_background: bool = False
    squared_pred: bool = False
    lambda_dice: float = 1.0
    lambda_ce: float = 1.0
    present_only: bool = False

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compare logits (batch, classes, *size) with class indices (batch, 1, *size)."""
        batch, classes, *_, rows, columns = logits.shape
        planes = logits.movedim(1, -1).reshape(-1, rows * columns, classes)
        target = target.contiguous().view(len(planes), -1, 1)
        known = target != IGNORED
        target, weight = (target * known).long(), known.float()

        def by_class(values: Tensor) -> Tensor:
            # Row by row first: one running sum over a whole patch would lose digits, and queue up on a GPU.
            index, values = target.view(batch, -1, columns), values.view(batch, -1, columns)
            return values.new_zeros(*values.shape[:2], classes).scatter_add_(2, index, values).sum(dim=1)

        with torch.autocast(logits.device.type, enabled=False):
            log_hit, predicted = _SoftmaxSums.apply(planes, target, weight)
            if self.squared_pred:
                predicted = weight.mT @ planes.float().softmax(dim=2).square()
        true = by_class(weight)
        total = true + predicted.view(batch, -1, classes).sum(dim=1)
        counted = slice(0 if self.include_background else 1, None)
        misses = 1 - _dice(by_class(log_hit.exp() * weight), total, self.batch)[..., counted]
        if self.present_only:
            present = (all_reduce_sum(true.sum(dim=0)) if self.batch else true)[..., counted] > 0
            misses = (misses * present).sum() / present.sum().clamp(min=1)
        return self.lambda_dice * misses.mean() - self.lambda_ce * _mean(log_hit * weight, true.sum())


class _SoftmaxSums(torch.autograd.Function):
    """Give each voxel's log-probability of `target`, and the weighted sum of each class's probabilities in each plane.

    Logits have the shape (planes, voxels, classes).
    They are taken relative to the target's, and classes are summed by matrix products, because torch is slow to
    reduce a short last axis. The gradient overwrites the one large tensor that the forward pass keeps.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        gaps = torch.add(logits.gather(2, target).float().mul_(-BITS), logits, alpha=BITS)
        odds = gaps.clamp_(-WIDEST_GAP, WIDEST_GAP).exp2_()
        hit = (odds.new_ones(len(odds), 1, odds.shape[2]) @ odds.mT).mT.reciprocal_()  # probabilities are odds × hit
        ctx.save_for_backward(odds, hit, target, weight)
        return hit.log(), (weight * hit).mT @ odds

    @staticmethod
    def backward(ctx: Any, of_log_hit: Tensor, of_sums: Tensor) -> tuple[Tensor, None, None]:
        odds, hit, target, weight = ctx.saved_tensors
        share = weight * hit
        common = (of_sums @ odds.mT).mT.mul_(share).add_(of_log_hit).mul_(hit).neg_()
        # The gradient is odds × (common + share × of_sums), and that bracket is a product of rank two.
        left, right = torch.cat([common.mT, share.mT], 1).mT, torch.cat([torch.ones_like(of_sums), of_sums], 1)
        step = max(1, CHUNK // odds[0].numel())
        for part, *factors in zip(odds.split(step), left.split(step), right.split(step), strict=True):
            part.mul_(torch.bmm(*factors))
        return odds.scatter_add_(2, target, of_log_hit), None, None


class RegionLoss(nn.Module):
    """Sigmoid Dice and binary cross-entropy, with one output for each of the overlapping `regions`.

    Args:
        regions: The label values that make up each output.
        values: The label value of each class.
        batch: Whether Dice is taken over the whole batch as one, instead of for each sample.
        squared_pred: Whether the probabilities are squared in Dice's denominator.
        lambda_bce: The weight of the cross-entropy.
    """

    members: Tensor

    def __init__(
        self,
        regions: Sequence[Sequence[int]],
        values: Sequence[int],
        *,
        batch: bool = False,
        squared_pred: bool = False,
        lambda_bce: float = 1.0,
    ) -> None:
        super().__init__()
        self.members = torch.zeros(IGNORED + 1, len(regions))
        self.members[: len(values)] = torch.tensor([[value in region for region in regions] for value in values])
        self.batch, self.squared_pred, self.lambda_bce = batch, squared_pred, lambda_bce

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        self.members = self.members.to(logits.device)
        logits, target = logits.float().flatten(2).contiguous(), target.flatten(2)
        masks, weight = self.members[target[:, 0].long()].mT.contiguous(), (target != IGNORED).float()
        predicted = logits.sigmoid() * weight
        total = (predicted.square() if self.squared_pred else predicted).sum(dim=2) + masks.sum(dim=2)
        dice = _dice((predicted * masks).sum(dim=2), total, self.batch)
        entropy = functional.binary_cross_entropy_with_logits(logits, masks, weight, reduction="none")
        return 1 - dice.mean() + self.lambda_bce * _mean(entropy, weight.sum() * logits.shape[1])


class DeepSupervisionLoss(nn.Module):
    """Apply a loss to each output of a network, against labels shrunk to that output's size.

    The outputs come finest first: as a list or, as DynUNet gives them, stacked along axis 1.

    Args:
        loss: A function of one output and its labels, ours or MONAI's.
        decay: The factor by which each output's weight falls. The weights sum to one.
    """

    def __init__(self, loss: Callable, decay: float = 0.5) -> None:
        super().__init__()
        self.loss, self.decay = loss, decay

    def forward(self, outputs: Tensor | Sequence[Tensor], target: Tensor) -> Tensor:
        outputs = output_levels(outputs, target.ndim)
        weights = [self.decay**level for level in range(len(outputs))]
        terms = [
            self.loss(logits, _shrunk(target, logits.shape[2:])).mean() * weight
            for logits, weight in zip(outputs, weights, strict=True)
        ]
        return torch.stack(terms).sum() / sum(weights)


def output_levels(outputs: Tensor | Sequence[Tensor], ndim: int) -> list[Tensor]:
    """Return a network's outputs as a list of logits with `ndim` axes each, finest first."""
    if not isinstance(outputs, Tensor):
        return list(outputs)
    return list(outputs.unbind(1)) if outputs.ndim > ndim else [outputs]


def over_all_outputs(loss: Callable) -> Callable:
    """Let a loss of MONAI's or ours that takes one output take those of deep supervision. Others stay as they are."""
    kind = type(loss)
    takes_one = kind.__module__.startswith(("monai.losses", __name__)) and kind.__name__ != "DeepSupervisionLoss"
    return DeepSupervisionLoss(loss) if takes_one else loss


def _shrunk(target: Tensor, size: torch.Size) -> Tensor:
    return target if target.shape[2:] == size else functional.interpolate(target, size, mode="nearest-exact")


def _dice(overlap: Tensor, total: Tensor, batch: bool) -> Tensor:
    """Return Dice from sums of shape (batch, classes), for each sample or, with `batch`, for all of them as one."""
    if batch:
        overlap, total = all_reduce_sum(torch.stack([overlap, total]).sum(dim=1))
    return (2 * overlap + SMOOTH) / (total + SMOOTH)


def _mean(values: Tensor, count: Tensor) -> Tensor:
    """Average so that each labelled voxel counts the same, although processes may hold unequal numbers of them."""
    return values.sum() * world_size() / all_reduce_sum(count).clamp(min=1)
