"""nnU-Net v2's networks as our `UNet`: its arguments from their plans, and its weights from their state dicts."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..base.errors import UserError
from .weights import State

PACKAGE = "dynamic_network_architectures."
PLAIN, RESIDUAL = "PlainConvUNet", "ResidualEncoderUNet"
SIZES = {"features_per_stage", "kernel_sizes", "strides", "n_blocks_per_stage", "n_conv_per_stage_decoder"}
WITHOUT_EFFECT = {"n_stages", "conv_op", "conv_bias", "dropout_op", "dropout_op_kwargs"}  # or evident from the weights

# Their names for a tensor, and ours. Theirs count convolutions from 0, and ours from 1.
RENAMED = {
    r"encoder\.stages\.(\d+)\.0\.convs\.(?P<index>\d)\.(conv|norm)": "encoder.{0}.{layer}",
    r"encoder\.stem\.convs\.(?P<index>\d)\.(conv|norm)": "stem.{layer}",
    r"encoder\.stages\.(\d+)\.blocks\.(\d+)\.conv(\d)\.conv": "encoder.{0}.{1}.convs.conv{2}.conv",
    r"encoder\.stages\.(\d+)\.blocks\.(\d+)\.conv(\d)\.norm": "encoder.{0}.{1}.convs.norm{2}",
    r"encoder\.stages\.(\d+)\.blocks\.(\d+)\.skip\.\d\.(conv|norm)": "encoder.{0}.{1}.shortcut.{2}",
    r"decoder\.stages\.(\d+)\.convs\.(?P<index>\d)\.(conv|norm)": "decoder.{0}.conv_block.{layer}",
    r"decoder\.transpconvs\.(\d+)": "decoder.{0}.transp_conv.conv",
}
HEAD = re.compile(r"decoder\.seg_layers\.(\d+)")
# Tensors that they list twice, and the biases that an instance norm cancels.
NEEDLESS = re.compile(r"^decoder\.encoder\.|\.all_modules\.|\.conv\.bias$")


def unet_arguments(configuration: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of the `UNet` that equals the network of one configuration in nnU-Net's plans."""
    architecture = configuration.get("architecture") or _from_old_plans(configuration)
    name, given = architecture["network_class_name"], architecture["arch_kwargs"]
    if not name.startswith(PACKAGE) or (kind := name.rpartition(".")[2]) not in (PLAIN, RESIDUAL):
        raise UserError(f"Its network is {name}, but only nnU-Net's own {PLAIN} and {RESIDUAL} can be imported.")
    for key, value in given.items():
        if key not in SIZES | WITHOUT_EFFECT and not _is_stock(key, value):
            raise UserError(f"Its network has `{key}` set to {value}, but only nnU-Net's stock layers can be imported.")
    decoder_convs, *others = set(given["n_conv_per_stage_decoder"])
    if others or set(given["strides"][0]) != {1}:
        raise UserError("Its network has a stride in its first stage, or decoder stages of different depths.")
    sizes = {key: np.array(given[key], int).tolist() for key in SIZES & given.keys()}  # MONAI would evaluate text
    return {
        "channels": sizes["features_per_stage"],
        "strides": sizes["strides"][1:],
        "kernels": sizes["kernel_sizes"],
        "residual_blocks": sizes["n_blocks_per_stage"] if kind == RESIDUAL else None,
        "decoder_kernels": sizes["kernel_sizes"][:-1],
        "decoder_convs": int(decoder_convs),
        "transposed_bias": bool(given.get("conv_bias")),
        "deep_supervision": max(0, len(sizes["strides"]) - 3),  # nnU-Net gives its coarsest output no weight
    }


def convert_nnunet(state: State) -> State:
    """Rename nnU-Net's tensors to `UNet`'s. Those that have no place there keep their names, so that loading fails."""
    state = {key.removeprefix("module.").removeprefix("_orig_mod."): tensor for key, tensor in state.items()}
    finest = max((int(found[1]) for key in state if (found := HEAD.match(key))), default=0)
    return {_renamed(key, finest): tensor for key, tensor in state.items() if not NEEDLESS.search(key)}


def _renamed(key: str, finest: int) -> str:
    module, _, tensor = key.rpartition(".")
    if found := HEAD.fullmatch(module):
        return f"classifiers.levels.{finest - int(found[1])}.{tensor}"
    for theirs, ours in RENAMED.items():
        if found := re.fullmatch(theirs, module):
            number = int(found.groupdict().get("index", 0)) + 1
            layer = f"conv{number}.conv" if module.endswith("conv") else f"norm{number}"
            return f"{ours.format(*found.groups(), layer=layer)}.{tensor}"
    return key


def _is_stock(key: str, value: Any) -> bool:
    match key:
        case "n_conv_per_stage":
            return set(value) == {2}
        case "norm_op":
            return value.rpartition(".")[2] in ("InstanceNorm2d", "InstanceNorm3d")
        case "norm_op_kwargs":
            return {"eps": 1e-5} | value == {"eps": 1e-5, "affine": True}
        case "nonlin":
            return value.rpartition(".")[2] == "LeakyReLU"
        case "nonlin_kwargs":
            return (value or {}).get("negative_slope", 0.01) == 0.01
    return False


def _from_old_plans(configuration: Mapping[str, Any]) -> dict[str, Any]:
    """Older plans name the class and give its sizes among the other settings."""
    name, depths = configuration["UNet_class_name"], configuration["n_conv_per_stage_encoder"]
    first, most = configuration["UNet_base_num_features"], configuration["unet_max_num_features"]
    arguments = {
        "features_per_stage": [min(first * 2**stage, most) for stage in range(len(depths))],
        "kernel_sizes": configuration["conv_kernel_sizes"],
        "strides": configuration["pool_op_kernel_sizes"],
        "n_conv_per_stage" if name == PLAIN else "n_blocks_per_stage": depths,
        "n_conv_per_stage_decoder": configuration["n_conv_per_stage_decoder"],
        "conv_bias": True,
    }
    return {"network_class_name": PACKAGE + name, "arch_kwargs": arguments}
