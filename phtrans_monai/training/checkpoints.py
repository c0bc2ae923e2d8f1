"""Starting, saving and resuming a run."""

import hashlib
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from ignite.engine import Events
from torch.utils._pytree import tree_map_only

from ..base.errors import UserError
from ..base.files import atomic, read_json, remove_partials, write_json
from ..base.progress import say
from ..models.postprocessing import describe_postprocessing
from ..models.record import BEST_WEIGHTS, CHECKPOINT, EXPORTS, HISTORY, RECORD, WEIGHTS, Record
from ..models.repair import read_checkpoint, repair_weights, save_archive, save_weights
from ..networks import load_imagenet, read_state, transfer
from .distributed import all_gather, all_reduce_max, on_rank_zero
from .trainer import Trainer, TrainerEvents


class Checkpoints:
    """Resume from `folder` if it holds a run, and save to it after every epoch and at least every `seconds`.

    The checkpoint is the truth, and is written first. The other files follow from it, with the history last, so a
    resume can tell that they are behind and write them again.

    Args:
        folder: The models folder.
        record: What the weights are made with, to be stored beside them.
        init_from: The weights of one of our models, from which a new run starts.
        pretrained: The ImageNet weights from which it starts otherwise.
        seconds: The longest time between two saves.
        new_round: Whether the run takes the place of the model in `folder`, which is then kept in earlier/.
        old_labels: The name of each output of `init_from`, by label value. Outputs are carried over by name.
        new_labels: The same for this network.
    """

    def __init__(
        self,
        folder: str | Path,
        record: Record | None = None,
        *,
        init_from: str | Path | None = None,
        pretrained: str | None = None,
        seconds: float = 600,
        new_round: bool = False,
        old_labels: Mapping[Any, str] | None = None,
        new_labels: Mapping[Any, str] | None = None,
    ) -> None:
        self.folder, self.record, self.init_from, self.pretrained = Path(folder), record, init_from, pretrained
        self.seconds, self.new_round, self.old_labels, self.new_labels = seconds, new_round, old_labels, new_labels
        self.history: list[dict[str, Any]] = []
        self.extending, self.saved_at = False, time.time()

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.STARTED, self.start)
        trainer.add_event_handler(TrainerEvents.EPOCH_CLOSING, self.close_epoch)
        trainer.add_event_handler(TrainerEvents.STEP_CLOSING, self.save_if_overdue)
        trainer.add_event_handler(TrainerEvents.STOPPING, self.save)

    def start(self, trainer: Trainer) -> None:
        on_rank_zero(lambda: self._claim(trainer))
        if len(set(all_gather((self.folder / CHECKPOINT).exists))) > 1:
            raise UserError(f"Not every machine sees the same {self.folder}. Put the bundle on a shared disk.")
        if (self.folder / CHECKPOINT).exists() and not self.new_round:
            self._resume(trainer)
        elif self.init_from:
            self._transfer(trainer, Path(self.init_from))
        elif self.pretrained:
            say(load_imagenet(trainer.network, self.pretrained))
        self.saved_at = time.time()

    def close_epoch(self, trainer: Trainer) -> None:
        step, seconds = trainer.state.iteration, round(trainer.budget.spent, 2)
        self.history.append({"step": step, "seconds": seconds, "loss": trainer.mean_loss, "val_dice": None})
        self.history[-1] |= trainer.scores
        self.save(trainer, closing=True)
        if trainer.finished:
            say(describe_postprocessing(trainer.keep_largest, self.new_labels or {}))
            say(f"Finished after {step} steps. The weights are in {self.folder / WEIGHTS}.")

    def save(self, trainer: Trainer, closing: bool = False) -> None:
        on_rank_zero(lambda: self._write(trainer, closing))
        self.saved_at = time.time()

    def save_if_overdue(self, trainer: Trainer) -> None:
        if any(all_reduce_max(time.time() - self.saved_at > self.seconds)):
            self.save(trainer)

    def _transfer(self, trainer: Trainer, path: Path) -> None:
        loader: Any = trainer.data_loader
        shape = [len(loader.dataset[0]["image"]), *loader.patch_size]
        outputs = {"old_outputs": self.old_labels, "new_outputs": self.new_labels}
        say(transfer(trainer.network, read_state(path), path, input_shape=shape, **outputs))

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
        state |= {"finished": closing and trainer.finished, "extending": self.extending, "history": self.history}
        for part in ("optimizer", "handlers"):  # a scheduler may leave NumPy's numbers, which safe loading refuses
            state[part] = tree_map_only(np.generic, np.generic.item, state[part])
        if self.new_round:
            _keep(self.folder, moving=(*EXPORTS, BEST_WEIGHTS, HISTORY, CHECKPOINT))
        if self.record and not (self.folder / CHECKPOINT).exists():
            replace(self.record, finished=False, exported=self.new_round).save(self.folder)
        save_archive(state, self.folder / CHECKPOINT)
        self.new_round = False
        self._publish(trainer, state)

    def _publish(self, trainer: Trainer, state: dict[str, Any]) -> None:
        """Write the files that follow from the checkpoint `state`."""
        is_scored = bool(self.history) and self.history[-1]["step"] == state["step"]
        dice = self.history[-1]["val_dice"] if is_scored else None
        if state["finished"] or not state["extending"]:
            save_weights(trainer.network, self.folder / WEIGHTS)
            if self.record:
                _with_results(self.record, state, dice).save(self.folder)
        if is_scored and _is_best([row.get(trainer.key_metric) for row in self.history], trainer.metric_cmp_fn):
            save_weights(trainer.network, self.folder / BEST_WEIGHTS)
        write_json(self.folder / HISTORY, self.history)

    def _is_published(self) -> bool:
        with suppress(UserError):
            return read_json(self.folder / HISTORY) == self.history and (self.folder / WEIGHTS).exists()
        return False

    def _load(self, trainer: Trainer) -> dict[str, Any]:
        path = self.folder / CHECKPOINT
        advice = (
            f"To go on from the weights, train in a new `bundle_root` with `init_from` set to {self.folder / WEIGHTS}."
        )
        try:
            state = read_checkpoint(path)
        except UserError as error:
            raise UserError(f"Cannot resume: {error} {advice}") from error
        try:
            trainer.load_state_dict(state)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"Cannot resume from {path}: it belongs to another optimiser or network ({error!r:.200}). {advice}"
            ) from error
        return state

    def _resume(self, trainer: Trainer) -> None:
        state = self._load(trainer)
        step, budget = state["step"], trainer.budget
        self.history, self.extending = state["history"], state["extending"] or state["finished"]
        if not on_rank_zero(self._is_published):
            on_rank_zero(lambda: self._publish(trainer, state))
        on_rank_zero(lambda: self._repair(state))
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

    def _repair(self, state: dict[str, Any]) -> None:
        """Verify the weights. Those that a longer run is about to replace cannot be rebuilt, and are not needed."""
        if state["finished"] or not state["extending"]:
            repair_weights(self.folder)


def _with_results(record: Record, state: dict[str, Any], dice: float | None) -> Record:
    """Return `record` with what the training has found up to the checkpoint `state`."""
    profile = {key: value for key, value in record.profile.items() if key != "confidence"}
    if state.get("confidence") is not None:
        profile["confidence"] = state["confidence"]
    results = {"finished": state["finished"], "steps": state["step"], "keep_largest": state["keep_largest"]}
    return replace(record, **results, validation_dice=dice, profile=profile, exported=False)


def _is_best(scores: list[float | None], is_better: Callable[[float, float], bool]) -> bool:
    """Tell whether the last epoch has a score, and a better one than any earlier epoch."""
    *earlier, last = scores
    return last is not None and all(score is None or is_better(last, score) for score in earlier)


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
