"""The arguments and options that several commands share."""

import ast
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..base.errors import UserError

Bundle = Annotated[Path, Argument(help="The bundle's folder.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder to write to.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default a GPU if there is one.")]
Fold = Annotated[int | None, Option(help="One of five folds, 0 to 4, with weights in models/fold_K.")]
Data = Annotated[Path, Argument(help="A folder of labelled scans, a CSV table or a Decathlon datalist.")]
OtherData = Annotated[Path | None, Option(help="The labelled scans, if not where the bundle expects them.")]
SplitFile = Annotated[Path | None, Option(help="Your own split, or nnU-Net's splits_final.json.")]
Patients = Annotated[str | None, Option(help="A pattern or a CSV table that tells each case's patient.")]
IgnoreLabel = Annotated[int | None, Option(help="The label value of voxels that nobody labelled.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="ID=VALUE", help="Set any config id. Repeatable.")]


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Turn each ID=VALUE of `--set` into a config id and a Python literal or, failing that, its text."""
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


def layout_flags(bundle: Path, **flags: Any) -> dict[str, Any]:
    """Turn flags such as `--images` into an override of the bundle's `layout`."""
    from ..settings.layout import layout_override  # `--help` must not wait for its imports.

    return layout_override(bundle, **flags)
