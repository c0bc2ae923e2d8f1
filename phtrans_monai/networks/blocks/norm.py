"""Instance normalisation that keeps maps channels-last.

PyTorch's own copies each map into the plain layout, and the next convolution copies it back.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .cpu import is_eager


class InstanceNorm(nn.Module):
    """Instance normalisation that also takes a single voxel. It may overwrite its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and is_eager() and (x.is_cpu or (x.is_cuda and x.stride(1) == 1)):
            return instance_norm(x, self.weight, self.bias, 1e-5)
        return torch.instance_norm(x, self.weight, self.bias, None, None, True, 0.0, 1e-5, True)


def instance_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Normalise a map into a channels-last one of the same precision. Without gradients, it takes the memory of `x`."""
    return _InstanceNorm.apply(x, weight, bias, eps, not torch.is_grad_enabled())


class _InstanceNorm(torch.autograd.Function):
    """Statistics have the shape (batch, channels) and the precision of the weights."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, in_place: bool) -> Tensor:
        rows = _rows(x)
        mean, variance = _moments(rows, weight, eps)
        factor = variance.rsqrt_()
        ctx.save_for_backward(rows, mean, factor, weight)
        scale, result = factor * weight, _maps(rows, x) if in_place else torch.empty_like(_maps(rows, x))
        shift = torch.addcmul(bias, mean, scale, value=-1, out=torch.empty_like(scale))  # `out` keeps autocast away.
        torch.addcmul(_along(shift, rows), rows, _along(scale, rows), out=_rows(result))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows, mean, factor, weight), grads, voxels = ctx.saved_tensors, _rows(grad), grad.shape[2:].numel()
        result = grads * rows
        by_bias = _mean(grads, factor)
        by_weight = torch.addcmul(_mean(result, factor), mean, by_bias, value=-1).mul_(factor)
        scale = factor * weight
        slope = (scale * factor).mul_(by_weight)
        shift = torch.addcmul(slope * mean, scale, by_bias, value=-1)
        torch.addcmul(_along(shift, rows), grads, _along(scale, rows), out=result)
        result.addcmul_(rows, _along(slope, rows), value=-1)
        return _maps(result, grad), voxels * by_weight.sum(0), voxels * by_bias.sum(0), None, None


def _rows(x: Tensor) -> Tensor:
    """View a map as (batch, rows, length). A row is one voxel on a card, and a line of voxels on a CPU.

    A CPU's vector instructions need long rows, however few the channels are.
    """
    return x.movedim(1, -1).contiguous().view(len(x), -1, x.shape[1] * (x.shape[-1] if x.is_cpu else 1))


def _maps(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.movedim(1, -1).shape).movedim(-1, 1)


def _moments(rows: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Compute the mean, and the variance plus `eps`. A CPU goes by columns, as one long running sum loses digits."""
    if not rows.is_cpu:
        deviation, mean = torch.std_mean(rows, 1, correction=0)  # The variance itself could overflow float16.
        return mean, weight.new_full(mean.shape, eps).addcmul_(deviation, deviation)
    unused = weight.new_zeros(rows.shape[2])  # Running statistics, which set the precision of the results.
    columns = [torch.stack(torch.batch_norm_update_stats(sample, unused, unused, 0)) for sample in rows]
    means, variances = torch.stack(columns, dim=1).unflatten(2, (-1, len(weight)))
    mean = means.mean(1)
    return mean, (variances + (means - mean[:, None]).square()).mean(1) + eps


def _mean(rows: Tensor, like: Tensor) -> Tensor:
    voxels = rows.mean(1).view(len(rows), -1, like.shape[1]) if rows.is_cpu else rows
    return voxels.mean(1, dtype=like.dtype)


def _along(values: Tensor, rows: Tensor) -> Tensor:
    """Repeat statistics along a row. A card's kernels mix precisions as they read, and a CPU's would make copies."""
    if rows.is_cpu:
        values = values.to(rows.dtype).tile(rows.shape[-1] // values.shape[-1])
    return values.unsqueeze(-2)
