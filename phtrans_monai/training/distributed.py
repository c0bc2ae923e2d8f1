"""What several processes need in order to train as one. For a lone process, each of these costs nothing."""

import atexit
import gc
import warnings
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..base.errors import UserError
from ..base.progress import console
from ..base.ranks import local_rank, rank, world_size

Result = TypeVar("Result")

LONGEST_WAIT = timedelta(hours=2)  # for another process's preprocessing or validation


def join(device: torch.device) -> None:
    """Meet the other processes that torchrun started. From then on, only the first one talks."""
    if world_size() == 1 or distributed.is_initialized():
        return
    if device.type == "cuda":
        if device.index not in (None, local_rank()) or local_rank() >= torch.cuda.device_count():
            raise UserError(
                "Under torchrun each process needs a GPU of its own. Leave `device` out, choose the GPUs with "
                "CUDA_VISIBLE_DEVICES, and set --nproc_per_node to their number."
            )
        torch.cuda.set_device(local_rank())
    # Decisions travel as CPU tensors, so that no process waits for its GPU to learn them.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=LONGEST_WAIT)
    atexit.register(_leave)
    console.quiet = rank() > 0


def _leave() -> None:
    """Gloo's threads abort the process if they outlive the interpreter, and they end only with the last reference."""
    gc.collect()
    distributed.destroy_process_group()


def all_gather(function: Callable[[], Result]) -> list[Result]:
    """Return each process's result of `function`, by rank. A UserError in one is raised in all."""
    if world_size() == 1:
        return [function()]
    outcomes: list[Any] = [None] * world_size()
    try:
        distributed.all_gather_object(outcomes, function())
    except UserError as error:
        distributed.all_gather_object(outcomes, error)
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            raise outcome
    return outcomes


def on_rank_zero(function: Callable[[], Result]) -> Result:
    """Run `function` in the first process alone, and give all of them its result or its UserError."""
    return all_gather(lambda: function() if rank() == 0 else None)[0]  # type: ignore[return-value]


def all_reduce_max(*numbers: float) -> list[float]:
    """Return, for each number, the largest value that any process has."""
    if world_size() == 1:
        return list(numbers)
    tensor = torch.tensor(numbers, dtype=torch.float64)
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    return tensor.tolist()


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Return the sum over the processes, through which gradients pass."""
    return tensor if world_size() == 1 else _Sum.apply(tensor)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return all_reduce_sum(gradient)


def wrap_ddp(network: nn.Module, *, init_sync: bool = True) -> DistributedDataParallel:
    """Average gradients, and give batch norms the joint batch. `SyncBatchNorm` needs GPUs, and waits for them."""
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.forward = partial(_joint_norm, module)  # type: ignore[method-assign]
    warnings.filterwarnings("ignore", "Grad strides do not match")  # they differ only on axes of length one
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # torch 2.11 lacks its successor
    return DistributedDataParallel(network, broadcast_buffers=False, init_sync=init_sync)


def _joint_norm(norm: Any, x: Tensor) -> Tensor:
    """Apply a batch norm with the statistics of all processes' samples."""
    if not norm.training:
        return type(norm).forward(norm, x)
    channels_at_end = x.movedim(1, -1).float()
    variance, mean = (part.double() for part in torch.var_mean(channels_at_end, tuple(range(x.ndim - 1)), correction=0))
    mean, square = all_reduce_sum(torch.stack([mean, variance + mean.square()])) / world_size()
    variance, mean = (square - mean.square()).float(), mean.float()
    count = world_size() * x.numel() // len(mean)
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(variance.detach() * count / (count - 1), norm.momentum)
    norm.num_batches_tracked += 1
    result = torch.addcmul(norm.bias, channels_at_end - mean, norm.weight * (variance + norm.eps).rsqrt())
    return result.to(x.dtype).movedim(-1, 1)
