"""Where the marks of the report's charts lie. Templates draw them as SVG, which needs no plotting library."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .agreement import Measurement
from .report import FAULTS, counted, figure, headings
from .summary import Scores, Summary

WIDTH, TOP, HEIGHT = 1000, 10, 20  # where a strip's dots lie
ACROSS, UP = (58, 290), (188, 30)  # the ends of a Bland–Altman plot's axes
LINE_HEIGHT = 13


def distribution_chart(summary: Summary, metric: str) -> dict[str, Any]:
    """One metric's distribution for each label, on an axis that spans the labels that were found."""
    scores = {name: [case["labels"][name] for case in summary["cases"].values()] for name in summary["labels"]}
    scores = {name: [score for score in row if score[metric] is not None] for name, row in scores.items()}
    found = [score[metric] for row in scores.values() for score in row if score["status"] == "found"]
    if metric == "dice":
        low, high = min(math.floor(10 * min(found, default=0)), 9) / 10, 1.0
    else:
        low, high = 0, _ticks(0, max(found, default=0) or 1)[-1]
    return {
        "heading": headings(summary, [metric])[0],
        "ticks": [low, (low + high) / 2, high],
        "strips": {name: _strip(row, metric, (low, high)) for name, row in scores.items()},
    }


def bland_altman_chart(title: str, measurements: Sequence[Measurement], agreement: Scores) -> dict[str, Any]:
    """Each measurement's error against the mean of its two values, with the bias and the limits of agreement."""
    true, predicted, _ = zip(*measurements, strict=True)
    means, errors = np.add(true, predicted) / 2, np.subtract(predicted, true)
    levels = {key: agreement[key] for key in ("lower_limit", "bias", "upper_limit") if agreement[key] is not None}
    x_ticks, y_ticks = (_ticks(min(values), max(values)) for values in (list(means), [0, *errors, *levels.values()]))

    def across(values: Any) -> Any:
        return np.interp(values, (x_ticks[0], x_ticks[-1]), ACROSS).round(1)

    def up(values: Any) -> Any:
        return np.interp(values, (y_ticks[0], y_ticks[-1]), UP).round(1)

    middle = up(levels["bias"])
    heights = {key: up(level) for key, level in levels.items()}
    clear = {
        "lower_limit": (middle + LINE_HEIGHT, None),
        "bias": (middle, middle),
        "upper_limit": (None, middle - LINE_HEIGHT),
    }
    return {
        "title": title,
        "x_ticks": {f"{tick:g}": across(tick) for tick in x_ticks},
        "y_ticks": {f"{tick:g}".replace("-", "−"): up(tick) for tick in y_ticks},
        "dots": "".join(_dots(across(means), up(errors))),
        "lines": [
            {
                "kind": key,
                "y": heights[key],
                "text_y": np.clip(heights[key], *clear[key]),
                "text": amount(level, agreement, "+"),
            }
            for key, level in levels.items()
        ],
    }


def amount(value: float | None, agreement: Scores, sign: str = "") -> str:
    """A figure of an `agreement`, with as many decimals as give its mean three digits or more. None is a dash."""
    size = max(abs(agreement["true"]), abs(agreement["predicted"])) or 1
    decimals = 0 if size >= 1000 else max(1, 2 - math.floor(math.log10(size)))
    return "–" if value is None else f"{value:{sign}.{decimals}f}".replace("-", "−")


def _strip(scores: Sequence[Scores], metric: str, axis: tuple[float, float]) -> dict[str, Any]:
    """The quartiles' places, and the dots of the labels that were found and of those that were not."""
    if not scores:
        return {"text": "No scores", "quartiles": None}
    values = [score[metric] for score in scores]
    quartiles = np.percentile(values, [25, 50, 75])
    heights = TOP + HEIGHT * ((0.5 + 0.618 * np.arange(len(values))) % 1)  # the golden ratio spreads them evenly
    dots = _dots(np.interp(values, axis, (0, WIDTH)).round(), heights.round())
    faulty = np.array([score["status"] in FAULTS for score in scores])
    lower, median, upper = (figure(value, metric) for value in quartiles)
    return {
        "text": f"Median {median}, quartiles {lower} and {upper}, {counted(len(values), 'case')}",
        "quartiles": np.interp(quartiles, axis, (0, WIDTH)).round().tolist(),
        "found": "".join(dots[~faulty]),
        "faults": "".join(dots[faulty]),
    }


def _dots(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Each dot as a step of an SVG path. One path for all keeps a large study's page small."""
    return np.array([f"M{x:g} {y:g}h0" for x, y in zip(across, down, strict=True)])


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers, evenly spaced, from at most `low` to at least `high`."""
    if math.isclose(low, high, abs_tol=1e-9):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if 5 * factor * power >= high - low)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
