"""The arithmetic and the memory of a training step, traced from shapes alone."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from ..networks.tracing import trace
from .machine import saved_tensors

BYTES_PER_WEIGHT = 16  # the weight, its gradient and two states of the optimiser, in float32
LOSS_BYTES_PER_LOGIT = 10  # a logit, its softmax in float32, and their gradients, over all supervised outputs
BATCH_BYTES_PER_VOXEL = 48  # labels and per-voxel terms of the loss, and the larger sample that augmentation cuts from
LIVE_GRADIENTS = 2  # tensors of the largest size that the backward pass holds beside the saved ones

IN_HALF = {"conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "linear", "matmul", "bmm", "einsum", "prelu"}
IN_FLOAT32 = {"layer_norm", "group_norm", "softmax"}


@dataclass(frozen=True)
class StepCost:
    """What one training step takes: floating-point operations, and the most bytes of tensors at any one time."""

    operations: float
    memory: int


def step_cost(network: nn.Module, batch_shape: Sequence[int], classes: int, *, on_card: bool) -> StepCost:
    """Estimate the cost of a training step without running it.

    Args:
        network: Any module, on any device.
        batch_shape: The batch size, the number of channels, then the size of the patch.
        classes: The number of outputs.
        on_card: Count in mixed precision and with fused attention. Otherwise everything is float32.
    """

    def forward(copy: nn.Module, batch: Tensor) -> tuple[int, list[int]]:
        rules = _CardRules() if on_card and batch.is_meta else nullcontext()
        with FlopCounterMode(display=False) as counter, rules, saved_tensors() as sizes:
            copy(batch)
        return counter.get_total_flops(), list(sizes.values())

    operations, sizes = trace(network, batch_shape, forward)
    voxels = batch_shape[0] * math.prod(batch_shape[2:])
    weights = BYTES_PER_WEIGHT * sum(parameter.numel() for parameter in network.parameters())
    passing = max(LOSS_BYTES_PER_LOGIT * classes * voxels, LIVE_GRADIENTS * max(sizes, default=0))
    # The backward pass takes twice the arithmetic of the forward one.
    return StepCost(3 * operations, weights + sum(sizes) + passing + BATCH_BYTES_PER_VOXEL * voxels)


class _CardRules(TorchFunctionMode):
    """CUDA's autocast and its choice of attention kernel, for the meta device, which has neither."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if func is F.scaled_dot_product_attention:
            query, key, value, bias = _cast([*args, (kwargs or {}).get("attn_mask")][:4], torch.bfloat16)
            return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, bias, True)[0]
        if name in IN_HALF | IN_FLOAT32:
            args, kwargs = _cast((args, kwargs), torch.bfloat16 if name in IN_HALF else torch.float32)
        return func(*args, **(kwargs or {}))


def _cast(arguments: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(dtype), arguments)
