"""The validation metric, and the post-processing that it chooses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric

from ..evaluation.metrics import dice_scores
from ..images.geometry import IGNORED
from ..inference.components import keep_largest
from ..transforms.restore import best_class

GAIN = 1e-4  # of Dice, for which post-processing is switched on
INTACT = 0.98  # Dice that every true mask must keep under it


class CaseScores(NamedTuple):
    values: Sequence[int]
    scores: list[list[np.ndarray]]  # whole structure or not, each label or not, class
    intact: list[np.ndarray]  # whole structure or each label, class


class ValidationDice(Metric):
    """Mean Dice on the network's grid. It also finds where keeping the largest component raises the score.

    As in nnU-Net, that is tried on all labels as one structure, and then on each label unless they overlap.
    It is ruled out for a label that fewer than two cases have, or whose true masks it would damage.
    """

    def __init__(self, values: Sequence[int], regions: Sequence[Sequence[int]] | None = None) -> None:
        self.values = values
        self.regions = [[values.index(value) for value in region] for region in regions or []]
        super().__init__(output_transform=lambda output: (output["pred"], output["label"]))

    def reset(self) -> None:
        self.cases: list[CaseScores] = []

    def update(self, output: Any) -> None:
        count = len(self.values)
        whole, each = [range(1, count)], [] if self.regions else [[index] for index in range(1, count)]
        for prediction, labels in zip(best_class(output[0], count), output[1][:, 0].cpu().numpy(), strict=True):
            # Components are found in the whole prediction, as they will be in use, and scored where the truth is known.
            known = labels != IGNORED
            truth = labels * known
            firsts = prediction, keep_largest(prediction, whole)
            trials = [(first, keep_largest(first, each)) for first in firsts]
            scores = [[self._dice(trial * known, truth) for trial in pair] for pair in trials]
            intact = [self._dice(keep_largest(truth, groups), truth) for groups in (whole, each)]
            self.cases.append(CaseScores(self.values, scores, intact))

    def _dice(self, prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
        if not self.regions:
            return dice_scores(prediction, truth, len(self.values))
        return np.concatenate([dice_scores(np.isin(prediction, r), np.isin(truth, r), 2) for r in self.regions])

    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics.update(self.compute())
        engine.state.case_scores = self.cases  # type: ignore[attr-defined]

    def compute(self) -> dict[str, Any]:
        return summarise(self.cases)


def summarise(cases: Sequence[CaseScores]) -> dict[str, Any]:
    values = cases[0].values
    means = np.ma.masked_invalid([case.scores for case in cases]).mean(axis=0)
    intact = np.ma.masked_invalid([case.intact for case in cases])
    safe = (intact.count(axis=0) >= 2) & (intact.min(axis=0).filled(0) > INTACT)
    gains = (means[1, 0] - means[0, 0]).filled(0)
    whole = bool(safe[0].all() and gains.mean() > GAIN and gains.min() > -GAIN)
    before, after = means[int(whole)]
    each = safe[1] & ((after - before).filled(0) > GAIN)
    groups = [list(values[1:])] * whole + [[values[1 + index]] for index in np.flatnonzero(each).tolist()]
    dice = np.ma.where(each, after, before).mean()
    return {"val_dice": 0.0 if dice is np.ma.masked else float(dice), "keep_largest": groups}
