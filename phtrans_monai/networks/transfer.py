"""Starting a network from the weights of one that had other input channels, labels or windows."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..base.label_names import name_key
from .resizing import resize_kernel, resize_position_table
from .tracing import output_layers
from .weights import State, load_strictly, without_surplus_classifiers

Outputs = Mapping[Any, str]  # from label values to names, in the order of a network's output channels


def transfer(
    network: nn.Module,
    state: State,
    source: str | Path = "the earlier model",
    *,
    old_outputs: Outputs | None = None,
    new_outputs: Outputs | None = None,
    input_shape: Sequence[int] | None = None,
) -> str:
    """Load the weights of the same architecture, adapted to the network, and return a report for the user.

    Args:
        network: The network to load them into.
        state: The earlier model's state dict.
        source: What to call the earlier model in messages.
        old_outputs: The label value and name of each output channel of the earlier model, in order.
        new_outputs: The same for `network`. A label that both have keeps its output weights, and the others start
            fresh. Without the names, an output layer is kept only if its shape is the same.
        input_shape: The number of channels, then the size of the patch, for finding a foreign network's output layers.
    """
    own, state = network.state_dict(), without_surplus_classifiers(state, network)
    heads = output_layers(network, input_shape).values()
    origins = match_outputs(old_outputs, new_outputs) if old_outputs and new_outputs else None
    adapted, outputs, fresh = {}, {}, set()
    for key, new in own.items():
        old, layer = state.get(key), network.get_submodule(key.rpartition(".")[0])
        if layer in heads:
            if old is not None and origins is not None and old_outputs:
                axis = int(getattr(layer, "transposed", False) and new.dim() > 1)
                old = _moved_rows(old, new, axis, origins, len(old_outputs))
            outputs[key] = old if old is not None and old.shape == new.shape else new
            fresh |= {layer} if outputs[key] is new else set()
        elif old is not None and (resized := _resized(key, old, new)) is not None:
            adapted[key] = resized
    load_strictly(network, state | adapted | outputs, source)
    report = (
        f"Took the weights of {source}; {len(adapted)} tensors were adapted to other channels or windows, and "
        f"{len(fresh)} output layers start fresh."
    )
    unmatched = [name for name, row in zip((new_outputs or {}).values(), origins or [], strict=False) if row is None]
    return f"{report} The earlier model had no output for: {', '.join(unmatched)}." if unmatched else report


def match_outputs(old: Outputs, new: Outputs) -> list[int | None]:
    """For each new output, find the channel of the old one that means the same, or None.

    Labels are the same if their names are, as `name_key` compares them. Where either name is a placeholder such
    as "label 3", or the value is the background's, the values decide.
    """
    old_names, new_names = ({int(value): _plain(name) for value, name in each.items()} for each in (old, new))

    def origin(value: int, name: str) -> int | None:
        before = old_names.get(value)
        if before is not None and (value == 0 or before == name):
            return value
        if name and name in old_names.values():
            return next(other for other, known in old_names.items() if known == name)
        is_free = before == "" or (not name and before not in new_names.values())
        return value if before is not None and is_free else None

    channels: dict[int | None, int] = {value: channel for channel, value in enumerate(old_names)}
    return [channels.get(origin(value, name)) for value, name in new_names.items()]


def _plain(name: str) -> str:
    """Reduce a name to what tells it from others, and a placeholder to nothing."""
    return "" if re.fullmatch(r"label[\W_]*\d+", name.casefold()) else name_key(name)


def _moved_rows(old: Tensor, new: Tensor, axis: int, origins: list[int | None], old_count: int) -> Tensor:
    """Put the rows of `old` that `origins` names into a copy of `new`. A tensor without such rows stays as it is.

    A layer that gives a block of voxels at once has all its outputs for one voxel, then for the next.
    """
    if new.dim() == 0 or old.dim() != new.dim() or old.shape[axis] % old_count or new.shape[axis] % len(origins):
        return old
    result = new.cpu().clone()
    old_rows = old.movedim(axis, 0).unflatten(0, (-1, old_count)).transpose(0, 1)
    new_rows = result.movedim(axis, 0).unflatten(0, (-1, len(origins))).transpose(0, 1)
    if old_rows.shape[1:] != new_rows.shape[1:]:
        return old
    for row, origin in enumerate(origins):
        if origin is not None:
            new_rows[row] = old_rows[origin]
    return result


def _resized(key: str, old: Tensor, new: Tensor) -> Tensor | None:
    """Fit a position table to another window, or a kernel to other input channels. Any other tensor gives None."""
    if old.shape == new.shape or old.dim() != new.dim():
        return None
    if key.endswith("position_table"):
        return resize_position_table(old, new.shape)
    # If this is not an input layer, the layer before it has other outputs, and is refused.
    return resize_kernel(old, new.shape) if (len(old), old.shape[2:]) == (len(new), new.shape[2:]) else None
