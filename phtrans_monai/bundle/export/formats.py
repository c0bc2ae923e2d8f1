"""The network as TorchScript and as ONNX, each checked against the eager network."""

import logging
import os
import warnings
import zipfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import Tensor, nn

from ...base.errors import UserError
from ...base.files import atomic
from ...base.progress import say
from ...models.folder import models_folder
from ...models.record import EXPORTS, WEIGHTS
from ...networks import load_strictly, read_state
from ...settings.request import config_path
from ..recipes import Settings

TOLERANCE = 1e-3  # of the largest logit


def write_formats(bundle: Path, inference: Settings) -> None:
    """Write `model.ts` and `model.onnx` beside the weights of `bundle`, whose network `inference` describes."""
    value, models = ConfigParser(deepcopy(inference)).get_parsed_content, models_folder(bundle)
    network = value("network_def").eval()
    load_strictly(network, read_state(models / WEIGHTS), WEIGHTS)
    script, onnx = (models / name for name in EXPORTS)
    say("Converting the network, which can take a minute.")
    shape = 1, len(value("intensity")), *value("patch_size")
    example, image = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # torch's notes on its own deprecations
        expected = network(image).numpy()
        _write_script(network, bundle, script)
        _check(script, torch.jit.load(script)(image).numpy(), expected)
        _write_onnx(network, example, onnx)
        _check(onnx, run_onnx(onnx, image), expected)


def run_onnx(path: Path, image: Tensor) -> np.ndarray:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {"image": image.numpy()})[0]


def _write_script(network: nn.Module, bundle: Path, path: Path) -> None:
    """As `monai.bundle ckpt_export` writes it, less the debugging records, which name the source files' folder."""
    configs = {file.name: file.read_bytes() for file in (config_path(bundle, job) for job in ("metadata", "inference"))}
    torch.jit.save(torch.jit.script(network), path, _extra_files=configs)
    with atomic(path) as partial, zipfile.ZipFile(path) as full, zipfile.ZipFile(partial, "w") as stripped:
        for member in full.namelist():
            if not member.endswith(".debug_pkl"):
                stripped.writestr(member, full.read(member))


def _write_onnx(network: nn.Module, example: Tensor, path: Path) -> None:
    """For one patch. The nodes lose their stack traces, which name local folders."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of missing packages that we never use
    program = torch.onnx.export(network, (example,), input_names=["image"], output_names=["pred"], verbose=False)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=False)


def _check(path: Path, logits: np.ndarray, expected: np.ndarray) -> None:
    error = np.abs(logits - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        raise UserError(
            f"{path.name} would differ from the network by {error:.1e} of its largest logit, past the limit of "
            f"{TOLERANCE:g}, so nothing was exported. Try another version of torch."
        )
    say(f"{path.name} matches the network to {error:.1e} of its largest logit.")
