"""The commands that bring a model in from elsewhere, or pack one for others."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import phtrans_monai as api

from .data import Images, Labels
from .options import Bundle, Fold, Output

commands = Typer()


@commands.command()
def export(
    bundle: Bundle,
    output: Output,
    fold: Fold = None,
    all_folds: Annotated[bool, Option("--all-folds", help="Export the folds as an ensemble.")] = False,
    name: Annotated[str | None, Option(help="The name of the folder and zip. By default the bundle's.")] = None,
    url: Annotated[str | None, Option(help="Where that folder will be published, for large_files.yml.")] = None,
) -> None:
    """Write a self-contained bundle for the Model Zoo, with TorchScript, ONNX and a model card."""
    api.export(bundle, output, fold=fold, all_folds=all_folds, name=name, url=url)


@commands.command()
def import_weights(
    file: Annotated[Path, Argument(help="A checkpoint from the authors' PHTrans or Swin-Unet code.")],
    bundle: Bundle,
    data: Annotated[Path | None, Option(help="The data it was trained on, for CT statistics.")] = None,
    images: Images = None,
    labels: Labels = None,
) -> None:
    """Convert a checkpoint into a bundle's weights, without running any code in it."""
    api.import_weights(file, bundle, data, images=images, labels=labels)


@commands.command()
def import_nnunet(
    model: Annotated[Path, Argument(help="The results folder of an nnU-Net v2 model, or its exported zip.")],
    output: Output,
    configuration: Annotated[str | None, Option(help="Which of several models to take, such as 3d_fullres.")] = None,
    checkpoint: Annotated[str, Option(help="The file to take from each fold.")] = "checkpoint_final.pth",
) -> None:
    """Write a bundle that predicts as an nnU-Net model does, without running any code in its checkpoints."""
    api.import_nnunet(model, output, configuration=configuration, checkpoint=checkpoint)
