"""Scoring whole validation volumes during training, within a share of its time."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric
from monai.engines import SupervisedEvaluator
from torch.utils.data import DataLoader

from ..base.progress import say
from ..base.ranks import rank, world_size
from ..evaluation.metrics import dice_scores
from ..images.geometry import IGNORED
from ..inference.components import keep_largest
from ..inference.sliding_window import window_size, window_starts
from ..transforms.restore import best_class
from .distributed import largest, together
from .trainer import Trainer

SHARE = 0.04  # of a time budget for the last validation, and half as much for all the earlier ones
CLOSING_SECONDS = 3.0  # to save and exit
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
        for prediction, labels in zip(
            best_class(output[0], count).astype(np.uint8), output[1][:, 0].cpu().numpy(), strict=True
        ):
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


class Validation:
    """Run `validator` every `interval` epochs and at the end, and pass its metrics to the trainer's state.

    Under a time budget it runs only as often, and on as many cases, as `SHARE` allows. Several processes
    share the cases out. Ctrl-C and SIGTERM cut it short, and the resume takes it up again.
    """

    def __init__(self, validator: SupervisedEvaluator, interval: int) -> None:
        self.validator, self.interval = validator, interval
        self.dataset: Any = getattr(validator.data_loader, "dataset", ())
        self.cases, self.seconds, self.spent = len(self.dataset), 0.0, 0.0

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED(lambda *_: trainer.steps_run in (1, 10)), self.estimate)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self)
        self.validator.add_event_handler(
            Events.ITERATION_COMPLETED(lambda *_: bool(trainer.stop.signal)), self.validator.terminate
        )

    def estimate(self, trainer: Trainer) -> None:
        """Keep time for the last validation. A window takes about a third of a training patch's time."""
        if trainer.budget.seconds:
            batch, _, *patch = trainer.state.output["image"].shape
            shapes = [self.dataset[index]["image"].shape[1:] for index in range(len(self.dataset))]
            windows = [
                math.prod(len(window_starts(*pair, 0.5)) for pair in zip(shape, window_size(patch), strict=True))
                for shape in shapes
            ]
            costs = np.cumsum([0, *windows]) * largest(trainer.step_seconds)[0] / (3 * batch * world_size())
            self.cases = int(np.count_nonzero(costs[1:] <= SHARE * trainer.budget.seconds))
            self.seconds = float(costs[self.cases])
            self._reserve(trainer)

    def __call__(self, trainer: Trainer) -> None:
        costly = bool(trainer.budget.seconds) and self.spent + self.seconds > SHARE / 2 * trainer.budget.spent
        if trainer.finished and self.cases < len(self.dataset):
            say(f"The time budget lets {self.cases} of {len(self.dataset)} validation cases be scored.")
        if self.cases and (trainer.finished or (trainer.state.epoch % self.interval == 0 and not any(largest(costly)))):
            start = time.perf_counter()
            shares = together(lambda: self._score_share(trainer))
            trainer.stop_if_asked()
            if None in shares:
                say("Validation ran out of memory, and is skipped.")
            else:
                cases = [case for share in shares for case in share or ()]
                trainer.state.metrics.update(self.validator.state.metrics | (summarise(cases) if cases else {}))
            self.seconds = time.perf_counter() - start
            self.spent += self.seconds
            self._reserve(trainer)

    def _score_share(self, trainer: Trainer) -> list[CaseScores] | None:
        """This process's cases, or None if memory ran out."""
        share, state = range(rank(), self.cases, world_size()), self.validator.state
        state.epoch_length, state.case_scores, state.metrics, state.is_last = len(share), [], {}, trainer.finished
        if world_size() > 1:
            self.validator.data_loader = DataLoader(self.dataset, sampler=share)
        try:
            if share:
                # A compiled network would be compiled again for each number of windows in a batch.
                with torch.compiler.set_stance("force_eager") if trainer.compiled else nullcontext():
                    self.validator.run(trainer.state.epoch)
        except torch.OutOfMemoryError:
            return None
        finally:
            state.batch = state.output = None  # a whole scan's logits
        return state.case_scores

    def _reserve(self, trainer: Trainer) -> None:
        trainer.budget.reserve = 1.1 * self.seconds + trainer.step_seconds + CLOSING_SECONDS
