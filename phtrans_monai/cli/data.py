"""The commands that look at a data set."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import phtrans_monai as api

from .options import Data, Device, IgnoreLabel, Output, Patients, SplitFile

Images = Annotated[str | None, Option(metavar="PATTERN", help="Where the scans are, as in '{case}/ct.nii.gz'.")]
Labels = Annotated[str | None, Option(metavar="PATTERN", help="Where the labels are, as in '{case}/{label}.nii.gz'.")]
Series = Annotated[
    list[str] | None,
    Option(help="A DICOM modality such as CT, or words of a series description. Repeat it for several channels."),
]
Channels = Annotated[list[str] | None, Option("--channel", help="A name of {channel} to use. Repeat it, in order.")]
Classes = Annotated[
    list[str] | None,
    Option("--class", metavar="NAME[=LABELS]", help="A label to learn, such as liver or kidney=2,3. Repeatable."),
]

commands = Typer()


@commands.command()
def check(
    data: Data,
    output: Output = Path("check"),
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    channels: Channels = None,
    classes: Classes = None,
    split_file: SplitFile = None,
    patients: Patients = None,
) -> None:
    """List every problem of every file, and draw a contact sheet of the labels."""
    api.check(**locals())


@commands.command()
def plan(
    data: Data,
    output: Output,
    network: Annotated[
        str | None,
        Option(
            help="phtrans (default), swin_unet, biunet, axial_transunet, pdau_net, unet, segresnet, swin_unetr, "
            "or your own module.Class."
        ),
    ] = None,
    dims: Annotated[int | None, Option(help="3, or 2 to work slice by slice.")] = None,
    minutes: Annotated[float | None, Option(help="Training time to size for: 30 on a CPU, 240 on a GPU.")] = None,
    device: Device = None,
    pretrained: Annotated[bool, Option(help="Start Swin-UNet from ImageNet weights, where they fit.")] = True,
    recipe: Annotated[str | None, Option(help="Apply a shipped bundle's recipe, such as biunet_isic2018.")] = None,
    from_bundle: Annotated[
        Path | None, Option("--from", metavar="BUNDLE", help="A trained bundle to grow with these data.")
    ] = None,
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    channels: Channels = None,
    classes: Classes = None,
    test_fraction: Annotated[
        float | None, Option(help="Patients to keep for testing, if the data set has none.")
    ] = None,
    split_file: SplitFile = None,
    patients: Patients = None,
    ignore_label: IgnoreLabel = None,
) -> None:
    """Measure a data set, and write a bundle that suits it and this machine."""
    device = device or "auto"
    api.plan(**locals())
