"""Choosing the largest network that the time budget and the device's memory allow."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from ..base.errors import UserError, suggest
from .architectures import ARCHITECTURES, Size
from .fingerprint import Fingerprint
from .grids import pyramid, target_spacing
from .machine import activation_bytes, free_memory, operations_per_second

MEMORY_SHARE = 0.5  # of free memory for activations in float32; mixed precision needs less


@dataclass(frozen=True)
class Plan:
    network: type[torch.nn.Module]
    arguments: dict[str, Any]
    spacing: list[float]
    patch: list[int]
    batch: int
    size: Size


def sizes_of(network: str, dims: int) -> list[Size]:
    table = yaml.safe_load(Path(__file__).with_name("sizes.yaml").read_bytes())
    if network not in table:
        raise UserError(f"There is no network called '{network}'. {suggest(network, table)}")
    if dims not in table[network]:
        raise UserError(f"Networks have 2 or 3 dimensions, not {dims}.")
    return [Size(**row) for row in table[network][dims]]


def make_plan(prints: Fingerprint, network: str, dims: int, minutes: float, device: torch.device) -> Plan:
    work = operations_per_second(device) * 60 * minutes / 1e12
    smallest, *larger = (_sized(prints, network, dims, size) for size in sizes_of(network, dims) if size.work <= work)
    room = MEMORY_SHARE * free_memory(device)
    return next((plan for plan in reversed(larger) if _batch_bytes(plan, prints) <= room), smallest)


def _sized(prints: Fingerprint, name: str, dims: int, size: Size) -> Plan:
    network, arguments = ARCHITECTURES[name]
    spacing = target_spacing(prints, dims, size.voxels)
    levels = pyramid(prints, spacing, size.voxels, size.levels)
    batch = size.batch * min(4, max(1, size.voxels // math.prod(levels.patch)))  # small scans leave room for more
    return Plan(network, arguments(levels, size), spacing.tolist(), levels.patch, batch, size)


def _batch_bytes(plan: Plan, prints: Fingerprint) -> int:
    channels, classes = len(prints.cases[0].lowest), len(prints.values) + 1
    with torch.device("meta"):
        network = plan.network(len(plan.patch), channels, classes, plan.patch, **plan.arguments)
    loss = 4 * 4 * classes * math.prod(plan.patch)  # logits, their softmax, and the gradients of both
    return plan.batch * (activation_bytes(network, [channels, *plan.patch]) + loss)
