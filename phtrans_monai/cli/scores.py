"""The commands that score masks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import phtrans_monai as api

from .options import Output, Patients

commands = Typer()


@commands.command()
def evaluate(
    predictions: Annotated[Path, Argument(help="A folder of predicted masks.")],
    truth: Annotated[Path, Argument(help="A folder of true masks, or a whole data set.")],
    output: Output,
    bundle: Annotated[Path | None, Option(help="Score this bundle's labels, under their names.")] = None,
    convention: Annotated[str, Option(help="standard (mm), or the papers' transunet or nnformer.")] = "standard",
    tolerance: Annotated[float, Option(help="Of surface Dice, in the convention's unit.")] = 1.0,
    patients: Patients = None,
) -> None:
    """Score masks: Dice, IoU, HD95 and surface Dice for each case and label."""
    api.evaluate(predictions, truth, output, bundle, convention=convention, tolerance=tolerance, patients=patients)


@commands.command()
def compare(
    first: Annotated[Path, Argument(help="A run's metrics.json, or its folder.")],
    second: Annotated[Path, Argument(help="The run to compare with it, on the same cases.")],
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for the JSON and CSV.")] = None,
) -> None:
    """Compare two runs, with confidence intervals of the difference."""
    api.compare(first, second, output)
