"""Choosing the largest network that the time budget and the device's memory allow."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..base.errors import UserError
from ..networks import PDAUNet, validate_network
from .architectures import Architecture, Size, find_architecture
from .cost import StepCost, step_cost
from .fingerprint import Fingerprint
from .grids import Pyramid, folded_pyramid, median_shape, pyramid, target_spacing
from .machine import operations_per_second, room_for_a_step
from .scale import BLOCK, FOLDED_VOXELS, Trust, coarse_stage, is_keyhole, wide_spacing
from .views import crop_size, tile_spacing

EFFICIENCY = 0.45  # the share of the matrix-product rate that a whole training reaches; a rough figure
REGULARISED_PASSES = 20  # over the training cases, from which a network starts to learn them by heart
REGULARISED_WORK = 100  # in the units of sizes.yaml; a shorter run has too few steps for that
DEFORMED_PATCHES = 30  # of each volume, from which it must be deformed, or a network would learn its shapes by heart
DEFORMED_WORK = 25  # a shorter run is over before that
GPU_WORK = 10_000  # the rows from here on keep nnU-Net's movements
COARSE_VOXELS = 200_000  # of a coarse stage's patch, at most
MULTIPLES = (1, 8, 16, 32, 64, 128)  # that a foreign network may ask of the sides of its patch


@dataclass(frozen=True)
class Plan:
    """A network, and the patches that it trains on.

    Attributes:
        architecture: The kind of network.
        size: Its row of sizes.yaml.
        pyramid: The patch, with the strides and kernels that suit it.
        spacing: That of the patch's axes, in mm. With None, whole pictures or crops are resized to the patch.
        crop: The side in pixels of a square around the object, which a first stage finds.
        batch: The number of patches in a step.
        mirrored: Whether the run passes over the cases so often that volumes are worth mirroring.
        deformed: Whether it sees each volume so often that its patches are stretched and bent.
        regularised: Whether it has dropout and strong augmentation, which take the place of deformation.
        coarse: A first stage that sees all the labels at once, and what the second may take from it.
    """

    architecture: Architecture
    size: Size
    pyramid: Pyramid
    spacing: list[float] | None
    crop: int | None
    batch: int
    mirrored: bool = False
    deformed: bool = False
    regularised: bool = False
    coarse: "tuple[Plan, Trust] | None" = None

    @property
    def network(self) -> type[nn.Module]:
        """The network's class."""
        return self.architecture.network

    @property
    def patch(self) -> list[int]:
        """The size of a patch, in voxels."""
        return self.pyramid.patch

    @property
    def arguments(self) -> dict[str, Any]:
        """The network's arguments, but for those that the data decide."""
        return self.architecture.arguments(self.pyramid, self.size, self.regularised)

    def build(self, channels: int, classes: int) -> nn.Module:
        """Build the network for tracing. Ours get no weights, but a foreign constructor may need real tensors."""
        data = {"spatial_dims": len(self.patch), "in_channels": channels, "out_channels": classes}
        arguments = self.architecture.data_arguments(data | {"img_size": self.patch}) | self.arguments
        with torch.random.fork_rng(devices=[]), nullcontext() if self.architecture.is_foreign else torch.device("meta"):
            try:
                return self.network(**arguments)
            except (TypeError, ValueError) as error:
                raise UserError(
                    f"Cannot build {self.architecture.name} from {', '.join(arguments)}: {error}. Plan a subclass "
                    "that fills in its other arguments."
                ) from error


def make_plan(fingerprint: Fingerprint, network: str, dims: int, minutes: float, device: torch.device) -> Plan:
    """Plan the largest size of a network that the time allows and that fits in memory, or else the smallest.

    Args:
        fingerprint: The measures of the training cases.
        network: A name from sizes.yaml, or module.Class.
        dims: 2 or 3.
        minutes: The time that training may take.
        device: The device that it will train on, whose speed and free memory are measured now.
    """
    architecture, work = find_architecture(network), operations_per_second(device) * 60 * minutes / 1e12
    smallest, *larger = (size for size in architecture.sizes_in(dims) if size.work <= work)
    for size in reversed(larger):
        plan = plan_of_size(fingerprint, architecture, dims, size)
        if (cost := _cost(plan, fingerprint, device)).memory <= room_for_a_step(device):
            return _guarded_against_overfitting(plan, fingerprint, work, cost)
    plan = plan_of_size(fingerprint, architecture, dims, smallest)
    if work < DEFORMED_WORK:  # nothing is left to decide, so the trace is spared
        return plan
    return _guarded_against_overfitting(plan, fingerprint, work, _cost(plan, fingerprint, device))


def plan_of_size(fingerprint: Fingerprint, architecture: Architecture, dims: int, size: Size) -> Plan:
    """Choose the spacing, the patch and the batch for one size of a network."""
    if dims == 3 and size.coarseness and architecture.can_fold and is_keyhole(fingerprint, size.voxels):
        return _wide_plan(fingerprint, architecture, size)
    crop = crop_size(fingerprint) if fingerprint.pictures and architecture.network is PDAUNet else None
    if fingerprint.pictures:
        spacing = None if crop else tile_spacing(fingerprint, size.voxels)
    else:
        spacing = target_spacing(fingerprint, dims, size.voxels)
    if spacing is None:
        levels = pyramid(np.full(2, float(math.isqrt(size.voxels))), np.ones(2), size.voxels, size.levels)
    else:
        levels = pyramid(median_shape(fingerprint, spacing), spacing, size.voxels, size.levels)
    plan = Plan(architecture, size, levels, None if spacing is None else spacing.tolist(), crop, size.batch)
    if architecture.is_foreign:
        plan = _with_fitting_patch(plan, fingerprint)
    more = min(4, max(1, size.voxels // math.prod(plan.patch)))  # small scans leave room for more of them
    return replace(plan, batch=size.batch * more)


def _wide_plan(fingerprint: Fingerprint, architecture: Architecture, size: Size) -> Plan:
    """Widen the view by folding and by coarser voxels. If the labels still outgrow it, add a coarse stage."""

    def stage(spacing: np.ndarray, row: Size, voxels: int) -> Plan:
        levels = folded_pyramid(median_shape(fingerprint, spacing), spacing, voxels, row.levels, BLOCK)
        return Plan(architecture, row, levels, spacing.tolist(), None, row.batch)

    voxels = round(FOLDED_VOXELS * size.voxels)
    fine = stage(wide_spacing(fingerprint, voxels, size.coarseness), size, voxels)
    coarse_voxels = min(voxels, COARSE_VOXELS)
    if first := coarse_stage(fingerprint, np.multiply(fine.patch, fine.spacing or 1), coarse_voxels):
        return replace(fine, coarse=(stage(first.spacing, size, coarse_voxels), first.trust))
    return fine


def _with_fitting_patch(plan: Plan, fingerprint: Fingerprint) -> Plan:
    """Change the patch as little as it takes for a foreign network to accept it."""
    channels, classes = len(fingerprint.is_ct), len(fingerprint.values) + 1
    errors = []
    for patch in _rounded_patches(plan.patch):
        candidate = replace(plan, pyramid=replace(plan.pyramid, patch=patch))
        try:
            validate_network(candidate.build(channels, classes), [channels, *patch], classes)
            return candidate
        except UserError as error:
            errors.append(str(error).partition("\n")[0])
    hint = " If it is a 2D network, add `--dims 2`." if len(plan.patch) == 3 else ""
    raise UserError(f"{errors[-1]}\nNo other patch with sides in multiples of up to {MULTIPLES[-1]} fits either.{hint}")


def _rounded_patches(patch: list[int]) -> Iterator[list[int]]:
    """Round a patch to each of `MULTIPLES`. One side keeps two of them, as an instance norm needs two voxels."""
    seen = []
    for multiple in MULTIPLES:
        cells = np.maximum(1, np.rint(np.divide(patch, multiple))).astype(int)
        cells[np.argmax(patch)] = max(2, cells.max())
        if (rounded := (cells * multiple).tolist()) not in seen:
            seen.append(rounded)
            yield rounded


def _cost(plan: Plan, fingerprint: Fingerprint, device: torch.device) -> StepCost:
    channels, classes = len(fingerprint.is_ct), len(fingerprint.values) + 1
    batch_shape = [plan.batch, channels, *plan.patch]
    return step_cost(plan.build(channels, classes), batch_shape, classes, on_card=device.type == "cuda")


def _guarded_against_overfitting(plan: Plan, fingerprint: Fingerprint, work: float, cost: StepCost) -> Plan:
    """Decide from how often the run will see each case how to vary them. Deforming and regularising at once harms."""
    patches = plan.batch * EFFICIENCY * work * 1e12 / max(cost.operations, 1)
    passes = patches / _patches_in_a_pass(plan, fingerprint)
    is_long = work >= REGULARISED_WORK and passes >= REGULARISED_PASSES
    if len(plan.patch) == 3 and plan.size.work < GPU_WORK:
        return replace(plan, mirrored=is_long, deformed=is_long or patches >= DEFORMED_PATCHES * len(fingerprint.cases))
    return replace(plan, mirrored=is_long, regularised=is_long)


def _patches_in_a_pass(plan: Plan, fingerprint: Fingerprint) -> float:
    if plan.spacing is None:
        return len(fingerprint.cases)
    dims, patch = len(plan.patch), np.multiply(plan.patch, plan.spacing)
    return sum(
        case.shape[:-dims].prod() * np.maximum(1, (case.shape * case.spacing)[-dims:] / patch).prod()
        for case in fingerprint.cases
    )
