"""Each network's arguments for a pyramid and a size."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from ..networks import SwinUNet
from .grids import Pyramid

SWIN_TINY_WIDTH = 96


@dataclass(frozen=True)
class Size:
    """One row of sizes.yaml."""

    work: float
    voxels: int
    batch: int
    levels: int
    rate: float
    width: int = 0
    widest: int = 0
    thorough: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)


def arguments_for(network: type[nn.Module], pyramid: Pyramid, size: Size) -> dict[str, Any]:
    """Those that `size` lists or, failing that, those of a U-shaped network that the constructor has."""
    if network is SwinUNet:
        return _swin_unet(pyramid, size)
    taken = inspect.signature(network).parameters
    return size.arguments or {name: value for name, value in _u_shaped(pyramid, size).items() if name in taken}


def _u_shaped(pyramid: Pyramid, size: Size) -> dict[str, Any]:
    channels = [min(size.width * 2**level, size.widest) for level in range(len(pyramid.kernels))]
    hybrid = channels[2:] if size.thorough else channels[2:][-2:]
    return {
        "channels": channels,
        "strides": pyramid.strides,
        "kernels": pyramid.kernels,
        "heads": [width // 32 for width in hybrid],
        "window": pyramid.window,
        "mlp_ratio": 4 if size.thorough else 2,
        "dropout": 0.1 if size.thorough else 0.0,
        "drop_path": 0.2 if size.thorough else 0.0,
        "deep_supervision": min(3, len(channels) - 2) if size.thorough else 0,
    }


def _swin_unet(pyramid: Pyramid, size: Size) -> dict[str, Any]:
    is_tiny = size.width == SWIN_TINY_WIDTH
    embedded = 2 if is_tiny and len(pyramid.strides) > 2 else 1  # halvings that the patch embedding makes at once
    stages = len(pyramid.strides) - embedded + 1
    return {
        "patch_size": np.prod(pyramid.strides[:embedded], axis=0).tolist(),
        "embed_dim": size.width,
        "depths": [2] * stages,
        "heads": [size.width // (32 if is_tiny else 24) * 2**stage for stage in range(stages)],
        "window": pyramid.window,
        "strides": pyramid.strides[embedded:],
        "mlp_ratio": 4 if is_tiny else 2,
        "drop_path": 0.2 if size.thorough else 0.0,
        "deep_supervision": min(3, stages - 1) if len(pyramid.patch) == 3 else 0,
    }
