"""Progress on the terminal, and curves and overlays in TensorBoard."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter

from ..base.overlay import draw_overlay
from ..base.progress import progress_bar, say
from ..datasets.cases import DataSet
from ..transforms.restore import best_class
from .trainer import Trainer


class ShowProgress:
    """A bar over the whole run, and a line for each epoch."""

    def __init__(self, cases: DataSet) -> None:
        self.counts = [len(cases.having(role)) for role in ("train", "validation", "test")]

    def attach(self, trainer: Trainer) -> None:
        say("{} cases to train on, {} to validate on, and {} kept for testing.".format(*self.counts))
        self.bar = progress_bar()
        self.task = self.bar.add_task("Training", total=1)
        trainer.add_event_handler(Events.STARTED, lambda: trainer.cleanup.enter_context(self.bar))
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.advance)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.report)

    def advance(self, trainer: Trainer) -> None:
        self.bar.update(self.task, completed=trainer.budget.progress(trainer.state.iteration))

    def report(self, trainer: Trainer) -> None:
        state = trainer.state
        left = 0 if trainer.finished else trainer.budget.seconds_left(state.iteration, trainer.step_seconds)
        dice = f"  validation Dice {state.metrics['val_dice']:.4f}" if "val_dice" in state.metrics else ""
        say(
            f"epoch {state.epoch}  step {state.iteration}  loss {_mean_loss(trainer):.4f}  "
            f"{timedelta(seconds=round(left))} left{dice}"
        )


class TensorBoard:
    """On the trainer it logs loss, learning rate and Dice; on the validator, an overlay of the first case."""

    def __init__(self, log_dir: str | Path, labels: Mapping[str, str]) -> None:
        self.log_dir = log_dir
        self.names = dict(enumerate(labels.values()))
        del self.names[0]

    @cached_property
    def writer(self) -> SummaryWriter:
        return SummaryWriter(str(self.log_dir))

    def attach(self, engine: Engine) -> None:
        if isinstance(engine, Trainer):
            engine.add_event_handler(Events.EPOCH_COMPLETED, self.curves)
        else:
            engine.add_event_handler(Events.ITERATION_COMPLETED(lambda _, number: number == 1), self.overlay)

    def curves(self, trainer: Trainer) -> None:
        step = trainer.state.iteration
        self.writer.add_scalar("train/loss", _mean_loss(trainer), step)
        self.writer.add_scalar("train/learning_rate", trainer.optimizer.param_groups[0]["lr"], step)
        if "val_dice" in trainer.state.metrics:
            self.writer.add_scalar("validation/dice", trainer.state.metrics["val_dice"], step)
        self.writer.flush()

    def overlay(self, validator: Engine) -> None:
        case, logits = validator.state.batch, validator.state.output["pred"]  # type: ignore[index]
        image, truth, spacing = (case[key][0].numpy() for key in ("image", "label", "spacing"))  # type: ignore[index]
        masks = {"truth": truth[0], "prediction": best_class(logits, len(self.names) + 1)[0].astype(np.uint8)}
        if len(truth[0]) == 1:  # a picture
            figure = draw_overlay(
                image[:, 0].mean(0), {k: mask[0] for k, mask in masks.items()}, spacing[1:], self.names
            )
        else:
            figure = draw_overlay(image[0], masks, spacing, self.names)
        self.writer.add_figure("validation/overlay", figure, validator.state.epoch)


def _mean_loss(trainer: Trainer) -> float:
    return torch.stack(trainer.losses).nanmean().item()
