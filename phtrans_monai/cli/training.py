"""The commands that make a model."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import phtrans_monai as api

from .data import Images, Labels, Series
from .options import (
    Bundle,
    Device,
    Fold,
    OtherData,
    Output,
    Settings,
    layout_flags,
    parse_settings,
)

commands = Typer()


@commands.command()
def demo(output: Output = Path("demo"), minutes: Annotated[float, Option(help="Time to train for.")] = 1) -> None:
    """Run the whole job on synthetic CT scans, offline, in under two minutes."""
    api.demo(output, minutes)


@commands.command()
def train(
    bundle: Bundle,
    minutes: Annotated[float | None, Option(help="Wall time for the whole command, across resumes.")] = None,
    epochs: Annotated[int | None, Option(help="A fixed length instead, which makes the run repeatable.")] = None,
    fold: Fold = None,
    data: OtherData = None,
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    init_from: Annotated[Path | None, Option(help="Fine-tune the network of this trained bundle.")] = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Train a bundle, or resume its training."""
    flags = {"minutes": minutes, "epochs": epochs, "fold": fold, "init_from": init_from, "device": device}
    flags = {"started": time.time(), "dataset_dir": data, **flags}  # before the slow imports
    flags |= layout_flags(bundle, images=images, labels=labels, series=series)
    api.train(bundle, **flags | parse_settings(settings))


@commands.command()
def cross_validate(
    bundle: Bundle,
    minutes: Annotated[float | None, Option(help="Training time for each fold.")] = None,
    epochs: Annotated[int | None, Option(help="A fixed length for each fold instead.")] = None,
    data: OtherData = None,
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Instead of eval/cross_validation.")] = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Train or resume five folds, and score each case with the fold that held it out."""
    flags = {"minutes": minutes, "epochs": epochs, "dataset_dir": data, "output_dir": output, "device": device}
    flags |= layout_flags(bundle, images=images, labels=labels, series=series)
    api.cross_validate(bundle, **flags | parse_settings(settings))
