"""Training and prediction from Python. They run the bundle's own configs, as `monai.bundle run` does."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from ..base.errors import UserError, user_error_in
from .folder import config_path

PREPROCESS = ["$@train#dataset", "$@validate#dataset"]  # as `run`, this fills the cache and no more


def train(bundle: str | Path, **overrides: Any) -> None:
    """Train or resume a bundle. `overrides` are config ids, such as `minutes=10`."""
    _run(config_path(bundle, "train"), overrides)


def predict(
    bundle: str | Path, inputs: str | Path | Sequence[str | Path], output: str | Path, **overrides: Any
) -> None:
    """Write a mask to the folder `output` for each scan in the files and folders `inputs`."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    _run(config_path(bundle, "inference"), {"dataset_dir": paths, "output_dir": Path(output), **overrides})


def initialised(config: Path, overrides: dict[str, Any]) -> ConfigWorkflow:
    logging.getLogger("monai.bundle.workflows").setLevel(logging.WARNING)
    try:
        workflow = ConfigWorkflow(str(config), **{key: value for key, value in overrides.items() if value is not None})
    except (KeyError, IndexError, ValueError) as error:
        raise UserError(f"{config} lacks a part that one of {', '.join(overrides)} names ({error}).") from error
    workflow.initialize()
    return workflow


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a UserError itself, without the errors that MONAI wraps around it."""
    try:
        yield
    except Exception as error:
        if cause := user_error_in(error):
            raise cause from cause.__cause__
        raise


def _run(config: Path, overrides: dict[str, Any]) -> None:
    with plain_errors():
        workflow = initialised(config, overrides)
        workflow.run()
        workflow.finalize()
