"""What is usual for a model's training cases, in aggregates from which no single case can be read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..datasets.cases import Case
from ..datasets.facts import Facts

Profile = dict[str, Any]

FEWEST_CASES = 3  # of which a mean is kept


def make_profile(cases: Sequence[Case]) -> Profile:
    """Sum up validated training cases as a small dictionary that JSON can hold. Any of its items may be absent.

    - "spacing": the finest and the coarsest spacing, each sorted by size. Pictures have none.
    - "channels": for each, the mean "percentiles", and the "mean" and "std" of their `histogram_shape`.
    - "labels": by value, the "share" of cases that have it, the "mean" and "std" of the logarithm of its volume in mm³
      or pixels, and the number of "pieces" that 19 in 20 cases stay within.

    Training adds "confidence", the median `scan_confidence` of its last validation.
    """
    facts, profile = [case.facts for case in cases], {}
    if spacings := [each.spacing for each in facts if each.spacing]:
        profile["spacing"] = _rounded([np.min(spacings, axis=0), np.max(spacings, axis=0)])
    if len(facts) >= FEWEST_CASES:
        profile["channels"] = list(map(_channel, zip(*(each.percentiles for each in facts), strict=True)))
        values = sorted({value for each in facts for value in each.volumes})
        profile["labels"] = {str(value): label for value in values if (label := _label(value, facts))}
    return profile


def histogram_shape(percentiles: Sequence[float]) -> np.ndarray:
    """Return where the inner percentiles lie between the outer two, which depends on neither scale nor offset."""
    lowest, *inner, highest = percentiles
    return (np.array(inner) - lowest) / ((highest - lowest) or 1)


def _channel(percentiles: Sequence[Sequence[float]]) -> dict[str, Any]:
    shapes = np.array(list(map(histogram_shape, percentiles)))
    statistics = {"percentiles": np.mean(percentiles, axis=0), "mean": shapes.mean(axis=0), "std": shapes.std(axis=0)}
    return {name: _rounded(values) for name, values in statistics.items()}


def _label(value: int, facts: Sequence[Facts]) -> dict[str, Any] | None:
    having = [each for each in facts if value in each.volumes]
    if len(having) < FEWEST_CASES:
        return None
    logarithms = np.log([each.volumes[value] for each in having])
    return {
        "share": _rounded(len(having) / len(facts)),
        "mean": _rounded(logarithms.mean()),
        "std": _rounded(logarithms.std(ddof=1)),
        "pieces": int(np.percentile([each.pieces[value] for each in having], 95, method="higher")),
    }


def _rounded(values: Any) -> Any:
    return np.round(values, 3).tolist()
