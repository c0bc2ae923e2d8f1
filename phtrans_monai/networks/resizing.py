"""Fitting learned tensors to other shapes. Missing leading spatial axes are added, which inflates 2D weights to 3D."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def resize_kernel(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """Share out the weights of (out, in, *size) by overlap, so that a uniform input keeps its response."""
    kernel = _inflated(kernel, shape)
    for axis, new in enumerate(shape[1:], start=1):
        if kernel.shape[axis] != new:
            kernel = kernel.repeat_interleave(new, axis).unflatten(axis, (new, -1)).sum(axis + 1) / new
    return kernel


def resize_position_table(table: Tensor, shape: Sequence[int]) -> Tensor:
    """Fit (1, heads, *offsets) to another window. A smaller one keeps its own offsets; a larger one is interpolated."""
    table = _inflated(table, shape)
    for axis, new in enumerate(shape[2:], start=2):
        old = table.shape[axis]
        if new <= old:
            table = table.narrow(axis, (old - new) // 2, new)
        else:
            cubic = F.interpolate(torch.eye(old)[None, None], size=(old, new), mode="bicubic")[0, 0]
            table = (table.movedim(axis, -1) @ cubic.to(table)).movedim(-1, axis)
    return table


def _inflated(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor.unsqueeze(2) if tensor.dim() < len(shape) else tensor
