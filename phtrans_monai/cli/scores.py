"""The commands that score masks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import phtrans_monai as api

from .data import Classes, Images, Labels, Series
from .options import Bundle, Device, Fold, OtherData, Output, Patients, Settings, layout_flags, parse_settings

Convention = Annotated[str | None, Option(help="standard (the default, in mm), or the papers' transunet or nnformer.")]
Tolerance = Annotated[float | None, Option(help="Of surface Dice, in the convention's unit. By default 1.")]
Groups = Annotated[
    Path | None, Option(metavar="TABLE", help="A CSV table of subgroups, with a column `case` or `patient`.")
]

commands = Typer()


@commands.command()
def test(
    bundle: Bundle,
    data: OtherData = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Instead of the bundle's eval/held_out.")] = None,
    fold: Fold = None,
    groups: Groups = None,
    convention: Convention = None,
    tolerance: Tolerance = None,
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Segment and score the cases that training held out."""
    flags = {"dataset_dir": data, "output_dir": output, "fold": fold, "device": device}
    flags |= layout_flags(bundle, images=images, labels=labels, series=series)
    scoring = {"groups": groups, "convention": convention, "tolerance": tolerance}
    api.test(bundle, **flags | scoring | parse_settings(settings))


@commands.command()
def evaluate(
    predictions: Annotated[Path, Argument(help="A folder of predicted masks.")],
    truth: Annotated[Path, Argument(help="A folder of true masks, or a whole data set.")],
    output: Output,
    bundle: Annotated[Path | None, Option(help="Score this bundle's labels, matched with the truth's by name.")] = None,
    groups: Groups = None,
    convention: Convention = None,
    tolerance: Tolerance = None,
    patients: Patients = None,
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    classes: Classes = None,
) -> None:
    """Score masks by overlap, distance, volume and lesion, and write a report."""
    scoring = {"groups": groups, "convention": convention, "tolerance": tolerance, "patients": patients}
    api.evaluate(
        predictions, truth, output, bundle, images=images, labels=labels, series=series, classes=classes, **scoring
    )


@commands.command()
def compare(
    runs: Annotated[
        list[str],
        Argument(help="Folders of scores, or tested bundles, each as PATH or NAME=PATH. The first is the baseline."),
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for the tables and the figure.")] = None,
) -> None:
    """Compare runs on the same cases, with confidence intervals of their differences."""
    api.compare([_named_run(run) for run in runs], output=output)


def _named_run(text: str) -> Path | dict[str, Path]:
    """Read NAME=PATH. A path that exists as it is typed, such as scores/lr=0.01, has no name."""
    name, _, path = text.partition("=")
    return {name: Path(path).expanduser()} if path and not Path(text).exists() else Path(text)
