"""Scoring whole validation volumes during training, within a share of its time."""

import math
import time
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from torch.utils.data import DataLoader

from ..base.progress import say
from ..base.ranks import rank, world_size
from ..inference.sliding_window import window_size, window_starts
from .dice import CaseScores, summarise
from .distributed import all_gather, all_reduce_max
from .trainer import Trainer

SHARE = 0.04  # of a time budget for the last validation, and half as much for all the earlier ones
CLOSING_SECONDS = 3.0  # to save and exit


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
            costs = np.cumsum([0, *windows]) * all_reduce_max(trainer.step_seconds)[0] / (3 * batch * world_size())
            self.cases = int(np.count_nonzero(costs[1:] <= SHARE * trainer.budget.seconds))
            self.seconds = float(costs[self.cases])
            self._reserve(trainer)

    def __call__(self, trainer: Trainer) -> None:
        costly = bool(trainer.budget.seconds) and self.spent + self.seconds > SHARE / 2 * trainer.budget.spent
        if trainer.finished and self.cases < len(self.dataset):
            say(f"The time budget lets {self.cases} of {len(self.dataset)} validation cases be scored.")
        if self.cases and (
            trainer.finished or (trainer.state.epoch % self.interval == 0 and not any(all_reduce_max(costly)))
        ):
            start = time.perf_counter()
            shares = all_gather(lambda: self._score_share(trainer))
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
