"""The command that segments scans."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import phtrans_monai as api

from .data import Channels, Images, Labels, Series
from .options import Bundle, Device, Fold, Output, Settings, layout_flags, parse_settings

commands = Typer()


@commands.command()
def predict(
    bundle: Bundle,
    inputs: Annotated[list[Path], Argument(help="Scans, folders of scans, or tables of them.")],
    output: Output,
    images: Images = None,
    labels: Labels = None,
    series: Series = None,
    channels: Channels = None,
    fast: Annotated[bool, Option("--fast", help="Overlap the windows less, for a sliver of accuracy.")] = False,
    mirror: Annotated[bool, Option("--mirror", help="Average over mirrored copies; up to 8 times slower.")] = False,
    fold: Fold = None,
    all_folds: Annotated[bool, Option("--all-folds", help="Average the bundle's folds.")] = False,
    ensemble: Annotated[list[Path] | None, Option(help="Average with this bundle too. Repeatable.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also write them, as NIfTI.")] = False,
    volumes: Annotated[bool, Option("--volumes", help="Also write each label's volume to volumes.csv.")] = False,
    overlay: Annotated[bool, Option("--overlay", help="Also draw the masks, and list them in review.html.")] = False,
    slicer: Annotated[bool, Option("--slicer", help="Also write 3D Slicer segmentations.")] = False,
    dicom_seg: Annotated[bool, Option("--dicom-seg", help="Also write DICOM-SEG, for DICOM scans.")] = False,
    rtstruct: Annotated[bool, Option("--rtstruct", help="Also write RTSTRUCT, for DICOM scans.")] = False,
    any_units: Annotated[bool, Option("--any-units", help="Segment a CT that seems not to be in HU.")] = False,
    redo: Annotated[bool, Option("--redo", help="Replace masks that are up to date, but no corrected one.")] = False,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Segment scans. Each mask gets its scan's name and grid, and quality.csv tells which to doubt."""
    flags: dict[str, Any] = {"fast": fast, "mirror": mirror, "all_folds": all_folds, "ensemble": ensemble, "redo": redo}
    flags |= {"probabilities": probabilities, "volumes": volumes, "overlay": overlay, "slicer": slicer}
    flags |= {"dicom_seg": dicom_seg, "rtstruct": rtstruct, "any_units": any_units}
    flags |= layout_flags(bundle, images=images, labels=labels, series=series, channels=channels)
    given = {key: value for key, value in flags.items() if value}
    api.predict(bundle, inputs, output, **{"fold": fold, "device": device, **given, **parse_settings(settings)})
