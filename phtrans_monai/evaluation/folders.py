"""Scoring a folder of predicted masks against the true ones."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rich

from ..base.errors import UserError
from ..base.progress import in_parallel, listing, say
from ..datasets.cases import CHANNEL, by_case, image_files
from ..datasets.layouts import recognise
from ..datasets.published import BCV_LABELS, BCV_SCORED
from ..images.geometry import label_values
from ..images.nifti import read_labels
from .metrics import convention_named, score_case
from .report import score_table, summarise, write_report


def score_folder(
    predictions: str | Path,
    truth: str | Path,
    output: str | Path,
    labels: Mapping[Any, str] | None = None,
    convention: str = "standard",
    tolerance: float = 1.0,
    only: Collection[str] | None = None,
) -> dict[str, Any]:
    """Score each mask in `predictions`, or the cases `only`, and write the report to `output`.

    `truth` is a folder of masks or a whole data set. `labels` names the values to score; by default these are the
    data set's own and any others in the masks.
    """
    convention_named(convention)
    dataset = recognise(Path(truth))
    true = {case.id: case.label for case in dataset.cases} if dataset else _masks(Path(truth))
    pairs = _pairs(_masks(Path(predictions)), true, only)
    if labels:
        names = {int(value): name for value, name in labels.items() if int(value)}
    else:
        is_bcv = all(re.fullmatch(r"label\d{4}\..*", path.name) for path in true.values())
        known = dataset.label_names if dataset else BCV_LABELS if is_bcv else {}
        paths = [path for pair in pairs.values() for path in pair]
        present = in_parallel(lambda path: label_values(read_labels(path)), paths, "Finding labels")
        names = {value: known.get(value, f"label {value}") for value in sorted(set(known).union(*present))}
    if not names:
        raise UserError(f"The masks in {predictions} and {truth} are all empty, so there is nothing to score.")
    if convention != "standard" and all(names.get(value) == BCV_LABELS[value] for value in BCV_SCORED):
        names = {value: names[value] for value in BCV_SCORED}
    if len(set(names.values())) < len(names):
        names = {value: f"{name} ({value})" for value, name in names.items()}

    def score(pair: tuple[Path, Path]) -> dict[str, Any]:
        true = read_labels(pair[1])
        predicted = read_labels(pair[0]).aligned(true.grid, *pair)
        spacing = true.grid.spacing[np.array(true.grid.shape) > 1].tolist()
        return score_case(predicted.data.squeeze(), true.data.squeeze(), spacing, names, convention, tolerance)

    scores = in_parallel(score, list(pairs.values()), "Scoring")
    summary = summarise(dict(zip(pairs, scores, strict=True)), convention, tolerance)
    tests = [case.id for case in dataset.having("test")] if dataset else []
    summary["unscored"] = [name for name in only or tests or true if name not in pairs]
    summary["outside_test_set"] = [name for name in pairs if tests and name not in tests]
    write_report(summary, Path(output))
    rich.print(score_table(summary))
    say(f"Wrote metrics.json, metrics.csv and report.html to {output}.")
    return summary


def _pairs(
    predicted: dict[str, Path], true: dict[str, Path], only: Collection[str] | None
) -> dict[str, tuple[Path, Path]]:
    predicted = {name if name in true else CHANNEL.sub("", name): path for name, path in predicted.items()}
    predicted = {name: path for name, path in predicted.items() if only is None or name in only}
    if unknown := [path for name, path in predicted.items() if name not in true]:
        raise UserError(f"The truth has no label for {listing(unknown)}. Its cases are {listing(list(true))}.")
    return {name: (path, true[name]) for name, path in predicted.items()}


def _masks(folder: Path) -> dict[str, Path]:
    if not (files := image_files(folder)):
        raise UserError(f"No NIfTI masks in {folder}." if folder.is_dir() else f"There is no folder at {folder}.")
    return by_case(files)
