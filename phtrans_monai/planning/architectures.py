"""The networks that can be planned, their sizes, and each one's arguments for a pyramid and a size."""

import inspect
import pydoc
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from monai.networks.nets import DynUNet
from torch import nn

from ..base.errors import UserError, suggest
from ..networks import SwinUNet
from .grids import Pyramid

PACKAGE = "phtrans_monai"
SWIN_TINY_WIDTH = 96
DATA_ARGUMENTS = {  # what the data decide, under each name that constructors commonly give it
    "spatial_dims": ("spatial_dims",),
    "in_channels": ("in_channels", "input_channels", "in_chans", "n_channels", "num_channels"),
    "out_channels": ("out_channels", "output_channels", "num_classes", "n_classes", "classes"),
    "img_size": ("img_size", "image_size"),
}


@dataclass(frozen=True)
class Size:
    """One row of sizes.yaml, which explains the fields."""

    work: float
    voxels: int
    batch: int
    levels: int
    rate: float
    adamw: float = 1
    width: int = 0
    widest: int = 0
    deep: bool = False
    coarseness: float = 0
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Architecture:
    """A network class and the sizes in which it can be planned.

    Attributes:
        name: What the user calls it.
        target: Its `_target_` in a config.
        network: The class.
        sizes: For each number of dimensions that it has, its sizes from the smallest to the largest.
        references: The papers that describe it.
    """

    name: str
    target: str
    network: type[nn.Module]
    sizes: dict[int, list[Size]]
    references: list[str]

    @property
    def is_foreign(self) -> bool:
        """Whether the network comes from elsewhere, so that it may not take every size of patch."""
        return not self.target.startswith(f"{PACKAGE}.")

    @property
    def can_fold(self) -> bool:
        """Whether the network can fold blocks of voxels into channels."""
        return not self.is_foreign and "space_to_depth" in inspect.signature(self.network).parameters

    def sizes_in(self, dims: int) -> list[Size]:
        """Return the sizes for a number of dimensions, or raise a UserError if there are none."""
        if dims not in self.sizes:
            raise UserError(f"`dims` is {dims}, but {self.name} has {' or '.join(map(str, self.sizes))} dimensions.")
        return self.sizes[dims]

    def data_arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        """Keep those of `values`, keyed as `DATA_ARGUMENTS` is, that the constructor takes, under its own names."""
        taken, arguments = inspect.signature(self.network).parameters, {}
        for meaning, names in DATA_ARGUMENTS.items():
            if found := [name for name in names if name in taken]:
                arguments[found[0]] = values[meaning]
            elif meaning.endswith("channels"):
                raise UserError(f"The constructor of {self.name} needs an argument called {' or '.join(names)}.")
        return arguments

    def arguments(self, pyramid: Pyramid, size: Size, regularised: bool) -> dict[str, Any]:
        """Return the other arguments. A user's class keeps its defaults, and gets only those that it must have."""
        if self.network is SwinUNet:
            return _swin_unet(pyramid, size, regularised)
        if size.arguments:
            return size.arguments
        if self.network is DynUNet:
            return _dynunet(pyramid, size)
        taken = inspect.signature(self.network).parameters
        wanted = [name for name in taken if not self.is_foreign or taken[name].default is inspect.Parameter.empty]
        return {name: value for name, value in _u_shaped(pyramid, size, regularised).items() if name in wanted}


def find_architecture(name: str) -> Architecture:
    """Look up a network by its name in sizes.yaml, or import a user's `module.Class`."""
    tables = _tables()
    named = {key: table for key, table in tables.items() if "class" in table}
    if name not in named and "." not in name:
        raise UserError(f"There is no network called '{name}'. {suggest(name, named)} Or give your own module.Class.")
    table = named.get(name, tables["own"])
    sizes = {dims: [Size(**row) for row in rows] for dims, rows in table.items() if dims in (2, 3)}
    target = table.get("class", name)
    return Architecture(name, target, _import_class(target), sizes, table.get("references", []))


@cache
def _tables() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("sizes.yaml").read_bytes())


def _import_class(target: str) -> type[nn.Module]:
    """Import a class as MONAI will when it reads the config."""
    try:
        found = pydoc.locate(target)
    except pydoc.ErrorDuringImport as error:
        raise UserError(f"Cannot import the network {target}: {error}") from error
    if found is None:
        raise UserError(
            f"Cannot find the network {target}. Give it as module.Class, and install that module or add its folder to "
            "PYTHONPATH."
        )
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise UserError(f"{target} is not a network. Give a subclass of torch.nn.Module, as module.Class.")
    return found


def _widths(pyramid: Pyramid, size: Size) -> list[int]:
    return [min(size.width * 2**level, size.widest) for level in range(len(pyramid.kernels))]


def _u_shaped(pyramid: Pyramid, size: Size, regularised: bool) -> dict[str, Any]:
    channels = _widths(pyramid, size)
    hybrid = channels[2:] if size.deep else channels[2:][-2:]
    return {
        "channels": channels,
        "strides": pyramid.strides,
        "kernels": pyramid.kernels,
        "decoder_kernels": pyramid.kernels[:-1],
        "transposed_bias": True,
        "heads": [width // 32 for width in hybrid],
        "window": pyramid.window,
        "mlp_ratio": 4 if size.deep else 2,
        "dropout": 0.1 if regularised else 0.0,
        "drop_path": 0.2 if regularised else 0.0,
        "residual": not size.deep,
        "decoder_convs": 2 if size.deep else 1,
        "deep_supervision": min(3 if size.deep else 2, len(channels) - 2),
        **({"space_to_depth": list(pyramid.block)} if pyramid.block else {}),
    }


def _dynunet(pyramid: Pyramid, size: Size) -> dict[str, Any]:
    return {
        "kernel_size": pyramid.kernels,
        "strides": [[1] * len(pyramid.patch), *pyramid.strides],
        "upsample_kernel_size": pyramid.strides,
        "filters": _widths(pyramid, size),
    }


def _swin_unet(pyramid: Pyramid, size: Size, regularised: bool) -> dict[str, Any]:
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
        "drop_path": 0.2 if regularised else 0.0,
        "deep_supervision": min(3, stages - 1) if len(pyramid.patch) == 3 else 0,
    }
