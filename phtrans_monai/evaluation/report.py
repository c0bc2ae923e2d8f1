"""A summary in words and figures: as tables in files, and for the terminal."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import rich
from rich.table import Column, Table
from rich.text import Text

from ..base.files import write_csv, write_json
from ..inference.cardiac import INDICES
from .intervals import LEVEL, SPREAD
from .metrics import DISTANCES, LESION_COUNTS, VOLUMES
from .summary import Scores, Summary

HEADINGS = {
    "dice": "Dice",
    "iou": "IoU",
    "hd95": "HD95 ({unit})",
    "surface_dice": "Surface Dice",
    "assd": "ASSD ({unit})",
    "precision": "Precision",
    "recall": "Recall",
    "accuracy": "Accuracy",
    "f1": "F1",
    "miou": "mIoU",
}
MAIN = ("dice", "iou", "hd95", "surface_dice")
MAIN_FOR_PICTURES = ("dice", "iou", "precision", "recall")
FAULTS = ("missed", "spurious")
REMARKS = {
    "unscored": "more had no prediction",
    "outside_test_set": "of them are not test cases",
    "trained_on": "of them are named like cases that the bundle trained on",
}


def write_scores(summary: Summary, folder: Path) -> None:
    """Write `metrics.json`, `metrics.csv`, `summary.csv` and, for hearts, `cardiac_errors.csv`."""
    write_json(folder / "metrics.json", summary)
    write_csv(folder / "metrics.csv", _case_rows(summary))
    write_csv(folder / "summary.csv", _summary_rows(summary))
    if "cardiac" in summary:
        write_csv(folder / "cardiac_errors.csv", _heart_rows(summary))


def print_scores(summary: Summary) -> None:
    """Print the table of labels, and a line for each further headline figure."""
    rich.print(score_table(summary))
    if (dice := summary["spread"]["mean"]["dice"])["sd"] is not None:
        print(
            f"Mean Dice over {dice['patients']} patients: {with_deviation(dice, 'dice')}, "
            f"{LEVEL:.0%} interval {interval(dice, 'dice')}."
        )
    if "cup_to_disc_error" in summary:
        print("Cup-to-disc error: {area:.4f} by area, {vertical:.4f} vertical.".format(**summary["cup_to_disc_error"]))
    for index, errors in summary.get("cardiac", {}).get("agreement", {}).items():
        if index.endswith("_ef"):
            print(
                f"{INDICES[index]} of {counted(errors['count'], 'heart')}: bias {errors['bias']:+.1f}, "
                f"mean absolute error {errors['mean_absolute_error']:.1f}."
            )


def score_table(summary: Summary) -> Table:
    """One row for each label, their mean, and that of each fold."""
    shown = main_metrics(summary)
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


def main_metrics(summary: Summary) -> tuple[str, ...]:
    """The four metrics to show where all would not fit."""
    return MAIN_FOR_PICTURES if "f1" in summary["mean"] else MAIN


def headings(summary: Summary, metrics: Iterable[str] = HEADINGS) -> list[str]:
    return [HEADINGS[key].format(unit=summary["unit"]) for key in metrics if key in summary["mean"]]


def figures(scores: Scores, metrics: Iterable[str] = HEADINGS) -> list[str]:
    return [figure(scores[key], key) for key in metrics if key in scores]


def figure(value: float | None, metric: str, sign: str = "") -> str:
    """A score with as many decimals as its metric deserves, or a dash if it is left out."""
    return "–" if value is None else format(value, sign + (".2f" if metric in DISTANCES else ".4f"))


def with_deviation(spread: Scores, metric: str) -> str:
    """A mean and, if it has one, its standard deviation, as in 0.9100 ± 0.0300."""
    return figure(spread["mean"], metric) + ("" if spread["sd"] is None else f" ± {figure(spread['sd'], metric)}")


def interval(estimate: Scores, metric: str, sign: str = "") -> str:
    """The ends of an estimate's confidence interval, or a dash if it has none."""
    return (
        "–" if estimate["low"] is None else " to ".join(figure(estimate[end], metric, sign) for end in ("low", "high"))
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def caption(summary: Summary) -> str:
    """What was scored, and how."""
    pooled = f" pooled from {len(summary['folds'])} folds" if "folds" in summary else ""
    return (
        f"{counted(len(summary['cases']), 'case')}{pooled}, {summary['convention']} convention, "
        f"surface Dice within {summary['tolerance']:g} {summary['unit']}"
    ) + "".join(f"; {len(summary[key])} {text}" for key, text in REMARKS.items() if summary.get(key))


def _case_rows(summary: Summary) -> Iterator[list[Any]]:
    columns = list(dict.fromkeys([*MAIN, "status", *summary["mean"], *VOLUMES, *LESION_COUNTS]))
    yield ["case", "label", *columns, "patient", "source"]
    for case, result in summary["cases"].items():
        for name, scores in result["labels"].items():
            yield [case, name, *map(scores.get, columns), result["patient"], result.get("source")]


def _summary_rows(summary: Summary) -> Iterator[list[Any]]:
    yield ["subgroup", "label", "metric", *SPREAD]
    spreads = {"all": summary["spread"]}
    for column, groups in summary.get("subgroups", {}).items():
        spreads |= {f"{column}: {value}": group for value, group in groups.items()}
    for subgroup, spread in spreads.items():
        for name, estimates in [*spread["labels"].items(), ("mean", spread["mean"])]:
            yield from ([subgroup, name, metric, *estimate.values()] for metric, estimate in estimates.items())


def _heart_rows(summary: Summary) -> Iterator[list[Any]]:
    yield ["case", "index", "true", "predicted", "error", "patient", "source"]
    for name, heart in summary["cardiac"]["hearts"].items():
        for index, true in heart["true"].items():
            predicted = heart["predicted"][index]
            error = None if None in (true, predicted) else predicted - true
            yield [name, INDICES[index], true, predicted, error, heart["patient"], heart["source"]]
