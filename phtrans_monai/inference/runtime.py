"""Choosing and naming a device, and running a network the way that device likes best."""

import ctypes
import os
import platform
import re
import subprocess

import torch
from torch import Tensor, nn

from ..base.errors import UserError
from ..base.progress import say
from ..base.ranks import local_rank

OUT_OF_MEMORY = re.compile("out of memory|_alloc_failed|can't allocate", re.IGNORECASE)  # CUDA, cuDNN, the CPU
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
INSTALLING = "see https://pytorch.org/get-started/locally/"


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device to run on. Under torchrun, each process has its own GPU.

    Args:
        name: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one that this torch can use.
    """
    name, first = str(name), torch.device("cuda", local_rank())
    if name in ("auto", "cpu"):
        is_usable = name == "auto" and torch.cuda.is_available() and not _lacking_kernels(first)
        return first if is_usable else torch.device("cpu")
    if name.startswith("mps"):
        raise UserError(f"`device` is '{name}', but phtrans-monai does not support Apple's GPUs. Choose auto or cpu.")
    cards = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))] * torch.cuda.is_available()
    if name not in cards:
        problem = f" {_why_no_card()}" if name.startswith("cuda") and not cards else ""
        choices = ", ".join(["auto", "cpu", *cards])
        raise UserError(f"There is no device '{name}' that torch can use. Choose from: {choices}.{problem}".strip())
    device = first if name == "cuda" else torch.device(name)
    if problem := _lacking_kernels(device):
        raise UserError(problem)
    return device


def announce_device(activity: str, device: str | torch.device, amp: bool) -> None:
    """Say on which device and in which precision `activity` runs, and why not on a GPU if the machine has one."""
    device = choose_device(device)
    precision = str((amp and half_precision(device)) or torch.float32).removeprefix("torch.")
    if device.type == "cuda":
        say(f"{activity} on {torch.cuda.get_device_name(device)} ({device}) in {precision}.")
        return
    threads = torch.get_num_threads()
    say(f"{activity} on the CPU with {threads} thread{'s' * (threads > 1)}, in {precision}.")
    if problem := _lacking_kernels(torch.device("cuda", 0)) if torch.cuda.is_available() else _why_no_card():
        say(problem)


def _lacking_kernels(device: torch.device) -> str:
    """Say so if this build of torch has no code for a card, and otherwise return an empty string.

    Binary code serves later cards of the same major version, and PTX ("compute") serves all later cards.
    """
    if torch.version.cuda is None or device.index >= torch.cuda.device_count():
        return ""
    card = torch.cuda.get_device_capability(device)
    builds = [
        (kind, divmod(int(code), 10)) for kind, code in re.findall(r"(\w+)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    if not builds or any(built <= card and (kind == "compute" or built[0] == card[0]) for kind, built in builds):
        return ""
    age = "old" if all(card < built for _, built in builds) else "new"
    return (
        f"{torch.cuda.get_device_name(device)} (compute capability {card[0]}.{card[1]}) is too {age} for torch "
        f"{torch.__version__}. Install a build for an {'older' if age == 'old' else 'up-to-date'} CUDA: {INSTALLING}"
    )


def _why_no_card() -> str:
    """Say why torch cannot use the NVIDIA card of this machine, or return an empty string if none is on offer."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    line = (answer.stdout or answer.stderr).strip().partition("\n")[0]
    if answer.returncode or ", " not in line:
        return f"NVIDIA's driver is installed but offers no GPU. nvidia-smi says: {line}"
    card, driver = line.rsplit(", ", 1)
    if torch.version.cuda is None:
        return (
            f"{card} is not used, because torch {torch.__version__} has no CUDA. To install one that has, {INSTALLING}"
        )
    return (
        f"{card} is not used, because torch cannot start CUDA {torch.version.cuda} with driver {driver}. "
        f"Update the driver, or install a torch that was built for an older CUDA: {INSTALLING}"
    )


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=CHANNELS_LAST[tensor.ndim])


def place(network: nn.Module, device: str | torch.device) -> nn.Module:
    """Move a network to `device`, with its convolution kernels channels-last.

    Args:
        network: The network, which is changed in place and returned.
        device: Any name that `choose_device` takes.
    """
    _keep_freed_memory()
    network.to(choose_device(device))
    for parameter in network.parameters():
        if parameter.ndim in CHANNELS_LAST:
            parameter.data = parameter.data.to(memory_format=CHANNELS_LAST[parameter.ndim])
    return network


def _keep_freed_memory() -> None:
    """Stop glibc from handing freed activations back to the system, from which every pass would fault them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**29)


def half_precision(device: torch.device) -> torch.dtype | None:
    """Return bfloat16 where the hardware computes in it, float16 on older GPUs, and None on other CPUs."""
    if device.type != "cuda":
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    dtype = half_precision(device)
    return torch.autocast(device.type, dtype, enabled=enabled and dtype is not None)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether a device ran out of memory. The compiler and MONAI's transforms wrap that error in their own."""
    while error is not None:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or OUT_OF_MEMORY.search(str(error)):
            return True
        error = error.__cause__ or getattr(error, "inner_exception", None)
    return False
