"""python benchmarks/growing.py ACDC OUTPUT [--minutes 2] [--patients 10] [--learning-rate RATE]"""

import csv
from pathlib import Path

import phtrans_monai as p
from phtrans_monai.base.files import write_csv
from phtrans_monai.cli import run_script
from phtrans_monai.datasets.splits import drawing_order
from phtrans_monai.models.record import Record


def compare(
    data: Path, output: Path, minutes: float = 2, patients: int = 10, learning_rate: float | None = None
) -> None:
    """Train on a few patients and grow that model to all, beside a model that is trained on all from scratch.

    Each of the three trainings gets the same time. `learning_rate` is for the grown model.
    """
    scratch = p.plan(data, output / "scratch", minutes=minutes)
    with (scratch / "split.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    chosen = drawing_order({row["patient"] for row in rows if row["split"] == "train"})[:patients]
    kept = [(row["case"], row["split"]) for row in rows if row["split"] != "train" or row["patient"] in chosen]
    write_csv(output / "few.csv", [("case", "split"), *kept])
    few = p.plan(data, output / "few", minutes=minutes, split_file=output / "few.csv")
    p.train(few)
    grown = p.plan(data, output / "grown", minutes=minutes, from_bundle=few)
    p.train(grown, **({"learning_rate": learning_rate} if learning_rate else {}))
    p.train(scratch)
    scores = {bundle: p.test(bundle)["mean"]["dice"] for bundle in (few, grown, scratch)}
    for bundle, dice in scores.items():
        record = Record.load(bundle / "models")
        print(f"{bundle.name:8} {record.steps} steps, validation Dice {record.validation_dice}, test Dice {dice:.3f}")


if __name__ == "__main__":
    run_script(compare)
