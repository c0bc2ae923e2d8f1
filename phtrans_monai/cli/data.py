"""The commands that look at a data set."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import phtrans_monai as api

from .options import Data, Device, IgnoreLabel, Output, Patients, SplitFile

commands = Typer()


@commands.command()
def check(data: Data, output: Output = Path("check"), split_file: SplitFile = None, patients: Patients = None) -> None:
    """List every problem of every file, and draw a contact sheet of the labels."""
    api.check(data, output, split_file=split_file, patients=patients)


@commands.command()
def plan(
    data: Data,
    output: Output,
    network: Annotated[
        str | None, Option(help="phtrans (default), swin_unet, biunet, axial_transunet, pdau_net or unet.")
    ] = None,
    dims: Annotated[int | None, Option(help="3, or 2 to work slice by slice.")] = None,
    minutes: Annotated[float | None, Option(help="Training time to size for: 30 on a CPU, 240 on a GPU.")] = None,
    device: Device = None,
    pretrained: Annotated[bool, Option(help="Start Swin-UNet from ImageNet weights, where they fit.")] = True,
    recipe: Annotated[str | None, Option(help="Apply a shipped bundle's recipe, such as biunet_isic2018.")] = None,
    test_fraction: Annotated[
        float | None, Option(help="Patients to keep for testing, if the data set has none.")
    ] = None,
    split_file: SplitFile = None,
    patients: Patients = None,
    ignore_label: IgnoreLabel = None,
) -> None:
    """Measure a data set, and write a bundle that suits it and this machine."""
    cases = {
        "test_fraction": test_fraction,
        "split_file": split_file,
        "patients": patients,
        "ignore_label": ignore_label,
    }
    api.plan(data, output, network, dims, minutes, device or "auto", pretrained, recipe, **cases)
