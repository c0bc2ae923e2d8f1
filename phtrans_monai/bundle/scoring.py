"""Scoring masks as a bundle defines them."""

from pathlib import Path
from typing import Any

from ..evaluation.folders import score_folder
from .folder import scoring_of


def evaluate(
    predictions: str | Path, truth: str | Path, output: str | Path, bundle: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """`score_folder` with its `options`, and with the labels and training curves of `bundle` if there is one."""
    return score_folder(predictions, truth, output, **(scoring_of(bundle) if bundle else {}) | options)
