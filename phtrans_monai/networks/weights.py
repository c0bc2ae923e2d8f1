"""Reading weights without running code, and loading them without leaving any out in silence."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..base.errors import DamagedFile, UserError
from ..base.files import verify_archive

State = dict[str, Tensor]


def read_state(path: str | Path) -> State:
    """Read the tensors of a safetensors file or a PyTorch checkpoint, bare or under one of the usual keys.

    Args:
        path: The file. A checkpoint that fails its own checksums raises `DamagedFile`.
    """
    content = read_checkpoint(path)
    for wrapper in ("state_dict", "model", "network_weights"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not (isinstance(content, dict) and content and all(isinstance(value, Tensor) for value in content.values())):
        raise UserError(f"{path} holds no state dict: expected named tensors, bare or under 'state_dict' or 'model'.")
    return {str(key).removeprefix("module."): value for key, value in content.items()}


def read_checkpoint(path: str | Path) -> Any:
    """Verify a file of tensors and plain values, and read all of it onto the CPU without running any code in it."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no weights file at {path}.")
    try:
        return _read(path)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"Refused {path}: it is damaged, or holds objects other than tensors, which could run code. "
            "Ask its maker for the bare state dict."
        ) from error
    except DamagedFile:
        raise
    except Exception as error:  # The readers raise all kinds for files that are not theirs.
        raise UserError(
            f"Cannot read {path} as weights ({error!r:.200}). Give a PyTorch checkpoint or a safetensors file."
        ) from error


def load_strictly(network: nn.Module, state: State, source: str | Path) -> None:
    """Load every tensor, or change nothing and say what does not fit. `source` names the weights in that message."""
    own = network.state_dict()
    problems = {
        "missing": [key for key in own if key not in state],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [
            f"{key} is {list(state[key].shape)} instead of {list(own[key].shape)}"
            for key in own
            if key in state and state[key].shape != own[key].shape
        ],
    }
    lines = [f"  {len(keys)} {kind}, such as: {'; '.join(keys[:3])}" for kind, keys in problems.items() if keys]
    if lines:
        advice = "Give the network the settings that these weights were trained with."
        raise UserError("\n".join([f"The tensors of {source} do not fit the network:", *lines, advice]))
    network.load_state_dict(state)


def without_surplus_classifiers(state: State, network: nn.Module) -> State:
    """Drop the deep-supervision outputs that `network` lacks."""
    own = network.state_dict()
    return {key: tensor for key, tensor in state.items() if key in own or not key.startswith("classifiers.")}


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK" or zipfile.is_zipfile(file)  # Damage may have taken either end.
    if is_archive:  # Files from before PyTorch 1.6 are not, and have no checksums.
        verify_archive(path)
    # nnU-Net stores its scores as numpy scalars, which numpy 1 rebuilds under another name.
    scalar = np.float64().__reduce__()[0]
    number_types = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    allowed: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *number_types]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, map_location="cpu", weights_only=True)
