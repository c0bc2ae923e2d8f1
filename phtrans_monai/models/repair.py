"""Writing weights and checkpoints, and rebuilding damaged weights from the checkpoint beside them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..base.errors import DamagedFile, UserError
from ..base.files import atomic, verify_archive, writing
from ..base.progress import say
from .record import CHECKPOINT, RECORD, WEIGHTS, Record

DAMAGED_WEIGHTS = "model.pt.damaged"


def repair_weights(folder: Path) -> None:
    """Verify the weights in `folder`, and rewrite damaged or missing ones from a sound checkpoint of the same step.

    Raises:
        DamagedFile: If the weights are damaged and no checkpoint holds them. Missing ones are left to the caller.
    """
    path, damage = folder / WEIGHTS, None
    if path.exists():
        try:
            return verify_archive(path)
        except DamagedFile as error:
            damage = error
    if (weights := _weights_in_checkpoint(folder)) is None:
        if damage:
            raise damage
        return None
    if damage:
        say(f"{path} is damaged. It is set aside as {DAMAGED_WEIGHTS}, and written again from {CHECKPOINT}.")
        with writing(path):
            path.replace(folder / DAMAGED_WEIGHTS)
    else:
        say(f"{path} is missing, and is written again from {CHECKPOINT}.")
    return _save_tensors(weights, path)


def _weights_in_checkpoint(folder: Path) -> dict[str, Tensor] | None:
    """Return the checkpoint's weights if they are those that the record describes. A longer run's are ahead of it."""
    if not ((folder / CHECKPOINT).exists() and (folder / RECORD).exists()):
        return None
    try:
        state = read_checkpoint(folder / CHECKPOINT)
    except UserError:
        return None
    return state["model"] if state["step"] == Record.load(folder).steps else None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint once its content is known to agree with its checksums."""
    verify_archive(path)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler raises all kinds
        raise DamagedFile(f"{path} is damaged: {error!r:.200}. Restore it from a copy.") from error
    if not (isinstance(state, dict) and {"model", "step"} <= state.keys()):
        raise UserError(f"{path} is not a checkpoint of this package.")
    return state


def save_weights(network: nn.Module, path: Path) -> None:
    """Write a network's bare state dict so that it loads on any device."""
    _save_tensors(network.state_dict(), path)


def _save_tensors(state: Mapping[str, Tensor], path: Path) -> None:
    save_archive({key: tensor.cpu().contiguous() for key, tensor in state.items()}, path)


def save_archive(content: Any, path: Path) -> None:
    """Do what `torch.save` does, but so that the file is either whole or absent."""
    with atomic(path) as partial, partial.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides the system's error behind its own
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
