"""Training and prediction from Python. They run the bundle's own configs, as `monai.bundle run` does."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from ..base.errors import UserError, user_error_in
from .flags import checked_parser
from .folder import config_path

PREPROCESS = ["$@train#dataset", "$@validate#dataset"]  # as `run`, this fills the cache and no more


def train(bundle: str | Path, **overrides: Any) -> None:
    """Train or resume a bundle. `overrides` are config ids, such as `minutes=10`."""
    _run(config_path(bundle, "train"), overrides)


def predict(
    bundle: str | Path, inputs: str | Path | Sequence[str | Path], output: str | Path, **overrides: Any
) -> None:
    """Write a mask to the folder `output` for each scan in the files and folders `inputs`."""
    _run(config_path(bundle, "inference"), places(inputs, output) | overrides)


def places(inputs: str | Path | Sequence[str | Path], output: str | Path) -> dict[str, Any]:
    """Prediction's inputs and output, as config ids."""
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    return {"dataset_dir": paths, "output_dir": Path(output)}


def initialised(config: Path, overrides: dict[str, Any]) -> ConfigWorkflow:
    workflow = _workflow([config], overrides)
    workflow.initialize()
    return workflow


def preview(configs: Sequence[Path], overrides: dict[str, Any], *ids: str) -> dict[str, Any]:
    """The values of `ids` in the merged `configs`, with the flags checked and nothing run."""
    with plain_errors():
        return _workflow(configs, overrides).values(ids)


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


class _Workflow(ConfigWorkflow):
    def values(self, ids: Sequence[str]) -> dict[str, Any]:
        """A method, because a config finds its workflow among its callers."""
        parser = checked_parser()
        return {key: parser.get_parsed_content(key) for key in ids}


def _workflow(configs: Sequence[Path], overrides: dict[str, Any]) -> _Workflow:
    logging.getLogger("monai.bundle.workflows").setLevel(logging.WARNING)
    given = {key: value for key, value in overrides.items() if value is not None}
    try:
        return _Workflow(list(map(str, configs)), **given)
    except (KeyError, IndexError, ValueError) as error:
        raise UserError(f"{configs[0]} lacks a part that one of {', '.join(given)} names ({error}).") from error
