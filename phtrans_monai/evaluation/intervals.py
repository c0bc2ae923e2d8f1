"""Confidence intervals of means and of paired differences, when a patient may have several cases.

The standard error is the jackknife's, leaving out one patient at a time, and the interval is Student's. With one case
for each patient and no score left out, these are exactly the t-interval and the paired t-test. A bootstrap's
percentiles would be too narrow for the usual dozen test patients.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.95
SPREAD = ("mean", "sd", "low", "high", "patients")
ESTIMATES = ("first", "second", "difference", "low", "high", "p", "patients")


def mean_interval(
    scores: np.ndarray, patients: Sequence[str], bounds: tuple[float, float] = (-np.inf, np.inf)
) -> dict[str, Any]:
    """The `SPREAD` of a mean over cases and then labels. Whatever cannot be estimated is None.

    Args:
        scores: (cases, labels), with NaN for a score that is left out.
        patients: The patient of each case. "sd" is the sample standard deviation of the patients' own means.
        bounds: The least and most that a score can be, to which the interval is cut.
    """
    sums, counts = _by_patient(scores[None], patients)
    (mean,), deviation, margin = _mean(sums.sum(0), counts.sum(0)), np.nan, np.nan
    if len(sums) > 1:
        deviation = _mean(sums, counts).std(ddof=1)
        margin = _standard_error(_without_each(sums, counts)) * _student(len(sums))
    return _named(SPREAD, [mean, deviation, *np.clip([mean - margin, mean + margin], *bounds)], len(sums))


def paired_difference(scores: np.ndarray, patients: Sequence[str]) -> dict[str, Any]:
    """The `ESTIMATES` for two runs, whose `scores` are (2, cases, labels). Otherwise it is as `mean_interval`."""
    sums, counts = _by_patient(scores, patients)
    first, second = _mean(sums.sum(0), counts.sum(0))
    difference, margin, p = second - first, np.nan, np.nan
    if len(sums) > 1:
        error = _standard_error(np.diff(_without_each(sums, counts)))
        margin = error * _student(len(sums))
        p = 2 * stdtr(len(sums) - 1, -abs(difference) / error) if error else float(difference == 0)
    return _named(ESTIMATES, [first, second, difference, difference - margin, difference + margin, p], len(sums))


def _by_patient(scores: np.ndarray, patients: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The sums and the numbers of (runs, cases, labels) scores, each as (patients that have any, runs, labels)."""
    known = ~np.isnan(scores)
    names, members = np.unique(patients, return_inverse=True)
    sums, counts = np.zeros((2, len(names), len(scores), scores.shape[2]))
    np.add.at(sums, members, np.where(known, scores, 0).swapaxes(0, 1))
    np.add.at(counts, members, known.swapaxes(0, 1))
    scored = counts.any(axis=(1, 2))
    return sums[scored], counts[scored]


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean over the last axis's labels, of those that have a score. NaN if none has."""
    with np.errstate(invalid="ignore"):
        return (sums / np.maximum(counts, 1)).sum(-1) / (counts > 0).sum(-1)


def _without_each(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The runs' means with each patient left out in turn, as (patients, runs)."""
    return _mean(sums.sum(0) - sums, counts.sum(0) - counts)


def _standard_error(without_each: np.ndarray) -> float:
    return np.sqrt((len(without_each) - 1) * without_each.var())


def _student(patients: int) -> float:
    """How many standard errors an interval reaches to either side."""
    return stdtrit(patients - 1, (1 + LEVEL) / 2)


def _named(keys: Sequence[str], values: Sequence[float], patients: int) -> dict[str, Any]:
    return dict(zip(keys, [*(None if np.isnan(value) else float(value) for value in values), patients], strict=True))
