"""Reading weights without running code, and loading them without leaving any out in silence."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..base.errors import UserError
from .resizing import resize_kernel, resize_position_table

State = dict[str, Tensor]


def read_state(path: str | Path) -> State:
    """The tensors in a safetensors file or a PyTorch checkpoint, bare or under 'state_dict' or 'model'."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"There is no weights file at {path}.")
    try:
        content = _read(path)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"Refused {path}: it is damaged, or holds objects other than tensors, which could run code. "
            "Ask its maker for the bare state dict."
        ) from error
    except Exception as error:  # The readers raise all kinds for damaged files.
        raise UserError(f"Cannot read {path} as weights. Copy or download it again. ({error!r:.200})") from error
    for wrapper in ("state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not (isinstance(content, dict) and content and all(isinstance(value, Tensor) for value in content.values())):
        raise UserError(f"{path} holds no state dict: expected named tensors, bare or under 'state_dict' or 'model'.")
    return {str(key).removeprefix("module."): value for key, value in content.items()}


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


def transfer(network: nn.Module, state: State, source: str | Path = "the earlier model") -> str:
    """Load weights of the same architecture with other input channels, classes or windows. Returns a report."""
    own = network.state_dict()
    state = without_surplus_classifiers(state, network)
    adapted, fresh = {}, {}
    for key, new in own.items():
        old = state.get(key)
        if key.startswith("classifiers.") and (old is None or old.shape != new.shape):
            fresh[key] = new
        elif old is None or old.shape == new.shape or old.dim() != new.dim():
            continue
        elif key.endswith("position_table"):
            adapted[key] = resize_position_table(old, new.shape)
        elif (len(old), old.shape[2:]) == (len(new), new.shape[2:]):
            # Other input channels. In any layer but the first, the layer before it will be refused.
            adapted[key] = resize_kernel(old, new.shape)
    load_strictly(network, state | adapted | fresh, source)
    layers = {key.rpartition(".")[0] for key in fresh}
    return (
        f"Took {len(own) - len(fresh)} of {len(own)} tensors from {source}; {len(adapted)} were adapted to other "
        f"channels or windows, and {len(layers)} output layers start fresh."
    )


def without_surplus_classifiers(state: State, network: nn.Module) -> State:
    """Drop the deep-supervision outputs that `network` lacks."""
    own = network.state_dict()
    return {key: tensor for key, tensor in state.items() if key in own or not key.startswith("classifiers.")}


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    # nnU-Net stores its scores as numpy scalars, which numpy 1 rebuilds under another name.
    scalar = np.float64().__reduce__()[0]
    number_types = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    allowed: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, *number_types]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, map_location="cpu", weights_only=True)
