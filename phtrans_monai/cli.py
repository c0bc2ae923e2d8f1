"""The `phtrans` command. Each subcommand is one function of the Python API, imported only when it runs."""

import ast
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import phtrans_monai as api

from .base.errors import UserError

app = typer.Typer(
    help="Transformer segmentation of medical images, as MONAI bundles.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Bundle = Annotated[Path, Argument(help="The bundle's folder.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder to write to.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default a GPU if there is one.")]
Fold = Annotated[int | None, Option(help="One of five folds, 0 to 4, with weights in models/fold_K.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="ID=VALUE", help="Set any config id. Repeatable.")]


@app.command()
def demo(output: Output = Path("demo"), minutes: Annotated[float, Option(help="Time to train for.")] = 1) -> None:
    """Run the whole job on synthetic CT scans, offline, in under two minutes."""
    api.demo(output, minutes)


@app.command()
def plan(
    data: Annotated[Path, Argument(help="A folder of labelled scans.")],
    output: Output,
    network: Annotated[
        str | None, Option(help="phtrans (default), swin_unet, biunet, axial_transunet or pdau_net.")
    ] = None,
    dims: Annotated[int | None, Option(help="3, or 2 to work slice by slice.")] = None,
    minutes: Annotated[float | None, Option(help="Training time to size for: 30 on a CPU, 240 on a GPU.")] = None,
    device: Device = None,
    pretrained: Annotated[bool, Option(help="Start Swin-UNet from ImageNet weights, where they fit.")] = True,
    recipe: Annotated[str | None, Option(help="Apply a shipped bundle's recipe, such as biunet_isic2018.")] = None,
    test_fraction: Annotated[
        float | None, Option(help="Patients to keep for testing, if the data set has none.")
    ] = None,
) -> None:
    """Measure a data set, and write a bundle that suits it and this machine."""
    api.plan(data, output, network, dims, minutes, device or "auto", pretrained, recipe, test_fraction)


@app.command()
def train(
    bundle: Bundle,
    minutes: Annotated[float | None, Option(help="Wall time for the whole command, across resumes.")] = None,
    epochs: Annotated[int | None, Option(help="A fixed length instead, which makes the run repeatable.")] = None,
    fold: Fold = None,
    data: Annotated[Path | None, Option(help="The labelled scans, if not where the bundle expects them.")] = None,
    init_from: Annotated[Path | None, Option(help="Fine-tune the network of this trained bundle.")] = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Train a bundle, or resume its training."""
    flags = {"minutes": minutes, "epochs": epochs, "fold": fold, "init_from": init_from, "device": device}
    flags = {"started": time.time(), "dataset_dir": data, **flags}  # before the slow imports
    api.train(bundle, **flags | _parsed(settings))


@app.command()
def predict(
    bundle: Bundle,
    inputs: Annotated[list[Path], Argument(help="Scans, or folders of scans.")],
    output: Output,
    mirror: Annotated[bool, Option("--mirror", help="Average over mirrored copies; up to 8 times slower.")] = False,
    fold: Fold = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Segment scans. Each mask gets its scan's name, grid and header."""
    api.predict(
        bundle, inputs, output, **{"mirror": mirror or None, "fold": fold, "device": device, **_parsed(settings)}
    )


@app.command()
def evaluate(
    predictions: Annotated[Path, Argument(help="A folder of predicted masks.")],
    truth: Annotated[Path, Argument(help="A folder of true masks, or a whole data set.")],
    output: Output,
    bundle: Annotated[Path | None, Option(help="Score this bundle's labels, under their names.")] = None,
    convention: Annotated[str, Option(help="standard (mm), or the papers' transunet or nnformer.")] = "standard",
    tolerance: Annotated[float, Option(help="Of surface Dice, in the convention's unit.")] = 1.0,
) -> None:
    """Score masks: Dice, IoU, HD95 and surface Dice for each case and label."""
    labels, regions = (api.labels_of(bundle), api.regions_of(bundle)) if bundle else (None, None)
    api.score_folder(predictions, truth, output, labels, convention, tolerance, regions=regions)


@app.command()
def import_weights(
    file: Annotated[Path, Argument(help="A checkpoint from the authors' PHTrans or Swin-Unet code.")],
    bundle: Bundle,
    data: Annotated[Path | None, Option(help="The data it was trained on, for CT statistics.")] = None,
) -> None:
    """Convert a checkpoint into a bundle's weights, without running any code in it."""
    api.import_weights(file, bundle, data)


def _parsed(settings: list[str] | None) -> dict[str, Any]:
    parsed = {}
    for setting in settings or []:
        key, _, text = setting.partition("=")
        if not text:
            raise UserError(f"--set takes ID=VALUE, as in --set batch_size=4, not '{setting}'.")
        try:
            parsed[key] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            parsed[key] = text
    return parsed


def run_script(command: Callable[..., None]) -> None:
    """Run one function as a program that reports errors as `phtrans` does."""
    script = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    script.command()(command)
    main(script)


def main(program: typer.Typer = app) -> None:
    try:
        program()
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)  # a usage error is a user's error like any other
    except UserError as error:
        sys.exit(f"error: {error}")
