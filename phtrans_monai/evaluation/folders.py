"""Scoring a folder of predicted masks against the true ones."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import rich

from ..base.errors import UserError
from ..base.progress import say
from ..datasets.cases import DataSet, named
from ..datasets.published import BCV_LABELS, BCV_SCORED
from ..datasets.seen import seen_among
from ..images.files import is_picture
from ..inference.ratios import RATIOS
from .metrics import check_scoring
from .page import write_page
from .pairs import pair_up, read_truth
from .pictures import training_curves, worst_cases
from .report import Summary, by_fold, score_table, summarise, write_scores
from .scorer import Scorer


def score_folder(
    predictions: str | Path,
    truth: str | Path | DataSet,
    output: str | Path,
    labels: Mapping[Any, str] | None = None,
    convention: str = "standard",
    tolerance: float = 1.0,
    *,
    only: Collection[str] | None = None,
    regions: Sequence[Sequence[int]] | None = None,
    ignore: int | None = None,
    patients: str | Path | None = None,
    histories: Mapping[str, str | Path] | None = None,
    folds: Mapping[str, int] | None = None,
    trained_on: Collection[str] = (),
    made_with: Mapping[str, Any] | None = None,
) -> Summary:
    """Score each mask in `predictions`, or the cases `only`, and write the report to `output`.

    `truth` is a folder of masks or a whole data set. `labels` names the values to score; by default these are the
    data set's own and any others in the masks. `regions` and `ignore` default to the data set's; see `DataSet`.
    `patients` is a pattern or CSV table that tells which cases are one patient. `histories` names the `history.json`
    files whose curves to show, and `folds` gives each case's fold. Cases with a `name_hash` in `trained_on` are
    reported as training cases. `made_with` says how the masks came about, and is kept with the scores.
    """
    check_scoring(convention, tolerance)
    dataset = truth if isinstance(truth, DataSet) else read_truth(Path(truth))
    pairs = pair_up(Path(predictions), dataset, only, patients)
    ignore = dataset.ignore if ignore is None else ignore
    known = {int(value): name for value, name in (labels or _known_labels(dataset)).items()}
    known = {value: name for value, name in known.items() if value not in (0, ignore)}
    if regions is None and list(known) == list(dataset.label_names):
        regions = dataset.regions
    if regions and len(regions) != len(known):
        raise UserError(f"There are {len(regions)} regions for {len(known)} labels. Give one region for each label.")
    scorer = Scorer(known, not (labels or regions), regions, ignore, convention, tolerance)
    if convention != "standard" and all(known.get(value) == BCV_LABELS[value] for value in BCV_SCORED):
        scorer = Scorer({value: known[value] for value in BCV_SCORED}, False, None, ignore, convention, tolerance)

    results = scorer(pairs)
    first = next(iter(results.values()))
    names = _distinct(named(first.scores, known) if scorer.open else scorer.names)
    if not names:
        raise UserError(f"The masks in {predictions} and the true ones are all empty, so there is nothing to score.")
    scores = {case: {names[value]: result.scores[value] for value in names} for case, result in results.items()}
    summary = summarise(scores, convention, tolerance)
    summary["ignore"] = ignore
    for case, result in results.items():
        summary["cases"][case]["patient"] = result.pair.case.patient
    if all(is_picture(pair.case.label) for pair in pairs):
        summary["unit"] = "px"
    if first.ratio_errors:
        summary["cup_to_disc_error"] = {key: fmean(r.ratio_errors[key] for r in results.values()) for key in RATIOS}
    summary |= by_fold(summary, {case: folds[r.pair.case.id] for case, r in results.items()}) if folds else {}
    summary |= _coverage([pair.case.id for pair in pairs], dataset, only, tested=not folds)
    summary["trained_on"] = seen_among((pair.case for pair in pairs), trained_on)
    summary |= {"made_with": made_with} if made_with else {}

    write_scores(summary, Path(output))
    rich.print(score_table(summary))
    if first.ratio_errors:
        print("Cup-to-disc error: {area:.4f} by area, {vertical:.4f} vertical.".format(**summary["cup_to_disc_error"]))
    write_page(summary, Path(output), training_curves(histories or {}), worst_cases(summary, results, names))
    say(f"Wrote metrics.json, metrics.csv and report.html to {output}.")
    return summary


def _known_labels(dataset: DataSet) -> Mapping[int, str]:
    is_bcv = all(not case.images and re.fullmatch(r"label\d{4}\.nii.*", case.label.name) for case in dataset.cases)
    return BCV_LABELS if is_bcv else dataset.label_names


def _distinct(names: Mapping[int, str]) -> Mapping[int, str]:
    """Scores are kept by name, so labels that share one get their value too."""
    if len(set(names.values())) == len(names):
        return names
    return {value: f"{name} ({value})" for value, name in names.items()}


def _coverage(scored: Collection[str], dataset: DataSet, only: Collection[str] | None, tested: bool) -> Summary:
    """The cases that lack a prediction and, where test cases are expected, the scored ones that are none."""
    tests = dict.fromkeys(case.id for case in dataset.having("test") if tested)
    expected = only or tests or [case.id for case in dataset.cases]
    return {
        "unscored": [name for name in expected if name not in scored],
        "outside_test_set": [name for name in scored if tests and name not in tests],
    }
