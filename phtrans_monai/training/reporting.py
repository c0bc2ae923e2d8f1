"""Progress on the terminal."""

from datetime import timedelta

from ignite.engine import Events

from ..base.progress import progress_bar, say
from ..datasets.cases import DataSet
from .trainer import Trainer, TrainerEvents

TITLES = {"val_dice": "validation Dice"}


class ShowProgress:
    """Show a bar over the whole run, and a line for each epoch with its loss and validation metrics.

    Args:
        cases: The data set, whose split is reported first.
    """

    def __init__(self, cases: DataSet) -> None:
        self.counts = [len(cases.having(role)) for role in ("train", "validation", "test")]

    def attach(self, trainer: Trainer) -> None:
        say("{} cases to train on, {} to validate on, and {} kept for testing.".format(*self.counts))
        self.bar = progress_bar()
        self.task = self.bar.add_task("Training", total=1)
        trainer.add_event_handler(Events.STARTED, lambda: trainer.cleanup.enter_context(self.bar))
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.advance)
        trainer.add_event_handler(TrainerEvents.EPOCH_CLOSING, self.report)

    def advance(self, trainer: Trainer) -> None:
        self.bar.update(self.task, completed=trainer.progress)

    def report(self, trainer: Trainer) -> None:
        state = trainer.state
        left = 0 if trainer.finished else trainer.budget.seconds_left(state.iteration, trainer.step_seconds)
        scores = "".join(f"  {TITLES.get(name, name)} {value:.4f}" for name, value in trainer.scores.items())
        say(
            f"epoch {state.epoch}  step {state.iteration}  loss {trainer.mean_loss:.4f}  "
            f"{timedelta(seconds=round(left))} left{scores}"
        )
