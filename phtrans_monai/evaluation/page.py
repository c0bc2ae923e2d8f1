"""`report.html`: one page that needs no other file and runs no script."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from ..base.files import write_text
from .report import FAULTS, Scores, Summary, caption, counted, figure, figures, headings, worst_first

WIDTH, TOP, HEIGHT = 1000, 10, 20  # where a strip's dots lie in the template's SVG


def write_page(summary: Summary, folder: Path, curves: str | None, overlays: Mapping[str, str]) -> None:
    """`curves`, and `overlays` by case, are the URLs of pictures."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8"))
    page = template.render(
        summary,
        caption=caption(summary),
        headings=headings(summary),
        figures=figures,
        worst_first=worst_first(summary),
        charts=[_chart(summary, metric) for metric in ("dice", "hd95")],
        curves=curves,
        overlays=overlays,
    )
    write_text(folder / "report.html", page)


def _chart(summary: Summary, metric: str) -> dict[str, Any]:
    """One metric's distribution for each label, on an axis that spans the labels that were found."""
    scores = {name: [case["labels"][name] for case in summary["cases"].values()] for name in summary["labels"]}
    scores = {name: [score for score in row if score[metric] is not None] for name, row in scores.items()}
    found = [score[metric] for row in scores.values() for score in row if score["status"] == "found"]
    if metric == "dice":
        low, high = min(math.floor(10 * min(found, default=0)), 9) / 10, 1.0
    else:
        most = max(found, default=0) or 1
        step = 10 ** math.floor(math.log10(most))
        low, high = 0, step * math.ceil(most / step)
    return {
        "heading": headings(summary, [metric])[0],
        "ticks": [low, (low + high) / 2, high],
        "strips": {name: _strip(row, metric, (low, high)) for name, row in scores.items()},
    }


def _strip(scores: Sequence[Scores], metric: str, axis: tuple[float, float]) -> dict[str, Any]:
    """The quartiles' places, and the dots as two SVG paths, which keeps a large study's page small."""
    if not scores:
        return {"text": "No scores", "quartiles": None}
    values = [score[metric] for score in scores]
    quartiles = np.percentile(values, [25, 50, 75])
    places = np.interp(values, axis, (0, WIDTH))
    heights = TOP + HEIGHT * ((0.5 + 0.618 * np.arange(len(values))) % 1)  # the golden ratio spreads them evenly
    dots = np.array([f"M{x:.0f} {y:.0f}h0" for x, y in zip(places, heights, strict=True)])
    faulty = np.array([score["status"] in FAULTS for score in scores])
    lower, median, upper = (figure(value, metric) for value in quartiles)
    return {
        "text": f"Median {median}, quartiles {lower} and {upper}, {counted(len(values), 'case')}",
        "quartiles": np.interp(quartiles, axis, (0, WIDTH)).round().tolist(),
        "found": "".join(dots[~faulty]),
        "faults": "".join(dots[faulty]),
    }
