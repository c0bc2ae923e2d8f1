"""The validation metric, and the post-processing that it chooses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric, MetricUsage
from monai.engines import IterationEvents
from torch import Tensor

from ..datasets.cases import Case
from ..images.geometry import IGNORED
from ..inference.components import RIVAL, keep_largest
from ..inference.confidence import scan_confidence
from ..transforms.restore import argmax_classes

LEAST_GAIN = 1e-4  # of Dice, for which post-processing is switched on
LEAST_CASES = 2  # in validation, that must have a label for it to be post-processed


class CaseScores(NamedTuple):
    values: Sequence[int]
    dice: np.ndarray  # (without and with post-processing of the whole, the same for each label, structures)
    present: np.ndarray  # whether the truth has each structure
    confidence: float | None  # measured in the last validation alone


def intact_groups(cases: Sequence[Case], values: Sequence[int]) -> list[list[int]]:
    """Return the groups of label values that never have a second piece, so that keeping the largest deletes no truth.

    The groups are all labels as one structure, and each label alone.

    Args:
        cases: All training and validation cases.
        values: The label value of each class, with that of the background first.
    """
    labels, facts = list(values[1:]), [case.facts for case in cases]
    most_pieces = {value: max((each.pieces.get(value, 0) for each in facts), default=0) for value in labels}
    groups = [[value] for value in labels if most_pieces[value] == 1]
    # A value that is no label marks ignored voxels, which could join the pieces of the rest.
    is_whole = all(each.foreground_pieces <= 1 and set(each.values) <= set(labels) for each in facts)
    return [labels, *groups] if len(labels) > 1 and is_whole and all(most_pieces.values()) else groups


class ValidationDice(Metric):
    """Mean Dice on the network's grid, counted on the device that holds the logits.

    A run's last validation also finds where keeping only the largest piece raises the score, and then gives the score
    with that post-processing. As in nnU-Net, it is tried on all labels as one structure, and then on each label unless
    they overlap.

    Args:
        values: The label value of each class, with that of the background first.
        regions: For overlapping labels, the label values that make up each output.
        intact_groups: The only groups of label values that may be post-processed. See the function of that name.
    """

    def __init__(
        self,
        values: Sequence[int],
        regions: Sequence[Sequence[int]] | None = None,
        *,
        intact_groups: Sequence[Sequence[int]] = (),
    ) -> None:
        self.values, self.is_last = list(values), True
        structures = regions or [[value] for value in values[1:]]
        self.members = np.array([[value in structure for value in values] for structure in structures], np.int64)
        intact, classes = [set(group) for group in intact_groups], range(1, len(values))
        self.whole = [classes] if set(values[1:]) in intact else []
        self.each = [[index] for index in classes if {values[index]} in intact and not regions and len(classes) > 1]
        super().__init__(output_transform=lambda output: (output["pred"], output["label"]))

    def attach(self, engine: Engine, name: str, usage: Any = None) -> None:
        """Score the logits as the inferer gives them, before any `postprocessing` that other metrics need."""
        events = MetricUsage(Events.EPOCH_STARTED, Events.EPOCH_COMPLETED, IterationEvents.FORWARD_COMPLETED)
        super().attach(engine, name, events)

    def started(self, engine: Engine) -> None:
        self.is_last = getattr(engine.state, "is_last", True)
        self.reset()

    def reset(self) -> None:
        self.cases: list[CaseScores] = []

    def update(self, output: Any) -> None:
        predictions = argmax_classes(output[0], len(self.values))
        truths = output[1][:, 0].to(predictions.device)
        for logits, prediction, truth in zip(output[0], predictions, truths, strict=True):
            confusion = self._confusion(prediction, truth)
            dice = np.tile(self._dice(confusion), (2, 2, 1))
            if self.is_last and (self.whole or self.each):
                self._try_postprocessing(prediction.cpu().numpy(), truth, dice)
            confidence = scan_confidence(logits, len(self.values)) if self.is_last else None
            self.cases.append(CaseScores(self.values, dice, self.members @ confusion.sum(axis=1) > 0, confidence))

    def _try_postprocessing(self, prediction: np.ndarray, truth: Tensor, dice: np.ndarray) -> None:
        """Fill `dice` in. Pieces are found in the whole prediction, as in use, and scored where the truth is known."""

        def score(labels: np.ndarray) -> np.ndarray:
            return self._dice(self._confusion(torch.from_numpy(labels).to(truth.device, non_blocking=True), truth))

        if self.each:
            dice[:, 1] = score(keep_largest(prediction, self.each, RIVAL))
        if self.whole and not np.array_equal(whole := keep_largest(prediction, self.whole, RIVAL), prediction):
            dice[1] = score(whole)
            if self.each:
                dice[1, 1] = score(keep_largest(whole, self.each, RIVAL))

    def _confusion(self, prediction: Tensor, truth: Tensor) -> np.ndarray:
        """Count the voxels of each true class (rows) and predicted class (columns). Ignored voxels are left out."""
        classes = len(self.values)
        pairs = truth.to(torch.int32, copy=True).mul_(classes).add_(prediction)
        counts = torch.bincount(pairs.flatten(), minlength=(IGNORED + 1) * classes)
        return counts.view(-1, classes)[:classes].cpu().numpy()

    def _dice(self, confusion: np.ndarray) -> np.ndarray:
        """Return the Dice of each structure, or NaN for one that is neither true nor predicted."""
        overlap = (self.members @ confusion * self.members).sum(axis=1)
        total = self.members @ (confusion.sum(axis=0) + confusion.sum(axis=1))
        return np.where(total > 0, 2 * overlap / total.clip(1), np.nan)

    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics[name] = self.compute()["val_dice"]
        engine.state.case_scores = self.cases  # type: ignore[attr-defined]

    def compute(self) -> dict[str, Any]:
        return summarise(self.cases)


def summarise(cases: Sequence[CaseScores]) -> dict[str, Any]:
    """Choose the post-processing that gains Dice. Return it as "keep_largest", and the Dice with it as "val_dice"."""
    labels = list(cases[0].values[1:])
    means = np.ma.masked_invalid([case.dice for case in cases]).mean(axis=0)
    is_known = np.sum([case.present for case in cases], axis=0) >= LEAST_CASES
    gains = (means[1, 0] - means[0, 0]).filled(0)
    whole = bool(is_known.all() and gains.mean() > LEAST_GAIN and gains.min() > -LEAST_GAIN)
    before, after = means[int(whole)]
    each = is_known & ((after - before).filled(0) > LEAST_GAIN)
    groups = [labels] * whole + [[labels[index]] for index in np.flatnonzero(each).tolist()]
    dice = np.ma.where(each, after, before).mean()
    return {"val_dice": 0.0 if dice is np.ma.masked else float(dice), "keep_largest": groups}


def median_confidence(cases: Sequence[CaseScores]) -> float | None:
    """Return how sure the model usually is of a scan, against which prediction judges new ones."""
    known = [case.confidence for case in cases if case.confidence is not None]
    return round(float(np.median(known)), 3) if known else None
