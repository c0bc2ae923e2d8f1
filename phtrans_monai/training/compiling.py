"""When `torch.compile` is worth its minute or two, and how to do without it when it fails."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn
from torch.utils._triton import has_triton

from ..base.errors import UserError
from ..inference.runtime import is_out_of_memory
from .budget import Budget

LEAST_SECONDS, LEAST_STEPS = 1200, 10_000

# Left to choose layouts, Inductor makes attention's bias channels-last under DDP, and CUDA's kernel refuses that.
# The convolutions lose nothing, since their kernels and inputs are channels-last already.
OPTIONS = {"layout_optimization": False}


class CompilationFailed(Exception):
    """The compiler or its code raised an error. The message is the first line of that."""


def repays_compiling(device: torch.device, budget: Budget) -> bool:
    """Tell whether this is a long run on a GPU. Triton builds its launchers with a C compiler and Python's headers."""
    long = (budget.seconds or 0) >= LEAST_SECONDS or (budget.steps or 0) >= LEAST_STEPS
    compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return device.type == "cuda" and long and compiler and headers and has_triton()


def compile_network(network: nn.Module) -> None:
    """Compile in place, which keeps the names in the state dict. The work is done in the network's first call."""
    network.compile(dynamic=False, options=OPTIONS)


def uncompile(network: nn.Module) -> None:
    network._compiled_call_impl = None


@contextmanager
def blame_compiler(compiled: bool) -> Iterator[None]:
    """Turn the errors of a compiled network into `CompilationFailed`. One that is its own comes again uncompiled."""
    try:
        yield
    except Exception as error:
        if not compiled or isinstance(error, UserError) or is_out_of_memory(error):
            raise
        cause = getattr(error, "inner_exception", error)
        raise CompilationFailed(f"{type(cause).__name__}: {cause}".strip().splitlines()[0][:200]) from error
