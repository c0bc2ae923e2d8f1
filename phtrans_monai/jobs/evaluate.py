"""Scoring masks as a bundle defines them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..bundle.folder import patients_of, scoring_of, trained_on
from ..datasets.layout import Classes, given_layout
from ..evaluation.folders import score_folder
from ..settings.layout import layout_of


def evaluate(
    predictions: str | Path,
    truth: str | Path,
    output: str | Path,
    bundle: str | Path | None = None,
    *,
    images: str | None = None,
    labels: str | Mapping[Any, str] | None = None,
    series: Sequence[str] | None = None,
    classes: Classes | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a folder of masks, and write the tables and the report.

    Args:
        predictions: The folder of predicted masks.
        truth: A folder of true masks, or a whole data set.
        output: The folder to write to.
        bundle: The model that made the masks. It gives the labels, layout, patients, training cases and curves.
        images: A pattern for the truth's scans, as in "{case}/ct.nii.gz", where its layout is not worked out.
        labels: The pattern for its labels. A mapping instead gives the values to score, with their names.
        series: For a DICOM tree, a modality or part of a description for each channel.
        classes: The truth's labels to keep or merge, as in ["liver", "kidney=2,3"].
        options: Those of `score_folder`, such as `convention="transunet"`, `tolerance=2` or `groups="scanners.csv"`.

    Returns:
        The content of `metrics.json`.
    """
    pattern, names = (labels, None) if isinstance(labels, str) else (None, labels)
    flags: dict[str, Any] = {"images": images, "labels": pattern, "series": series, "classes": classes}
    defaults: dict[str, Any] = {"layout": layout_of(bundle, **flags) if bundle else given_layout(**flags)}
    if bundle:
        defaults |= scoring_of(bundle) | {"patients": patients_of(bundle), "trained_on": trained_on(bundle)}
    options["labels"] = names
    given = {key: value for key, value in options.items() if value is not None}
    return score_folder(predictions, truth, output, **defaults | given)
