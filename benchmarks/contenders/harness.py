"""Runs one contender's jobs. It needs only numpy and torch, so that it works in a peer's environment too.

python CONTENDER.py stages JOB:FOLDER...        times each stage on the input in FOLDER
python CONTENDER.py COMMAND ARGUMENTS...        runs one whole command
"""

import json
import multiprocessing
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

Run = Callable[[], Any]

BCV_PATCH = (48, 192, 192)
BCV_SCALES = [(1, 1, 1), (1, 2, 2), (2, 4, 4), (4, 8, 8)]  # of the four supervised outputs
CLASSES = 14
REPEATS = {"augment": 100}  # its steps are random, so the mean of many counts; else the best of up to three
SECONDS = {"augment": 60, "window": 13, "window_in_float32": 13}  # after which a stage is not repeated; else 3


class Case:
    """A scan with axes (slices, rows, columns), and the grid that it is resampled to."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.plan = folder, json.loads((folder / "plan.json").read_bytes())
        self.spacing, self.target, self.classes = (self.plan[key] for key in ("scanned", "spacing", "classes"))

    def __getitem__(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy")

    def patch(self, size: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Image and labels of (1, *size) from the middle of the scan."""
        box = [
            slice((have - want) // 2, (have + want) // 2) for have, want in zip(self["label"].shape, size, strict=True)
        ]
        return torch.tensor(self["image"][None, *box] / 200), torch.tensor(self["label"][None, *box])

    def supervised(self, layout: torch.memory_format) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Random logits at each of `BCV_SCALES`, and their labels, for a batch of two."""
        torch.manual_seed(0)
        logits = [torch.randn(2, CLASSES, *np.array(BCV_PATCH) // scale) for scale in BCV_SCALES]
        labels = torch.stack([self.patch(BCV_PATCH)[1]] * 2)
        return [level.contiguous(memory_format=layout).requires_grad_() for level in logits], labels


def scripted(folder: Path) -> torch.nn.Module:
    """Our network and weights on PyTorch's plain layers, run one operation at a time as in eager mode."""
    torch._C._set_graph_executor_optimize(False)
    return torch.jit.load(folder / "model.ts").eval()


def main(jobs: dict[str, Any]) -> None:
    command, *arguments = sys.argv[1:]
    if command != "stages":
        return jobs[command](*arguments)
    for name, folder in (argument.split(":", 1) for argument in arguments):
        # A process of its own for each, so that no stage inherits another's memory.
        process = multiprocessing.get_context("fork").Process(target=_measure, args=(jobs[name], name, Path(folder)))
        process.start()
        process.join()
    return None


def _measure(job: Callable[[Case], Run], name: str, folder: Path) -> None:
    run, times = job(Case(folder)), list[float]()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _kilobytes("VmRSS")
    while len(times) < REPEATS.get(name, 3) and sum(times) < SECONDS.get(name, 3):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            gigabytes = (_kilobytes("VmHWM") - before) * 1024 / 1e9
            np.save(folder / f"{Path(sys.argv[0]).stem}.{name}.npy", np.asarray(np.nan if result is None else result))
        del result
    seconds = np.mean(times) if name in REPEATS else min(times)
    (folder / f"{Path(sys.argv[0]).stem}.{name}.json").write_text(json.dumps([seconds, gigabytes]))


def _kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
