"""The scores of many cases as one summary, which is the content of `metrics.json`."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from .intervals import mean_interval
from .metrics import DISTANCES, LESION_COUNTS, METRICS, PIXEL_METRICS, STATUSES, convention_named

Scores = Mapping[str, Any]
Summary = dict[str, Any]

ALL_METRICS = tuple(dict.fromkeys((*METRICS, *PIXEL_METRICS)))


def summarise(
    cases: Mapping[str, Mapping[str, Scores]],
    convention: str = "standard",
    tolerance: float = 1.0,
    *,
    patients: Mapping[str, str] | None = None,
) -> Summary:
    """Average the results of `score_case`, by case id, over cases and then over labels.

    `patients` gives each case's patient, over whom the spread is taken. By default each case is its own.
    """
    names = dict.fromkeys(name for case in cases.values() for name in case)
    by_label = {name: [case[name] for case in cases.values() if name in case] for name in names}
    labels = {name: _means(scores) | _count_statuses(scores) for name, scores in by_label.items()}
    summary: Summary = {
        "convention": convention,
        "unit": convention_named(convention).unit,
        "tolerance": tolerance,
        "mean": _means(labels.values()),
        "counts": {status: sum(label[status] for label in labels.values()) for status in STATUSES},
        "labels": labels,
        "cases": {
            case: {"patient": patients[case] if patients else case, "mean": _means(scores.values()), "labels": scores}
            for case, scores in cases.items()
        },
    }
    return summary | {"spread": spread_over_patients(summary, list(cases), list(labels))}


def score_array(summary: Summary, cases: Sequence[str], labels: Sequence[str], key: str) -> np.ndarray:
    """One metric, volume or count as (cases, labels), with NaN for a score that is left out."""
    return np.array([[summary["cases"][case]["labels"][name].get(key) for name in labels] for case in cases], float)


def patients_of(summary: Summary, cases: Collection[str]) -> list[str]:
    return [summary["cases"][case]["patient"] for case in cases]


def spread_over_patients(
    summary: Summary, cases: Sequence[str], labels: Sequence[str], patients: Sequence[str] = ()
) -> Summary:
    """Each metric's `mean_interval` on these cases: under "mean" for all labels, and under "labels" for each."""
    patients = patients or patients_of(summary, cases)
    tables = {metric: score_array(summary, cases, labels, metric) for metric in summary["mean"]}

    def estimates(columns: slice) -> Summary:
        return {
            metric: mean_interval(table[:, columns], patients, (0, np.inf if metric in DISTANCES else 1))
            for metric, table in tables.items()
        }

    by_label = {name: estimates(slice(index, index + 1)) for index, name in enumerate(labels)}
    return {"mean": estimates(slice(None)), "labels": by_label}


def by_fold(summary: Summary, folds: Mapping[str, int]) -> Summary:
    """Each fold's own means, and their standard deviation. `folds` gives the fold of each case."""
    parts: dict[str, dict[str, Any]] = {str(fold): {} for fold in sorted(set(folds.values()))}
    for case, result in summary["cases"].items():
        parts[str(folds[case])][case] = result["labels"]
    means = {fold: summarise(cases)["mean"] for fold, cases in parts.items()}
    return {
        "folds": {fold: {"mean": means[fold], "cases": list(cases)} for fold, cases in parts.items()},
        "fold_deviation": {
            metric: stdev(values) if len(values) > 1 else None for metric, values in _known(means.values()).items()
        },
    }


def lesion_detection(summary: Summary) -> Summary:
    """For each label, the `LESION_COUNTS` of all cases, and the sensitivity, precision and F1 that they give."""
    cases, detection = list(summary["cases"]), {}
    for name in summary["labels"]:
        counts = [int(score_array(summary, cases, [name], key).sum()) for key in LESION_COUNTS]
        true, detected, predicted, false = counts
        sensitivity, precision = detected / max(1, true), (predicted - false) / max(1, predicted)
        f1 = 2 * sensitivity * precision / (sensitivity + precision) if detected else 0.0
        detection[name] = {
            **dict(zip(LESION_COUNTS, counts, strict=True)),
            "sensitivity": sensitivity if true else None,
            "precision": precision if predicted else None,
            "f1": f1 if true or predicted else None,
            "false_per_case": false / len(cases),
        }
    return detection


def worst_first(summary: Summary) -> list[str]:
    """The cases by rising mean Dice. Those without one come last."""
    dice = {case: result["mean"]["dice"] for case, result in summary["cases"].items()}
    return sorted(dice, key=lambda case: float("inf") if dice[case] is None else dice[case])


def _known(scores: Collection[Scores]) -> dict[str, list[float]]:
    """The values of each metric that are not left out."""
    metrics = [metric for metric in ALL_METRICS if any(metric in score for score in scores)]
    return {metric: [score[metric] for score in scores if score.get(metric) is not None] for metric in metrics}


def _means(scores: Collection[Scores]) -> dict[str, float | None]:
    return {metric: fmean(values) if values else None for metric, values in _known(scores).items()}


def _count_statuses(scores: Collection[Scores]) -> dict[str, int]:
    return {status: sum(score["status"] == status for score in scores) for status in STATUSES}
