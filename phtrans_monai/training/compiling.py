"""When `torch.compile` is worth its minute or two."""

import os
import shutil
import sysconfig
from pathlib import Path

import torch
from torch.utils._triton import has_triton

from .budget import Budget

LEAST_SECONDS, LEAST_STEPS = 1200, 10_000


def repays_compiling(device: torch.device, budget: Budget) -> bool:
    """On a GPU, for a long run. Triton builds its launchers with a C compiler and Python's headers."""
    long = (budget.seconds or 0) >= LEAST_SECONDS or (budget.steps or 0) >= LEAST_STEPS
    compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return device.type == "cuda" and long and compiler and headers and has_triton()
