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
from ..inference.runtime import is_out_of_memory
from ..inference.sliding_window import window_size, window_starts
from .dice import CaseScores, median_confidence, summarise
from .distributed import all_gather, all_reduce_max
from .pauses import running_since
from .trainer import Trainer, TrainerEvents

SHARE = 0.04  # of a time budget for the last validation, and half as much for all the earlier ones
CLOSING_SECONDS = 3.0  # to save and exit
PIECES_SECONDS = 3e-8  # for each voxel, a guess at what it takes the last validation to try post-processing


class Validation:
    """Run `validator` every `interval` epochs and at the end, and pass its metrics to the trainer's state.

    Under a time budget it runs only as often, and on as many cases, as `SHARE` allows. Several processes
    share the cases out. Ctrl-C and SIGTERM cut it short, and the resume takes it up again.

    Args:
        validator: The evaluator, whose key metric also picks `model_best.pt`.
        interval: The number of epochs from one validation to the next.
    """

    def __init__(self, validator: SupervisedEvaluator, interval: int) -> None:
        self.validator, self.interval = validator, interval
        self.dataset: Any = getattr(validator.data_loader, "dataset", ())
        self.cases, self.seconds, self.spent = len(self.dataset), 0.0, 0.0
        self.voxels = 0  # of the cases that the time budget allows

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED(lambda *_: trainer.steps_run in (1, 10)), self.estimate)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self)
        trainer.add_event_handler(TrainerEvents.ENDED_EARLY, self)
        trainer.key_metric, trainer.metric_cmp_fn = self.validator.state.key_metric_name, self.validator.metric_cmp_fn
        self.validator.add_event_handler(
            Events.ITERATION_COMPLETED(lambda *_: bool(trainer.stop.signal)), self.validator.terminate
        )

    def estimate(self, trainer: Trainer) -> None:
        """Keep time for the last validation. A window takes about a third of a training patch's time."""
        if trainer.budget.seconds:
            batch, patch = len(trainer.state.output), trainer.state.output[0]["image"].shape[1:]
            shapes = [self.dataset[index]["image"].shape[1:] for index in range(len(self.dataset))]
            overlap = np.max(getattr(self.validator.inferer, "overlap", 0.5))
            windows = [
                math.prod(len(window_starts(*pair, overlap)) for pair in zip(shape, window_size(patch), strict=True))
                for shape in shapes
            ]
            costs = np.cumsum([0, *windows]) * all_reduce_max(trainer.step_seconds)[0] / (3 * batch * world_size())
            self.cases = int(np.count_nonzero(costs[1:] <= SHARE * trainer.budget.seconds))
            self.seconds, self.voxels = float(costs[self.cases]), sum(map(math.prod, shapes[: self.cases]))
            self._reserve(trainer)

    def __call__(self, trainer: Trainer) -> None:
        if trainer.finished and self.cases < len(self.dataset):
            say(f"The time budget lets {self.cases} of {len(self.dataset)} validation cases be scored.")
        if self.cases and (trainer.finished or self._is_due(trainer)):
            start = time.time()
            self._validate(trainer)
            self.seconds = running_since(start)
            self.spent += self.seconds
            self._reserve(trainer)

    def _is_due(self, trainer: Trainer) -> bool:
        costly = bool(trainer.budget.seconds) and self.spent + self.seconds > SHARE / 2 * trainer.budget.spent
        return trainer.state.epoch % self.interval == 0 and not any(all_reduce_max(costly))

    def _validate(self, trainer: Trainer) -> None:
        shares = all_gather(lambda: self._score_share(trainer))
        trainer.stop_if_asked()
        if any(share is None for share in shares):
            say("Validation ran out of memory, and is skipped.")
            return
        trainer.state.metrics.update(self.validator.state.metrics)
        if cases := [case for share in shares for case in share or ()]:
            summary = summarise(cases)
            trainer.state.metrics["val_dice"], trainer.keep_largest = summary["val_dice"], summary["keep_largest"]
            trainer.confidence = median_confidence(cases)

    def _score_share(self, trainer: Trainer) -> list[CaseScores] | None:
        """Score this process's cases, or return None if memory ran out."""
        share, state = range(rank(), self.cases, world_size()), self.validator.state
        state.epoch_length, state.case_scores, state.metrics, state.is_last = len(share), [], {}, trainer.finished
        if world_size() > 1:
            self.validator.data_loader = DataLoader(self.dataset, sampler=share)
        try:
            if share:
                # A compiled network would be compiled again for each number of windows in a batch.
                with torch.compiler.set_stance("force_eager") if trainer.step.compiled else nullcontext():
                    self.validator.run(trainer.state.epoch)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return None
        finally:
            state.batch = state.output = None  # a whole scan's logits
        return state.case_scores

    def _reserve(self, trainer: Trainer) -> None:
        pieces = PIECES_SECONDS * self.voxels / world_size()
        trainer.budget.reserve = 1.1 * self.seconds + pieces + trainer.step_seconds + CLOSING_SECONDS
