"""Scoring a folder of predicted masks against the true ones."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rich

from ..base.errors import UserError
from ..base.progress import in_parallel, listing, say
from ..datasets.cases import CHANNEL, DataSet, by_case, image_files
from ..datasets.layouts import recognise
from ..datasets.published import BCV_LABELS, BCV_SCORED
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
    pairs = _pairs(Path(predictions), Path(truth), dataset, only)
    if labels:
        names = {int(value): name for value, name in labels.items() if int(value)}
    else:
        known = dataset.label_names if dataset else {}
        paths = [path for pair in pairs.values() for path in pair]
        present = in_parallel(_values, paths, "Finding labels")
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
    write_report(summary, Path(output))
    rich.print(score_table(summary))
    say(f"Wrote metrics.json, metrics.csv and report.html to {output}.")
    return summary


def _values(path: Path) -> set[int]:
    labels = read_labels(path).data.ravel("K")
    return set(np.flatnonzero(np.bincount(labels[labels > 0])).tolist())


def _pairs(
    predictions: Path, truth: Path, dataset: DataSet | None, only: Collection[str] | None
) -> dict[str, tuple[Path, Path]]:
    predicted = _masks(predictions)
    true = {case.id: case.label for case in dataset.cases} if dataset else _masks(truth)
    predicted = {name if name in true else CHANNEL.sub("", name): path for name, path in predicted.items()}
    predicted = {name: path for name, path in predicted.items() if only is None or name in only}
    if unknown := [path for name, path in predicted.items() if name not in true]:
        raise UserError(f"{truth} has no label for {listing(unknown)}. Its cases are {listing(list(true))}.")
    expected = only or ([case.id for case in dataset.having("test")] if dataset else true)
    if missing := [name for name in expected if name not in predicted]:
        say(f"Not scored, for want of a prediction: {listing(missing)}.")
    return {name: (path, true[name]) for name, path in predicted.items()}


def _masks(folder: Path) -> dict[str, Path]:
    if not (files := image_files(folder)):
        raise UserError(f"No NIfTI masks in {folder}." if folder.is_dir() else f"There is no folder at {folder}.")
    return by_case(files)
