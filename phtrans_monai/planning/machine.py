"""What a device can do, and what a network asks of it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from monai.networks import eval_mode
from torch import Tensor, nn

GPU_YIELD = 2.0  # mixed-precision training against the float32 matrix rate; an estimate


def operations_per_second(device: torch.device) -> float:
    """The float32 matrix-product rate, as the best of a few tries."""
    size = 4096 if device.type == "cuda" else 1024
    matrix = torch.ones(size, size, device=device)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times) * (GPU_YIELD if device.type == "cuda" else 1)


def free_memory(device: torch.device) -> int:
    """Bytes that training may use, within a container's limit if there is one."""
    if device.type == "cuda":
        pooled = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + pooled
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no control group, or one without a limit
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def activation_bytes(network: nn.Module, shape: Sequence[int]) -> int:
    """What one sample of (channels, *size) keeps for the backward pass, counted without keeping it."""
    sizes = []

    def count(tensor: Tensor) -> None:
        if not isinstance(tensor, nn.Parameter):
            sizes.append(tensor.nbytes)

    with eval_mode(network), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda _: Tensor()):
        network(torch.zeros(1, *shape, device=next(network.parameters()).device))
    return sum(sizes)
