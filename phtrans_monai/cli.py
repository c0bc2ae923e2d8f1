"""The `phtrans` command. Each subcommand is one function of the Python API, imported only when it runs."""

import ast
import atexit
import gc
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
Data = Annotated[Path, Argument(help="A folder of labelled scans.")]
OtherData = Annotated[Path | None, Option(help="The labelled scans, if not where the bundle expects them.")]
SplitFile = Annotated[Path | None, Option(help="Your own split, or nnU-Net's splits_final.json.")]
Patients = Annotated[str | None, Option(help="A pattern or a CSV table that tells each case's patient.")]
IgnoreLabel = Annotated[int | None, Option(help="The label value of voxels that nobody labelled.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="ID=VALUE", help="Set any config id. Repeatable.")]


@app.command()
def demo(output: Output = Path("demo"), minutes: Annotated[float, Option(help="Time to train for.")] = 1) -> None:
    """Run the whole job on synthetic CT scans, offline, in under two minutes."""
    api.demo(output, minutes)


@app.command()
def check(data: Data, output: Output = Path("check"), split_file: SplitFile = None, patients: Patients = None) -> None:
    """List every problem of every file, and draw a contact sheet of the labels."""
    api.check(data, output, split_file=split_file, patients=patients)


@app.command()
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


@app.command()
def train(
    bundle: Bundle,
    minutes: Annotated[float | None, Option(help="Wall time for the whole command, across resumes.")] = None,
    epochs: Annotated[int | None, Option(help="A fixed length instead, which makes the run repeatable.")] = None,
    fold: Fold = None,
    data: OtherData = None,
    init_from: Annotated[Path | None, Option(help="Fine-tune the network of this trained bundle.")] = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Train a bundle, or resume its training."""
    flags = {"minutes": minutes, "epochs": epochs, "fold": fold, "init_from": init_from, "device": device}
    flags = {"started": time.time(), "dataset_dir": data, **flags}  # before the slow imports
    api.train(bundle, **flags | _parsed(settings))


@app.command()
def cross_validate(
    bundle: Bundle,
    minutes: Annotated[float | None, Option(help="Training time for each fold.")] = None,
    epochs: Annotated[int | None, Option(help="A fixed length for each fold instead.")] = None,
    data: OtherData = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Instead of eval/cross_validation.")] = None,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Train or resume five folds, and score each case with the fold that held it out."""
    flags = {"minutes": minutes, "epochs": epochs, "dataset_dir": data, "output_dir": output, "device": device}
    api.cross_validate(bundle, **flags | _parsed(settings))


@app.command()
def predict(
    bundle: Bundle,
    inputs: Annotated[list[Path], Argument(help="Scans, or folders of scans.")],
    output: Output,
    fast: Annotated[bool, Option("--fast", help="Overlap the windows less, for a sliver of accuracy.")] = False,
    mirror: Annotated[bool, Option("--mirror", help="Average over mirrored copies; up to 8 times slower.")] = False,
    fold: Fold = None,
    all_folds: Annotated[bool, Option("--all-folds", help="Average the bundle's folds.")] = False,
    ensemble: Annotated[list[Path] | None, Option(help="Average with this bundle too. Repeatable.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also write them, as NIfTI.")] = False,
    volumes: Annotated[bool, Option("--volumes", help="Also write each label's volume to volumes.csv.")] = False,
    overlay: Annotated[bool, Option("--overlay", help="Also draw each mask over its scan.")] = False,
    slicer: Annotated[bool, Option("--slicer", help="Also write 3D Slicer segmentations.")] = False,
    redo: Annotated[bool, Option("--redo", help="Replace earlier masks, even those that are up to date.")] = False,
    device: Device = None,
    settings: Settings = None,
) -> None:
    """Segment scans. Each mask gets its scan's name, grid and header."""
    flags = {"fast": fast, "mirror": mirror, "all_folds": all_folds, "ensemble": ensemble, "redo": redo}
    flags |= {"probabilities": probabilities, "volumes": volumes, "overlay": overlay, "slicer": slicer}
    given = {key: value for key, value in flags.items() if value}
    api.predict(bundle, inputs, output, **{"fold": fold, "device": device, **given, **_parsed(settings)})


@app.command()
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


@app.command()
def compare(
    first: Annotated[Path, Argument(help="A run's metrics.json, or its folder.")],
    second: Annotated[Path, Argument(help="The run to compare with it, on the same cases.")],
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for the JSON and CSV.")] = None,
) -> None:
    """Compare two runs, with confidence intervals of the difference."""
    api.compare(first, second, output)


@app.command()
def export(
    bundle: Bundle,
    output: Output,
    fold: Fold = None,
    name: Annotated[str | None, Option(help="Of the exported folder and zip. By default the bundle's.")] = None,
    url: Annotated[str | None, Option(help="Where that folder will be published, for large_files.yml.")] = None,
) -> None:
    """Write a self-contained bundle for the Model Zoo, with TorchScript, ONNX and a model card."""
    api.export(bundle, output, fold, url, name)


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
    # torch and MONAI import a million objects, which the collector would search again and again, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        program()
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)  # a usage error is a user's error like any other
    except UserError as error:
        sys.exit(f"error: {error}")
