"""Repeat one accuracy run of docs/results.md through the commands that users type.

python benchmarks/accuracy.py hippocampus-phtrans Task04_Hippocampus
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import typer

from phtrans_monai.base.errors import suggest
from phtrans_monai.base.files import read_json, write_json

RUNS = {  # network, dimensions, minutes
    "bcv-phtrans": ("phtrans", 3, 20),
    "bcv-phtrans-short": ("phtrans", 3, 6),
    "bcv-unet": ("unet", 3, 6),
    "sarcoma-phtrans": ("phtrans", 3, 10),
    "hippocampus-phtrans": ("phtrans", 3, 2),
    "hippocampus-phtrans-float32": ("phtrans", 3, 4),
    "hippocampus-phtrans-long": ("phtrans", 3, 20),
    "hippocampus-unet": ("unet", 3, 2),
    "hippocampus-swin_unet": ("swin_unet", 3, 4),
    "acdc-phtrans": ("phtrans", 3, 2),
    "acdc-phtrans2d": ("phtrans", 2, 20),
    "acdc-phtrans2d-short": ("phtrans", 2, 2),
    "acdc-swin_unet2d": ("swin_unet", 2, 8),
    "nuclei-biunet": ("biunet", 2, 8),
    "isic-biunet": ("biunet", 2, 4),
    "kvasir-axial_transunet": ("axial_transunet", 2, 15),
    "drishti-pdau_net": ("pdau_net", 2, 8),
}
TEST_FRACTION = 0.2  # for data sets without test cases of their own


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("phtrans"), *map(str, arguments)], check=True)
    return round(time.perf_counter() - start, 1)


def main(run: str, data: Path, output: Path = Path("runs"), minutes: float | None = None) -> None:
    """Plan and train on DATA, then segment and score its test cases. --minutes replaces the run's own budget."""
    if run not in RUNS:
        raise typer.BadParameter(suggest(run, RUNS))
    network, dims, budget = RUNS[run]
    minutes = minutes or budget
    folder = output / f"{run}-{minutes:g}min"
    bundle, masks, papers = folder / "bundle", folder / "bundle/eval/held_out", folder / "transunet"
    choices = "--network", network, "--dims", dims, "--minutes", minutes, "--test-fraction", TEST_FRACTION
    seconds = {
        "plan": timed("plan", data, "--output", bundle, *choices),
        "train": timed("train", bundle, "--minutes", minutes),
        "test": timed("test", bundle),
    }
    result = {"run": run, "seconds": seconds, "mean": read_json(masks / "metrics.json")["mean"]}
    if run.startswith("bcv"):  # The papers score 8 of its organs, in their own way.
        timed("evaluate", masks, data, "--output", papers, "--convention", "transunet")
        result["transunet"] = read_json(papers / "metrics.json")["mean"]
    write_json(folder / "result.json", result)
    print(json.dumps(result))


if __name__ == "__main__":
    typer.run(main)
