"""What a device can do, and what a network asks of it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from monai.networks import eval_mode
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

GPU_YIELD = 2.0  # mixed-precision training against the float32 matrix rate; an estimate
CARD_CONTEXT = 1e9  # bytes that CUDA's context and its libraries take as their kernels are loaded
CARD_SHARE = 0.85  # of the rest; cuDNN's workspace and the gaps in the allocator's pool need the remainder
CPU_SHARE = 0.5  # the cache of scans and other programs need the rest


def operations_per_second(device: torch.device) -> float:
    """Measure the float32 matrix-product rate, as the best of a few tries."""
    size = 4096 if device.type == "cuda" else 1024
    matrix = torch.ones(size, size, device=device)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times) * (GPU_YIELD if device.type == "cuda" else 1)


def free_memory(device: torch.device) -> int:
    """Return the bytes that training may use, within a container's limit if there is one."""
    if device.type == "cuda":
        pooled = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + pooled
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no control group, or one without a limit
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def room_for_a_step(device: torch.device) -> float:
    """Return the bytes that the tensors of a planned training step may take."""
    if device.type == "cuda":
        return CARD_SHARE * (free_memory(device) - CARD_CONTEXT)
    return CPU_SHARE * free_memory(device)


def activation_bytes(network: nn.Module, shape: Sequence[int]) -> int:
    """Count what one sample of (channels, *size) keeps for the backward pass, without keeping it."""
    with eval_mode(network), saved_tensors() as sizes:
        network(torch.zeros(1, *shape, device=next(network.parameters()).device))
    return sum(sizes.values())


@contextmanager
def saved_tensors() -> Iterator[dict[StorageWeakRef, int]]:
    """Collect the bytes of each storage that autograd would keep, however many layers share it, but for weights."""
    sizes = {}

    def count(tensor: Tensor) -> None:
        if not isinstance(tensor if tensor._base is None else tensor._base, nn.Parameter):
            sizes[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda _: Tensor()):
        yield sizes
