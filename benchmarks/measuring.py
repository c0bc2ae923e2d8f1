"""Timing whole commands, comparing their results, and printing the rows."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phtrans_monai.evaluation.metrics import dice_scores
from phtrans_monai.images.files import read_labels

OURS = "phtrans-monai"
PHTRANS = Path(sys.executable).with_name("phtrans")
MEMORY = 20 * 2**30  # a contender that asks for more fails, instead of taking the machine down
HEADER = "| Work | Ours: s | GB | Peers: s, GB | Ratio | Remark |\n|---|---|---|---|---|---|"


@dataclass
class Cost:
    seconds: float
    gigabytes: float


def run(*command: object, log: Path, **variables: object) -> Cost | None:
    """Wall time and peak resident memory of a command, or None if it fails."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with log.open("a") as file:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=environment)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        peak = 0
        # The peak that `wait4` reports starts from that of this process.
        while process.poll() is None:
            peak = max(peak, _peak(process.pid))
            time.sleep(0.02)
    return None if process.returncode else Cost(time.perf_counter() - start, peak * 1024 / 1e9)


def _peak(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def agreement(ours: np.ndarray, theirs: np.ndarray) -> str:
    if ours.shape != theirs.shape or not ours.ndim:
        return "–"
    if ours.dtype.kind == "f":
        return f"within {np.abs(ours - theirs).max() / np.abs(theirs).max():.0e} of the largest value"
    return f"least Dice {np.nanmin(dice_scores(ours, theirs, int(ours.max()) + 1)):.4f}"


def masks_in(folder: Path) -> np.ndarray:
    return np.concatenate([read_labels(path).data.ravel("F") for path in sorted(folder.glob("*.nii.gz"))])


def fastest_peer(costs: Mapping[str, Cost | None]) -> str | None:
    seconds = {name: cost.seconds for name, cost in costs.items() if cost and name != OURS}
    return min(seconds, key=seconds.__getitem__, default=None)


def print_row(work: str, costs: Mapping[str, Cost | None], remark: str) -> None:
    ours, peer = costs[OURS], costs.get(fastest_peer(costs) or "")
    if ours is None:
        raise SystemExit(f"{work}: {OURS} failed; see the log.")
    peers = "; ".join(
        f"{name} {cost.seconds:.3g}, {cost.gigabytes:.2f}" if cost else f"{name} fails"
        for name, cost in costs.items()
        if name != OURS
    )
    ratio = f"**{peer.seconds / ours.seconds:.1f}×**" if peer else "–"
    memory = f"{ours.gigabytes:.2f}" if peers else "–"
    print(f"| {work} | {ours.seconds:.3g} | {memory} | {peers or '–'} | {ratio} | {remark} |", flush=True)
