"""The scores of many cases: their means, as files and as a table for the terminal."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, StrictUndefined
from rich.table import Column, Table
from rich.text import Text

from ..base.files import write_csv, write_json, write_text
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


def write_report(summary: Summary, folder: Path) -> None:
    """Write `metrics.json`, `metrics.csv` and `report.html`."""
    write_json(folder / "metrics.json", summary)
    write_csv(folder / "metrics.csv", _rows(summary))
    write_text(folder / "report.html", _html(summary))


def score_table(summary: Summary) -> Table:
    """One row for each label, and their mean."""
    shown = ("dice", "iou", "precision", "recall") if "f1" in summary["mean"] else METRICS  # all would not fit
    headings = [*_headings(summary, shown), *map(str.capitalize, FAULTS)]
    table = Table("Label", *(Column(heading, justify="right") for heading in headings), caption=_caption(summary))

    def cells(scores: Scores) -> list[str]:
        return [*_figures(scores, shown), *(str(scores[fault]) for fault in FAULTS)]

    for name, scores in summary["labels"].items():
        table.add_row(Text(name), *cells(scores))
    table.add_section()
    table.add_row("Mean", *cells(summary["mean"] | summary["counts"]), style="bold")
    return table


def _means(scores: Collection[Scores]) -> dict[str, float | None]:
    metrics = [metric for metric in HEADINGS if any(metric in score for score in scores)]
    known = {metric: [score[metric] for score in scores if score[metric] is not None] for metric in metrics}
    return {metric: fmean(values) if values else None for metric, values in known.items()}


def _counts(scores: Collection[Scores]) -> dict[str, int]:
    return {status: sum(score["status"] == status for score in scores) for status in STATUSES}


def _headings(summary: Summary, metrics: Iterable[str] = HEADINGS) -> list[str]:
    return [HEADINGS[key].format(unit=summary["unit"]) for key in metrics if key in summary["mean"]]


def _figures(scores: Scores, metrics: Iterable[str] = HEADINGS) -> list[str]:
    shown = [key for key in metrics if key in scores]
    return ["–" if scores[key] is None else format(scores[key], ".2f" if key == "hd95" else ".4f") for key in shown]


def _caption(summary: Summary) -> str:
    count = len(summary["cases"])
    remarks = {"unscored": "more had no prediction", "outside_test_set": "of them are not test cases"}
    return (
        f"{count} case{'s' * (count != 1)}, {summary['convention']} convention, "
        f"surface Dice within {summary['tolerance']:g} {summary['unit']}"
    ) + "".join(f"; {len(summary[key])} {text}" for key, text in remarks.items() if summary.get(key))


def _rows(summary: Summary) -> Iterator[list[Any]]:
    columns = [*summary["mean"], "status"]
    yield ["case", "label", *columns]
    for case, result in summary["cases"].items():
        for name, scores in result["labels"].items():
            yield [case, name, *(scores[key] for key in columns)]


def _html(summary: Summary) -> str:
    def dice(case: str) -> float:
        mean = summary["cases"][case]["mean"]["dice"]
        return float("inf") if mean is None else mean

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8"))
    return template.render(
        summary,
        caption=_caption(summary),
        headings=_headings(summary),
        figures=_figures,
        worst_first=sorted(summary["cases"], key=dice),
    )
