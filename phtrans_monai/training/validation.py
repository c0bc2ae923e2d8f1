"""Scoring whole validation volumes during training, within a share of its time."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric
from monai.engines import SupervisedEvaluator

from ..base.progress import say
from ..evaluation.metrics import dice_scores
from ..inference.components import keep_largest
from ..inference.sliding_window import window_size, window_starts
from ..transforms.restore import best_class
from .trainer import Trainer

SHARE = 0.04  # of a time budget for the last validation, and half as much for all the earlier ones
CLOSING_SECONDS = 3.0  # to save and exit
GAIN = 1e-4  # of Dice, for which post-processing is switched on
INTACT = 0.98  # Dice that every true mask must keep under it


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
        self.scores: list[list[list[np.ndarray]]] = []  # case, whole structure or not, each label or not, class
        self.intact: list[list[np.ndarray]] = []  # case, whole structure or each label, class

    def update(self, output: Any) -> None:
        count = len(self.values)
        whole, each = [range(1, count)], [] if self.regions else [[index] for index in range(1, count)]
        for prediction, truth in zip(
            best_class(output[0], count).astype(np.uint8), output[1][:, 0].cpu().numpy(), strict=True
        ):
            firsts = prediction, keep_largest(prediction, whole)
            trials = [(first, keep_largest(first, each)) for first in firsts]
            self.scores.append([[self._dice(trial, truth) for trial in pair] for pair in trials])
            self.intact.append([self._dice(keep_largest(truth, groups), truth) for groups in (whole, each)])

    def _dice(self, prediction: np.ndarray, truth: np.ndarray) -> np.ndarray:
        if not self.regions:
            return dice_scores(prediction, truth, len(self.values))
        return np.concatenate([dice_scores(np.isin(prediction, r), np.isin(truth, r), 2) for r in self.regions])

    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics.update(self.compute())

    def compute(self) -> dict[str, Any]:
        means = np.ma.masked_invalid(self.scores).mean(axis=0)
        intact = np.ma.masked_invalid(self.intact)
        safe = (intact.count(axis=0) >= 2) & (intact.min(axis=0).filled(0) > INTACT)
        gains = (means[1, 0] - means[0, 0]).filled(0)
        whole = bool(safe[0].all() and gains.mean() > GAIN and gains.min() > -GAIN)
        before, after = means[int(whole)]
        each = safe[1] & ((after - before).filled(0) > GAIN)
        groups = [list(self.values[1:])] * whole + [[self.values[1 + index]] for index in np.flatnonzero(each).tolist()]
        dice = np.ma.where(each, after, before).mean()
        return {"val_dice": 0.0 if dice is np.ma.masked else float(dice), "keep_largest": groups}


class Validation:
    """Run `validator` every `interval` epochs and at the end, and pass its metrics to the trainer's state.

    Under a time budget it runs only as often, and on as many cases, as `SHARE` allows.
    """

    def __init__(self, validator: SupervisedEvaluator, interval: int) -> None:
        self.validator, self.interval = validator, interval
        self.dataset: Any = getattr(validator.data_loader, "dataset", ())
        self.cases, self.seconds, self.spent = len(self.dataset), 0.0, 0.0

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED(lambda *_: trainer.steps_run in (1, 10)), self.estimate)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self)

    def estimate(self, trainer: Trainer) -> None:
        """Keep time for the last validation. A window takes about a third of a training patch's time."""
        if trainer.budget.seconds:
            batch, _, *patch = trainer.state.output["image"].shape
            shapes = [self.dataset[index]["image"].shape[1:] for index in range(len(self.dataset))]
            windows = [
                math.prod(len(window_starts(*pair, 0.5)) for pair in zip(shape, window_size(patch), strict=True))
                for shape in shapes
            ]
            costs = np.cumsum([0, *windows]) * trainer.step_seconds / (3 * batch)
            self.cases = int(np.count_nonzero(costs[1:] <= SHARE * trainer.budget.seconds))
            self.seconds = float(costs[self.cases])
            self._reserve(trainer)

    def __call__(self, trainer: Trainer) -> None:
        affordable = not trainer.budget.seconds or self.spent + self.seconds <= SHARE / 2 * trainer.budget.spent
        if trainer.finished and self.cases < len(self.dataset):
            say(f"The time budget lets {self.cases} of {len(self.dataset)} validation cases be scored.")
        if self.cases and (trainer.finished or (affordable and trainer.state.epoch % self.interval == 0)):
            start = time.perf_counter()
            self.validator.state.epoch_length = self.cases
            try:
                self.validator.run(trainer.state.epoch)
                trainer.state.metrics.update(self.validator.state.metrics)
            except torch.OutOfMemoryError:
                say("Validation ran out of memory, and is skipped.")
            self.seconds = time.perf_counter() - start
            self.spent += self.seconds
            self._reserve(trainer)

    def _reserve(self, trainer: Trainer) -> None:
        trainer.budget.reserve = 1.1 * self.seconds + trainer.step_seconds + CLOSING_SECONDS
