"""The network as TorchScript and as ONNX, each checked against the eager network."""

import io
import logging
import os
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import Tensor, nn

from ...base.configs import Config
from ...base.progress import say
from ...models.folder import models_folder
from ...models.record import EXPORTS, WEIGHTS
from ...networks import load_strictly, read_state
from ...settings.request import config_path
from ...settings.resolve import input_shape

TOLERANCE = 1e-3  # of the largest logit

Runner = Callable[[Tensor], np.ndarray]


def write_formats(bundle: Path, inference: Config) -> None:
    """Write `model.ts` and `model.onnx` beside the weights of `bundle`, whose network `inference` describes.

    The bundle runs without either, so a format that the network does not support is left out, with the reason.
    """
    value, models = ConfigParser(deepcopy(inference)).get_parsed_content, models_folder(bundle)
    network = value("network_def").eval()
    load_strictly(network, read_state(models / WEIGHTS), WEIGHTS)
    say("Converting the network, which can take a minute.")
    # Each format is made from a batch of two and checked on one patch, which shows that the batch size is free.
    patches = torch.randn(3, *input_shape(inference, value), generator=torch.Generator().manual_seed(0))
    example, image = patches[:2], patches[2:]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # torch notes its own deprecations.
        expected = network(image).numpy()
        writers: list[Callable[..., Runner]] = [partial(_write_script, bundle=bundle), _write_onnx]
        for name, write in zip(EXPORTS, writers, strict=True):
            try:
                error = _relative_error(write(network, example, models / name)(image), expected)
                say(f"{name} matches the network to {error:.1e} of its largest logit.")
            except OSError:  # A full disk is no fault of the network.
                raise
            except Exception as failure:  # The converters raise all kinds.
                (models / name).unlink(missing_ok=True)
                say(f"The export has no {name}, and runs without it. {_first_line(failure)}")


def run_onnx(path: Path, image: Tensor) -> np.ndarray:
    """Return the logits that ONNX Runtime gives for a batch of patches, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {"image": image.numpy()})[0]


def _write_script(network: nn.Module, example: Tensor, path: Path, bundle: Path) -> Runner:
    """Write it as `monai.bundle ckpt_export` does, less the debugging records, which name the source files' folder."""
    configs = {file.name: file.read_bytes() for file in (config_path(bundle, job) for job in ("metadata", "inference"))}
    archive = io.BytesIO()
    torch.jit.save(_script_or_trace(network, example), archive, _extra_files=configs)
    with zipfile.ZipFile(archive) as full, zipfile.ZipFile(path, "w") as stripped:
        for member in full.namelist():
            if not member.endswith(".debug_pkl"):
                stripped.writestr(member, full.read(member))
    return lambda image: torch.jit.load(path)(image).numpy()


def _script_or_trace(network: nn.Module, example: Tensor) -> torch.jit.ScriptModule:
    with suppress(Exception):
        return torch.jit.script(network)
    say("The network cannot be scripted, so it is traced, for the size of its patch.")
    return torch.jit.trace(network, example, check_trace=False)


def _write_onnx(network: nn.Module, example: Tensor, path: Path) -> Runner:
    """Write it for any number of patches. The nodes lose their stack traces, which name local folders."""
    import onnx
    from onnxscript import ir

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of missing packages that we never use.
    names: dict[str, Any] = {"input_names": ["image"], "output_names": ["pred"]}
    program = torch.onnx.export(network, (example,), **names, dynamic_shapes=({0: "batch"},), verbose=False)
    assert program
    for node in ir.traversal.RecursiveGraphIterator(program.model.graph):
        node.metadata_props.clear()
    program.save(path, external_data=False)
    onnx.checker.check_model(path)
    return partial(run_onnx, path)


def _relative_error(logits: np.ndarray, expected: np.ndarray) -> float:
    error = np.abs(logits - expected).max() / np.abs(expected).max() if logits.shape == expected.shape else np.inf
    if not error <= TOLERANCE:
        raise ValueError(f"It differs from the network by {error:.1e} of the largest logit, past {TOLERANCE:g}.")
    return float(error)


def _first_line(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:300]
