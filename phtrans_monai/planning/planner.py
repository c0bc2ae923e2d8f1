"""Choosing the largest network that the time budget and the device's memory allow."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from .. import networks
from ..base.errors import UserError, suggest
from .architectures import Size, arguments_for
from .fingerprint import Fingerprint
from .grids import median_shape, pyramid, target_spacing
from .machine import activation_bytes, free_memory, operations_per_second
from .views import crop_size, tile_spacing

MEMORY_SHARE = 0.5  # of free memory for activations in float32; mixed precision needs less


@dataclass(frozen=True)
class Plan:
    network: type[torch.nn.Module]
    arguments: dict[str, Any]
    spacing: list[float] | None  # None: pictures are resized to the patch
    crop: int | None  # around the object, which a first stage finds
    patch: list[int]
    batch: int
    size: Size


def sizes_of(network: str, dims: int) -> list[Size]:
    if dims not in (known := dimensions_of(network)):
        raise UserError(f"`dims` is {dims}, but {network} has {' or '.join(map(str, known))} dimensions.")
    return [Size(**row) for row in _table(network)[dims]]


def dimensions_of(network: str) -> list[int]:
    return [key for key in _table(network) if key != "class"]


def _table(network: str) -> dict[Any, Any]:
    tables = yaml.safe_load(Path(__file__).with_name("sizes.yaml").read_bytes())
    if network not in tables:
        raise UserError(f"There is no network called '{network}'. {suggest(network, tables)}")
    return tables[network]


def make_plan(prints: Fingerprint, network: str, dims: int, minutes: float, device: torch.device) -> Plan:
    work = operations_per_second(device) * 60 * minutes / 1e12
    smallest, *larger = (_sized(prints, network, dims, size) for size in sizes_of(network, dims) if size.work <= work)
    room = MEMORY_SHARE * free_memory(device)
    return next((plan for plan in reversed(larger) if _batch_bytes(plan, prints) <= room), smallest)


def _sized(prints: Fingerprint, name: str, dims: int, size: Size) -> Plan:
    network = getattr(networks, _table(name)["class"])
    crop = crop_size(prints) if prints.pictures and name == "pdau_net" else None
    if prints.pictures:
        spacing = None if crop else tile_spacing(prints, size.voxels)
    else:
        spacing = target_spacing(prints, dims, size.voxels)
    if spacing is None:
        levels = pyramid(np.full(2, float(math.isqrt(size.voxels))), np.ones(2), size.voxels, size.levels)
    else:
        levels = pyramid(median_shape(prints, spacing), spacing, size.voxels, size.levels)
    batch = size.batch * min(4, max(1, size.voxels // math.prod(levels.patch)))  # small scans leave room for more
    arguments = arguments_for(network, levels, size)
    return Plan(network, arguments, None if spacing is None else spacing.tolist(), crop, levels.patch, batch, size)


def _batch_bytes(plan: Plan, prints: Fingerprint) -> int:
    channels, classes = len(prints.cases[0].lowest), len(prints.values) + 1
    with torch.device("meta"):
        network = plan.network(len(plan.patch), channels, classes, plan.patch, **plan.arguments)
    loss = 4 * 4 * classes * math.prod(plan.patch)  # logits, their softmax, and the gradients of both
    return plan.batch * (activation_bytes(network, [channels, *plan.patch]) + loss)
