"""Checkpoints in the formats of the PHTrans, Swin-Unet and BiFormer authors."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..base.errors import UserError
from .weights import State, load_strictly, without_surplus_classifiers

_BLOCK_NAMES = {".attn.": ".attention.", ".fc1.": ".0.", ".fc2.": ".2.", ".relative_position_bias": ".position"}


def convert_authors(state: State) -> tuple[State, dict[str, Any]]:
    """Return the tensors under our keys, and the constructor arguments that they imply. Our own pass through."""
    if "down_layers.0.conv_blocks.0.conv.weight" in state:
        state = {key: tensor for key, tensor in state.items() if not key.startswith("norm.")}  # Never used.
        state = _convert(state, _phtrans_names(state), state["down_layers.0.conv_blocks.0.conv.weight"].dim() - 2)
    elif "swin_unet.patch_embed.proj.weight" in state:
        state = convert_swin({key.removeprefix("swin_unet."): tensor for key, tensor in state.items()})
    elif "classifiers.levels.0.weight" not in state:
        raise UserError(
            f"These weights are neither PHTrans's nor Swin-Unet's: their keys begin with {list(state)[:3]}. "
            "Give a checkpoint that the authors' training or this package wrote."
        )
    is_phtrans = "encoder.0.convs.0.conv.weight" in state
    return state, {"input_projection": "downs.0.weight" in state} if is_phtrans else {}


def load_imported(network: nn.Module, state: State, source: str | Path) -> None:
    """Strictly load a state dict, converted or not, less the deep-supervision outputs that `network` lacks."""
    load_strictly(network, without_surplus_classifiers(convert_authors(state)[0], network), source)


def convert_swin(state: State) -> State:
    """Convert Swin-Unet, or the Swin classifier in Microsoft's layout, which names the encoder alike."""
    state = _convert(state, _swin_names(state), spatial_dims=2)
    for key, tensor in state.items():
        if re.match(r"downs\.[1-9]", key):  # Swin merges a 2 × 2 cell column by column.
            state[key] = tensor.unflatten(-1, (2, 2, -1)).transpose(-3, -2).flatten(-3)
    return state


def convert_biformer(state: State) -> State:
    """Convert the BiFormer classifier to the keys of BiUNet's encoder."""
    return _convert(state, _biformer_names(), spatial_dims=2)


def _phtrans_names(state: State) -> Iterator[tuple[str, str]]:
    last = _last_index(state, "up_layers")
    yield "down_layers.0.first_conv.", "downs.0."
    for i in range(last + 1):
        for position, part in enumerate(("conv", "norm")):
            yield f"down_layers.{i}.down_or_upsample.{position}.", f"downs.{i + 1}.{part}."
            yield f"up_layers.{i}.down_or_upsample.{position}.", f"ups.{i}.{part}."
        yield f"up_layers.{i}.deep_supervision.proj.", f"classifiers.levels.{last - i}."
        yield f"down_layers.{i}.", f"encoder.{i}."
        yield f"up_layers.{i}.", f"decoder.{i - 1}." if i else f"encoder.{last}."
    yield from {".conv_blocks.": ".convs.", ".swin_blocks.": ".swin.", ".instnorm.": ".norm."}.items()


def _swin_names(state: State) -> Iterator[tuple[str, str]]:
    for i in range(_last_index(state, "layers") + 1):
        yield f"layers.{i}.blocks.", f"encoder.{i}."
        yield f"layers.{i}.downsample.", f"downs.{i + 1}."
        yield f"layers_up.{i}.upsample.", f"decoder.{i}.up."
        yield f"layers_up.{i}.", f"decoder.{i - 1}." if i else "decoder.0.up."
        yield f"concat_back_dim.{i}.", f"decoder.{i - 1}.fuse."
    yield from {"patch_embed.proj.": "downs.0.conv.", "patch_embed.": "downs.0."}.items()
    yield from {"norm.": "encoder_norm.", "norm_up.": "decoder_norm.", "output.": "classifiers.levels.0."}.items()
    yield from {".reduction.": ".linear.", ".expand.": ".linear."}.items()


def _biformer_names() -> Iterator[tuple[str, str]]:
    yield from {"downsample_layers.": "downs.", "stages.": "encoder.", ".pos_embed.": ".position."}.items()
    yield from {".qkv.qkv.": ".qkv.", ".wo.": ".proj.", ".lepe.": ".context.", ".mlp.3.": ".mlp.2."}.items()
    for part in ("norm1", "attn", "norm2", "mlp"):
        yield f".{part}.", f".transformer.{part}."


def _last_index(state: State, name: str) -> int:
    return max((int(match[1]) for key in state if (match := re.match(rf"{name}\.(\d+)\.", key))), default=0)


def _convert(state: State, names: Iterator[tuple[str, str]], spatial_dims: int) -> State:
    """Rename, unfold the position tables and drop derived buffers. A name without a leading dot is a key's prefix."""
    rules = [*names, *_BLOCK_NAMES.items()]
    converted = {}
    for key, tensor in state.items():
        if key.endswith(("relative_position_index", "attn_mask")):
            continue
        if key.endswith("relative_position_bias_table"):
            tensor = _unfold_table(tensor, state.get(key.replace("bias_table", "index")), spatial_dims)
        for old, new in rules:
            if old.startswith(".") or key.startswith(old):
                key = key.replace(old, new, 1)
        converted[key] = tensor
    return converted


def _unfold_table(table: Tensor, index: Tensor | None, spatial_dims: int) -> Tensor:
    """(offsets, heads) → (1, heads, *offsets). The index tells the window; without one it must be a square or cube."""
    box = [round(len(table) ** (1 / spatial_dims))] * spatial_dims
    if index is not None:
        offsets = index[:, 0] - index[0, 0]
        for axis in reversed(range(spatial_dims)):  # Offsets rise evenly until a row of the window ends.
            size = int((offsets == torch.arange(len(offsets)) * math.prod(box[axis + 1 :])).sum())
            box[axis], offsets = 2 * size - 1, offsets[::size]
    if math.prod(box) != len(table):
        raise UserError("The checkpoint does not tell its window. Give it whole, with 'relative_position_index'.")
    return table.T.reshape(1, -1, *box)
