"""Running a network the way its device likes best."""

import ctypes
import platform

import torch
from torch import Tensor, nn

from ..base.errors import UserError
from ..base.ranks import local_rank

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or for "auto" a GPU if there is one. Under torchrun, each process has its own."""
    if str(name) in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", local_rank())
    if name == "auto":
        return torch.device("cpu")
    known = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    known += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if str(name) not in known:
        raise UserError(f"There is no device '{name}' on this machine. Choose from: auto, {', '.join(known)}.")
    return torch.device(name)


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=CHANNELS_LAST[tensor.ndim])


def place(network: nn.Module, device: str | torch.device) -> nn.Module:
    """Move a network to `device`, with its convolution kernels channels-last."""
    _keep_freed_memory()
    network.to(choose_device(device))
    for parameter in network.parameters():
        if parameter.ndim in CHANNELS_LAST:
            parameter.data = parameter.data.to(memory_format=CHANNELS_LAST[parameter.ndim])
    return network


def _keep_freed_memory() -> None:
    """glibc hands freed activations back to the system, and every pass then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**29)


def half_precision(device: torch.device) -> torch.dtype | None:
    """bfloat16 where the hardware computes in it, float16 on older GPUs, and none on other CPUs."""
    if device.type != "cuda":
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    dtype = half_precision(device)
    return torch.autocast(device.type, dtype, enabled=enabled and dtype is not None)
