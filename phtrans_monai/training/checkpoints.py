"""Starting, saving and resuming a run."""

import hashlib
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from ignite.engine import Events
from torch import nn

from ..base.errors import UserError
from ..base.files import atomic, read_json, remove_partials, write_json
from ..base.progress import say
from ..models.record import BEST_WEIGHTS, CHECKPOINT, EXPORTS, HISTORY, RECORD, WEIGHTS, Record
from ..networks import load_imagenet, read_state, transfer
from .distributed import all_gather, all_reduce_max, on_rank_zero
from .trainer import Trainer, TrainerEvents


class Checkpoints:
    """Resume from `folder` if it holds a run, and save to it after every epoch and at least every `seconds`.

    The checkpoint is the truth, and is written first. The other files follow from it, with the history last, so a
    resume can tell that they are behind and write them again.

    A new run starts from the weights `init_from`, of one of our models, or else from the ImageNet weights `pretrained`.
    With `new_round` it takes the place of the model in `folder`, which is kept in earlier/.
    """

    def __init__(
        self,
        folder: str | Path,
        record: Record | None,
        init_from: str | None = None,
        pretrained: str | None = None,
        seconds: float = 600,
        new_round: bool = False,
    ) -> None:
        self.folder, self.record, self.init_from, self.pretrained = Path(folder), record, init_from, pretrained
        self.seconds, self.new_round = seconds, new_round
        self.history: list[dict[str, Any]] = []
        self.extending, self.saved_at = False, time.time()

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.STARTED, self.start)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.close_epoch)
        trainer.add_event_handler(Events.ITERATION_COMPLETED(lambda *_: self._overdue()), self.save)
        trainer.add_event_handler(TrainerEvents.STOPPING, self.save)

    def start(self, trainer: Trainer) -> None:
        on_rank_zero(lambda: self._claim(trainer))
        if len(set(all_gather((self.folder / CHECKPOINT).exists))) > 1:
            raise UserError(f"Not every machine sees the same {self.folder}. Put the bundle on a shared disk.")
        if (self.folder / CHECKPOINT).exists() and not self.new_round:
            self._resume(trainer)
        elif self.init_from:
            say(transfer(trainer.network, read_state(self.init_from), self.init_from))
        elif self.pretrained:
            say(load_imagenet(trainer.network, self.pretrained))
        self.saved_at = time.time()

    def close_epoch(self, trainer: Trainer) -> None:
        step, dice = trainer.state.iteration, trainer.state.metrics.get("val_dice")
        seconds = round(trainer.budget.spent, 2)
        self.history.append({"step": step, "seconds": seconds, "loss": trainer.mean_loss, "val_dice": dice})
        self.save(trainer, closing=True)
        if trainer.finished:
            say(f"Finished after {step} steps. The weights are in {self.folder / WEIGHTS}.")

    def save(self, trainer: Trainer, closing: bool = False) -> None:
        on_rank_zero(lambda: self._write(trainer, closing))
        self.saved_at = time.time()

    def _overdue(self) -> bool:
        return bool(*all_reduce_max(time.time() - self.saved_at > self.seconds))

    def _claim(self, trainer: Trainer) -> None:
        try:
            trainer.cleanup.enter_context(FileLock(self.folder / ".lock", blocking=False))
        except Timeout:
            raise UserError(f"Another process is training in {self.folder}. Wait for it, or stop it.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}. Give another `bundle_root`.") from error
        remove_partials(self.folder)
        taken = (self.folder / WEIGHTS).exists() and not self.new_round
        if taken and self.record and not self.record.began(self.folder):
            raise UserError(f"Another process has put a model in {self.folder} meanwhile. Give another `bundle_root`.")

    def _write(self, trainer: Trainer, closing: bool) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in trainer.network.state_dict().values()]).all():
            raise UserError(
                "The weights or their batch statistics are no longer finite. Lower `learning_rate`, or set `amp` to "
                "False. The last checkpoint is unchanged."
            )
        state = trainer.state_dict() | ({"losses": []} if closing else {})
        state |= {
            "finished": closing and trainer.finished,
            "extending": self.extending,
            "history": self.history,
            "keep_largest": trainer.state.metrics.get("keep_largest", []),
        }
        if self.new_round:
            _keep(self.folder, moving=(*EXPORTS, BEST_WEIGHTS, HISTORY, CHECKPOINT))
        if self.record and not (self.folder / CHECKPOINT).exists():
            replace(self.record, finished=False, exported=self.new_round).save(self.folder)
        _save(state, self.folder / CHECKPOINT)
        self.new_round = False
        self._publish(trainer.network, state)

    def _publish(self, network: nn.Module, state: dict[str, Any]) -> None:
        *earlier, last = self.history or [{"step": None, "val_dice": None}]
        dice = last["val_dice"] if last["step"] == state["step"] else None
        if state["finished"] or not state["extending"]:
            save_weights(network, self.folder / WEIGHTS)
            if self.record:
                results = {key: state[key] for key in ("finished", "keep_largest")} | {"steps": state["step"]}
                replace(self.record, **results, validation_dice=dice, exported=False).save(self.folder)
        if dice is not None and all(row["val_dice"] is None or row["val_dice"] < dice for row in earlier):
            save_weights(network, self.folder / BEST_WEIGHTS)
        write_json(self.folder / HISTORY, self.history)

    def _is_published(self) -> bool:
        with suppress(UserError):
            return read_json(self.folder / HISTORY) == self.history and (self.folder / WEIGHTS).exists()
        return False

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
        step, budget = state["step"], trainer.budget
        self.history, self.extending = state["history"], state["extending"] or state["finished"]
        trainer.state.metrics["keep_largest"] = state["keep_largest"]
        if not on_rank_zero(self._is_published):
            on_rank_zero(lambda: self._publish(trainer.network, state))
        too_short = state["length"] != budget.length and budget.is_used_up(step)
        if (state["finished"] and trainer.finished) or (self.extending and too_short):
            say(f"The training in {self.folder} is finished. Give more `epochs` or `minutes` to go on.")
            trainer.terminate()
        elif too_short:
            raise UserError(
                f"The training in {self.folder} has run for {step} steps and {state['seconds'] / 60:.2f} minutes, "
                "which is all that this command allows. Give more `epochs` or `minutes` to finish it."
            )
        else:
            if state["finished"]:
                on_rank_zero(lambda: _keep(self.folder))
            kept = f" The finished {WEIGHTS} stays until this longer run ends." if self.extending else ""
            say(f"Resuming after step {step}.{kept}")


def save_weights(network: nn.Module, path: Path) -> None:
    _save({key: tensor.cpu().contiguous() for key, tensor in network.state_dict().items()}, path)


def _keep(folder: Path, moving: tuple[str, ...] = ()) -> None:
    """Copy the model to earlier/, under a name that the same weights always get, and take `moving` along."""
    weights = folder / WEIGHTS
    written = datetime.fromtimestamp(weights.stat().st_mtime)
    kept = folder / "earlier" / f"{written:%Y-%m-%d_%H%M}_{hashlib.sha256(weights.read_bytes()).hexdigest()[:6]}"
    remove_partials(kept)
    for name in (WEIGHTS, RECORD):
        if (folder / name).exists() and not (kept / name).exists():
            with atomic(kept / name) as partial:
                shutil.copyfile(folder / name, partial)
    for name in moving:
        with suppress(FileNotFoundError):
            (folder / name).replace(kept / name)
    say(f"A copy of the present model is in {kept}.")


def _save(content: Any, path: Path) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides the system's error behind its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
