"""Scoring masks as a bundle defines them."""

from pathlib import Path
from typing import Any

from ..bundle.folder import patients_of, scoring_of, trained_on
from ..evaluation.folders import score_folder


def evaluate(
    predictions: str | Path, truth: str | Path, output: str | Path, bundle: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Score a folder of masks, and write the tables and the report.

    Args:
        predictions: The folder of predicted masks.
        truth: A folder of true masks, or a whole data set.
        output: The folder to write to.
        bundle: The model that made the masks. It gives the labels, patients, training cases and training curves.
        options: Those of `score_folder`, such as `convention="transunet"`, `tolerance=2` or `groups="scanners.csv"`.

    Returns:
        The content of `metrics.json`.
    """
    defaults: dict[str, Any] = {}
    if bundle:
        defaults = scoring_of(bundle) | {"patients": patients_of(bundle), "trained_on": trained_on(bundle)}
    given = {key: value for key, value in options.items() if value is not None}
    return score_folder(predictions, truth, output, **defaults | given)
