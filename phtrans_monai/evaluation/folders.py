"""Scoring a folder of predicted masks against the true ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import rich

from ..base.errors import UserError
from ..base.progress import in_parallel, listing, say
from ..datasets.cases import CHANNEL, DataSet, by_case, image_files, named
from ..datasets.layouts import recognise
from ..datasets.published import BCV_LABELS, BCV_SCORED
from ..images.files import is_picture, read_labels
from ..images.geometry import label_values
from ..inference.ratios import RATIOS, cup_to_disc, is_fundus
from .metrics import convention_named, pixel_scores, score_case
from .report import score_table, summarise, write_report


def score_folder(
    predictions: str | Path,
    truth: str | Path,
    output: str | Path,
    labels: Mapping[Any, str] | None = None,
    convention: str = "standard",
    tolerance: float = 1.0,
    only: Collection[str] | None = None,
    regions: Sequence[Sequence[int]] | None = None,
) -> dict[str, Any]:
    """Score each mask in `predictions`, or the cases `only`, and write the report to `output`.

    `truth` is a folder of masks or a whole data set. `labels` names the values to score; by default these are the
    data set's own and any others in the masks. `regions` makes them overlap; see `DataSet`.
    """
    convention_named(convention)
    dataset = recognise(Path(truth))
    true = {case.id: case.label for case in dataset.cases} if dataset else _masks(Path(truth))
    pairs = _pairs(_masks(Path(predictions)), true, only)
    if not labels:
        labels = _labels_in(pairs.values(), dataset)
    if regions is None and dataset and [int(value) for value in labels if int(value)] == list(dataset.label_names):
        regions = dataset.regions
    names = {int(value): name for value, name in labels.items() if int(value)}
    if not names:
        raise UserError(f"The masks in {predictions} and {truth} are all empty, so there is nothing to score.")
    if convention != "standard" and all(names.get(value) == BCV_LABELS[value] for value in BCV_SCORED):
        names = {value: names[value] for value in BCV_SCORED}
    if len(set(names.values())) < len(names):
        names = {value: f"{name} ({value})" for value, name in names.items()}

    scorer = _Scorer(names, regions, convention, tolerance)
    scores, errors = zip(*in_parallel(scorer, list(pairs.values()), "Scoring"), strict=True)
    summary = summarise(dict(zip(pairs, scores, strict=True)), convention, tolerance)
    if all(map(is_picture, true.values())):
        summary["unit"] = "px"
    if any(errors):
        summary["cup_to_disc_error"] = {key: fmean(error[key] for error in errors) for key in RATIOS}
    tests = [case.id for case in dataset.having("test")] if dataset else []
    summary["unscored"] = [name for name in only or tests or true if name not in pairs]
    summary["outside_test_set"] = [name for name in pairs if tests and name not in tests]
    write_report(summary, Path(output))
    rich.print(score_table(summary))
    if any(errors):
        print("Cup-to-disc error: {area:.4f} by area, {vertical:.4f} vertical.".format(**summary["cup_to_disc_error"]))
    say(f"Wrote metrics.json, metrics.csv and report.html to {output}.")
    return summary


@dataclass
class _Scorer:
    names: dict[int, str]
    regions: Sequence[Sequence[int]] | None
    convention: str
    tolerance: float

    def __call__(self, pair: tuple[Path, Path]) -> tuple[dict[str, Any], dict[str, float]]:
        """One case's scores by label and, for a fundus photograph, the errors of its cup-to-disc ratios."""
        truth = read_labels(pair[1])
        volumes = read_labels(pair[0]).aligned(truth.grid, *pair), truth
        predicted, true = (volume.data.squeeze() for volume in volumes)
        spacing = truth.grid.spacing[np.array(truth.grid.shape) > 1].tolist()
        score = partial(score_case, spacing=spacing, convention=self.convention, tolerance=self.tolerance)
        scores = {} if self.regions else score(predicted, true, labels=self.names)
        if self.regions or is_picture(pair[1]):
            for name, values in zip(
                self.names.values(), self.regions or [[value] for value in self.names], strict=True
            ):
                found, wanted = np.isin(predicted, values), np.isin(true, values)
                if self.regions:
                    scores |= score(found.view(np.uint8), wanted.view(np.uint8), labels={1: name})
                if is_picture(pair[1]):
                    scores[name] |= pixel_scores(found, wanted)
        if not is_fundus(self.names):
            return scores, {}
        ours, theirs = (cup_to_disc(volume.data[0], cup_value=list(self.names)[-1]) for volume in volumes)
        return scores, {key: abs((ours[key] or 0) - (theirs[key] or 0)) for key in RATIOS}


def _labels_in(pairs: Collection[tuple[Path, Path]], dataset: DataSet | None) -> dict[int, str]:
    is_bcv = all(re.fullmatch(r"label\d{4}\.nii.*", true.name) for _, true in pairs)
    known = dataset.label_names if dataset else BCV_LABELS if is_bcv else {}
    if dataset and dataset.regions:
        return known
    paths = [path for pair in pairs for path in pair]
    present = in_parallel(lambda path: label_values(read_labels(path)), paths, "Finding labels")
    return named(set(known).union(*present), known)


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
        raise UserError(f"No masks in {folder}." if folder.is_dir() else f"There is no folder at {folder}.")
    return by_case(files)
