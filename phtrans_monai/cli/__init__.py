"""The `phtrans` command. Each subcommand is one function of the Python API, imported only when it runs."""

import atexit
import gc
import sys
from collections.abc import Callable

import typer

from ..base.errors import UserError
from . import data, exchange, prediction, scores, training
from .help import PlainHelp

app = typer.Typer(
    help="Transformer segmentation of medical images, as MONAI bundles.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (data, training, prediction, scores, exchange):
    for command in group.commands.registered_commands:
        command.cls = PlainHelp
    app.add_typer(group.commands)


def run_script(command: Callable[..., None]) -> None:
    """Run one function as a program that reports errors as `phtrans` does."""
    script = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    script.command(cls=PlainHelp)(command)
    main(script)


def main(program: typer.Typer = app) -> None:
    # torch and MONAI import a million objects, which the collector would search again and again, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    sys.path.append("")  # A user's own network may lie in the working folder, as under `python -m monai.bundle`.
    try:
        program()
    except SystemExit as stop:
        sys.exit(1 if stop.code == 2 else stop.code)  # a usage error is a user's error like any other
    except UserError as error:
        sys.exit(f"error: {error}")


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would list all its objects as leaked.
        gc.freeze()
