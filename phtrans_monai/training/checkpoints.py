"""Starting, saving and resuming a run."""

import time
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from ignite.engine import Events
from torch import nn

from ..base.errors import UserError
from ..base.files import atomic
from ..base.progress import say
from ..networks import load_imagenet, read_state, transfer
from .record import BEST_WEIGHTS, CHECKPOINT, WEIGHTS, Record
from .trainer import Trainer

LONGEST_GAP = 600  # seconds between checkpoints, when an epoch takes longer


class Checkpoints:
    """Resume from `folder` if it holds a run, and save to it after every epoch.

    A new run starts from the weights `init_from`, of one of our models, or else from the ImageNet weights `pretrained`.
    """

    def __init__(
        self, folder: str | Path, record: Record | None, init_from: str | None = None, pretrained: str | None = None
    ) -> None:
        self.folder, self.record, self.init_from, self.pretrained = Path(folder), record, init_from, pretrained
        self.best, self.extending, self.saved_at = -1.0, False, time.time()

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.STARTED, self.start)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.save)
        trainer.add_event_handler(Events.ITERATION_COMPLETED(lambda *_: self._overdue()), self.save)

    def start(self, trainer: Trainer) -> None:
        try:
            trainer.cleanup.enter_context(FileLock(self.folder / ".lock", blocking=False))
        except Timeout:
            raise UserError(f"Another process is training in {self.folder}. Wait for it, or stop it.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}. Give another `bundle_root`.") from error
        if (self.folder / CHECKPOINT).exists():
            self._resume(trainer)
        elif self.init_from:
            say(transfer(trainer.network, read_state(self.init_from), self.init_from))
        elif self.pretrained:
            say(load_imagenet(trainer.network, self.pretrained))

    def save(self, trainer: Trainer) -> None:
        """The checkpoint is written last, so a run that counts as finished has all its files."""
        if not torch.stack([parameter.isfinite().all() for parameter in trainer.network.parameters()]).all():
            raise UserError(
                "The weights are no longer finite. Lower `learning_rate`. The last checkpoint is unchanged."
            )
        state, checkpoint = trainer.state, self.folder / CHECKPOINT
        dice = state.metrics.pop("val_dice", None)
        if not checkpoint.exists():  # weights without a checkpoint would pass for someone else's
            _save({**trainer.state_dict(), "finished": None, "best": -1.0, "extending": False}, checkpoint)
        if trainer.finished or not self.extending:
            if self.record:
                self.record.keep_largest = state.metrics.get("keep_largest", [])
                self.record.validation_dice, self.record.finished = dice, trainer.finished
                self.record.save(self.folder)
            save_weights(trainer.network, self.folder / WEIGHTS)
        if dice is not None and dice > self.best:
            self.best = dice
            save_weights(trainer.network, self.folder / BEST_WEIGHTS)
        _save({**trainer.state_dict(), "best": self.best, "extending": self.extending}, checkpoint)
        self.saved_at = time.time()
        if trainer.finished:
            say(f"Finished after {state.iteration} steps. The weights are in {self.folder / WEIGHTS}.")

    def _overdue(self) -> bool:
        return time.time() - self.saved_at > LONGEST_GAP

    def _resume(self, trainer: Trainer) -> None:
        path = self.folder / CHECKPOINT
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            trainer.load_state_dict(state)
        except Exception as error:  # damaged files and other optimisers raise all kinds
            raise UserError(
                f"Cannot resume from {path}: it is damaged, or belongs to another optimiser ({error!r:.200}). To go on "
                f"from its weights, train in a new `bundle_root` with `init_from` set to {self.folder / WEIGHTS}."
            ) from error
        self.best, self.extending = state["best"], state["extending"] or bool(state["finished"])
        if trainer.finished:
            say(f"This training is finished, after {state['step']} steps. Give more `epochs` or `minutes` to go on.")
            trainer.terminate()
        else:
            kept = f" The finished {WEIGHTS} stays until this longer run ends." if self.extending else ""
            say(f"Resuming after step {state['step']}.{kept}")


def save_weights(network: nn.Module, path: Path) -> None:
    _save({key: tensor.cpu().contiguous() for key, tensor in network.state_dict().items()}, path)


def _save(content: Any, path: Path) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError("the disk may be full") from error
