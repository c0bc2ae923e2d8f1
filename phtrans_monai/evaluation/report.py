"""The scores of many cases: their means, as files and as a table for the terminal."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from ..base.files import write_csv, write_json
from .metrics import METRICS, PIXEL_METRICS, STATUSES, convention_named

Scores = Mapping[str, Any]
Summary = dict[str, Any]

HEADINGS = dict(
    zip(
        (*METRICS, *PIXEL_METRICS),
        ("Dice", "IoU", "HD95 ({unit})", "Surface Dice", "Accuracy", "Precision", "Recall", "F1", "mIoU"),
        strict=True,
    )
)
FAULTS = ("missed", "spurious")
REMARKS = {
    "unscored": "more had no prediction",
    "outside_test_set": "of them are not test cases",
    "trained_on": "of them are named like cases that the bundle trained on",
}


def summarise(
    cases: Mapping[str, Mapping[str, Scores]], convention: str = "standard", tolerance: float = 1.0
) -> Summary:
    """Average the results of `score_case`, by case id, over cases and then over labels."""
    names = dict.fromkeys(name for case in cases.values() for name in case)
    by_label = {name: [case[name] for case in cases.values() if name in case] for name in names}
    labels = {name: _means(scores) | _counts(scores) for name, scores in by_label.items()}
    return {
        "convention": convention,
        "unit": convention_named(convention).unit,
        "tolerance": tolerance,
        "mean": _means(labels.values()),
        "counts": {status: sum(label[status] for label in labels.values()) for status in STATUSES},
        "labels": labels,
        "cases": {case: {"mean": _means(scores.values()), "labels": scores} for case, scores in cases.items()},
    }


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


def write_scores(summary: Summary, folder: Path) -> None:
    """Write `metrics.json` and `metrics.csv`."""
    write_json(folder / "metrics.json", summary)
    write_csv(folder / "metrics.csv", _rows(summary))


def score_table(summary: Summary) -> Table:
    """One row for each label, their mean, and that of each fold."""
    shown = ("dice", "iou", "precision", "recall") if "f1" in summary["mean"] else METRICS  # all would not fit
    titles = [*headings(summary, shown), *map(str.capitalize, FAULTS)]
    table = Table("Label", *(Column(title, justify="right") for title in titles), caption=caption(summary))

    def cells(scores: Scores) -> list[str]:
        return [*figures(scores, shown), *(str(scores[fault]) for fault in FAULTS)]

    for name, scores in summary["labels"].items():
        table.add_row(Text(name), *cells(scores))
    table.add_section()
    table.add_row("Mean", *cells(summary["mean"] | summary["counts"]), style="bold")
    for fold, part in summary.get("folds", {}).items():
        table.add_row(f"Fold {fold}", *figures(part["mean"], shown))
    if "folds" in summary:
        table.add_row("SD of folds", *figures(summary["fold_deviation"], shown))
    return table


def worst_first(summary: Summary) -> list[str]:
    """The cases by rising mean Dice. Those without one come last."""
    dice = {case: result["mean"]["dice"] for case, result in summary["cases"].items()}
    return sorted(dice, key=lambda case: float("inf") if dice[case] is None else dice[case])


def headings(summary: Summary, metrics: Iterable[str] = HEADINGS) -> list[str]:
    return [HEADINGS[key].format(unit=summary["unit"]) for key in metrics if key in summary["mean"]]


def figures(scores: Scores, metrics: Iterable[str] = HEADINGS) -> list[str]:
    return [figure(scores[key], key) for key in metrics if key in scores]


def figure(value: float | None, metric: str, sign: str = "") -> str:
    return "–" if value is None else format(value, sign + (".2f" if metric == "hd95" else ".4f"))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def caption(summary: Summary) -> str:
    pooled = f" pooled from {len(summary['folds'])} folds" if "folds" in summary else ""
    return (
        f"{counted(len(summary['cases']), 'case')}{pooled}, {summary['convention']} convention, "
        f"surface Dice within {summary['tolerance']:g} {summary['unit']}"
    ) + "".join(f"; {len(summary[key])} {text}" for key, text in REMARKS.items() if summary.get(key))


def _known(scores: Collection[Scores]) -> dict[str, list[float]]:
    """The values of each metric that are not left out."""
    metrics = [metric for metric in HEADINGS if any(metric in score for score in scores)]
    return {metric: [score[metric] for score in scores if score.get(metric) is not None] for metric in metrics}


def _means(scores: Collection[Scores]) -> dict[str, float | None]:
    return {metric: fmean(values) if values else None for metric, values in _known(scores).items()}


def _counts(scores: Collection[Scores]) -> dict[str, int]:
    return {status: sum(score["status"] == status for score in scores) for status in STATUSES}


def _rows(summary: Summary) -> Iterator[list[Any]]:
    columns = [*summary["mean"], "status"]
    yield ["case", "label", *columns]
    for case, result in summary["cases"].items():
        for name, scores in result["labels"].items():
            yield [case, name, *(scores.get(key) for key in columns)]
