"""Scoring a folder of predicted masks against the true ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from ..base.errors import UserError
from ..base.progress import say
from ..datasets.cases import DataSet, named
from ..datasets.layout import LayoutSetting
from ..datasets.seen import seen_among
from ..images.files import is_picture
from ..inference.ratios import RATIOS
from .agreement import agreement, cardiac_measurements, measure_hearts, volume_measurements
from .labels import Labels, choose_labels, distinct_names
from .metrics import check_scoring
from .page import write_report
from .pairs import pair_up, read_truth
from .pictures import training_curves, worst_cases
from .report import print_scores, write_scores
from .scorer import Result, Scorer
from .subgroups import by_subgroup, read_subgroups
from .summary import Summary, by_fold, lesion_detection, summarise


def score_folder(
    predictions: str | Path,
    truth: str | Path | DataSet,
    output: str | Path,
    labels: Mapping[Any, str] | None = None,
    convention: str = "standard",
    tolerance: float = 1.0,
    *,
    layout: LayoutSetting = None,
    only: Collection[str] | None = None,
    regions: Sequence[Sequence[int]] | None = None,
    ignore: int | None = None,
    patients: str | Path | None = None,
    groups: str | Path | None = None,
    bundle: str | Path | None = None,
    histories: Mapping[str, str | Path] | None = None,
    folds: Mapping[str, int] | None = None,
    trained_on: Collection[str] = (),
    made_with: Mapping[str, Any] | None = None,
) -> Summary:
    """Score each mask in a folder, write the tables and the report, and return the content of `metrics.json`.

    Args:
        predictions: The folder of predicted masks.
        truth: A folder of true masks, or a whole data set.
        output: The folder to write to.
        labels: The predictions' values with their names, by which they are matched with the truth's. By default the
            data set's labels are scored, and any others in the masks.
        convention: "standard", or the published tables' "transunet" or "nnformer".
        tolerance: That of surface Dice, in the convention's unit.
        layout: How to read the truth, where that is not worked out from its files; see `Layout`.
        only: The ids of the cases to score. By default all that have a prediction.
        regions: For each label the values that it covers, if labels overlap. By default the data set's.
        ignore: The value of true voxels that count for nothing. By default the data set's.
        patients: A pattern or CSV table that tells which cases are one patient.
        groups: A CSV table of subgroups, with a column `case` or `patient`.
        bundle: The folder of the model, after which the report is named.
        histories: The `history.json` files whose curves to show, by name.
        folds: The fold of each case, after cross-validation.
        trained_on: The hashes of the model's training cases. Scored cases among them are reported.
        made_with: The "weights" and "settings" that made the masks, to be kept with the scores.
    """
    check_scoring(convention, tolerance)
    dataset = truth if isinstance(truth, DataSet) else read_truth(Path(truth), layout)
    pairs = pair_up(Path(predictions), dataset, only, patients)
    cases = [pair.case for pair in pairs]
    subgroups = read_subgroups(cases, groups)
    scored = choose_labels(dataset, cases, convention, labels=labels, regions=regions, ignore=ignore)

    results = Scorer(scored, convention, tolerance)(pairs)
    scored = _with_found_labels(scored, results, predictions)
    summary = {"model": Path(bundle or predictions).resolve().name} | _summarise(results, scored, convention, tolerance)
    summary |= {"made_with": made_with} if made_with else {}
    summary |= _measurements(summary, results)
    case_ids = {name: result.pair.case.id for name, result in results.items()}  # a 4D mask has several results
    summary |= by_subgroup(summary, subgroups, case_ids)
    summary |= by_fold(summary, {name: folds[case] for name, case in case_ids.items()}) if folds else {}
    summary |= _coverage([case.id for case in cases], dataset, only, expects_tests=not folds)
    unread = [replace(case, images=()) for case in cases]  # reading every scan would nearly double the time
    summary["trained_on"] = seen_among(unread, trained_on, others=dataset.cases)

    write_scores(summary, Path(output))
    print_scores(summary)
    overlays = worst_cases(summary, results, scored, dataset.modalities)
    write_report(summary, Path(output), training_curves(histories or {}), overlays)
    say(*scored.remarks, f"Wrote report.html, with its tables and figures, to {output}.", sep="\n")
    return summary


def _with_found_labels(labels: Labels, results: Mapping[str, Result], predictions: str | Path) -> Labels:
    """The labels that were scored in the end, each with a name of its own."""
    names = named(next(iter(results.values())).scores, labels.names) if labels.open else labels.names
    if not names:
        raise UserError(f"The masks in {predictions} and the true ones are all empty, so there is nothing to score.")
    return replace(labels, names=distinct_names(names))


def _summarise(results: Mapping[str, Result], labels: Labels, convention: str, tolerance: float) -> Summary:
    """The scores of each case, with its patient and source, and their means."""
    cases = {name: result.pair.case for name, result in results.items()}
    scores = {
        case: {name: result.scores[value] for value, name in labels.names.items()} for case, result in results.items()
    }
    summary = summarise(scores, convention, tolerance, patients={name: case.patient for name, case in cases.items()})
    for name, case in cases.items():
        summary["cases"][name]["source"] = str((case.images[0] if case.images else case.label).absolute())
    are_pictures = all(is_picture(case.label) for case in cases.values())
    units = {"unit": "px", "volume_unit": "pixels"} if are_pictures else {"volume_unit": "ml"}
    return summary | units | {"ignore": labels.ignore, "remarks": list(labels.remarks)}


def _measurements(summary: Summary, results: Mapping[str, Result]) -> Summary:
    """Volumes and lesions and, where the labels allow, cardiac function or the cup-to-disc ratio."""
    volumes = {name: agreement(rows) for name, rows in volume_measurements(summary).items()}
    measured = {"volumes": volumes, "lesions": lesion_detection(summary)}
    if summary["volume_unit"] == "ml" and (hearts := measure_hearts(summary)):
        errors = {index: agreement(rows) for index, rows in cardiac_measurements(hearts).items()}
        measured["cardiac"] = {"agreement": errors, "hearts": hearts}
    if ratios := [result.ratio_errors for result in results.values() if result.ratio_errors]:
        measured["cup_to_disc_error"] = {key: fmean(errors[key] for errors in ratios) for key in RATIOS}
    return measured


def _coverage(scored: Sequence[str], dataset: DataSet, only: Collection[str] | None, expects_tests: bool) -> Summary:
    """The cases that lack a prediction and, where test cases are expected, the scored ones that are none."""
    tests, done = dict.fromkeys(case.id for case in dataset.having("test") if expects_tests), set(scored)
    expected = only or tests or [case.id for case in dataset.cases]
    return {
        "unscored": [name for name in expected if name not in done],
        "outside_test_set": [name for name in scored if tests and name not in tests],
    }
