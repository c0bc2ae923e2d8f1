"""The confidence interval of a paired difference, when a patient may have several cases."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

LEVEL = 0.95
ESTIMATES = ("first", "second", "difference", "low", "high", "p", "patients")


def paired_difference(scores: np.ndarray, patients: Sequence[str]) -> dict[str, float | None]:
    """The `ESTIMATES` for two runs' means over cases and then labels. Those that cannot be made are None.

    `scores` is (2 runs, cases, labels), with NaN for a score that is left out. The standard error is the jackknife's,
    leaving out one patient at a time, and the interval is Student's. With one case for each patient and no NaN, this
    is exactly the paired t-test. A bootstrap's percentiles would be too narrow for the usual dozen test patients.
    """
    known = ~np.isnan(scores)
    members = np.unique(patients, return_inverse=True)[1]
    sums, counts = np.zeros((2, members.max() + 1, len(scores), scores.shape[2]))  # each (patients, runs, labels)
    np.add.at(sums, members, np.where(known, scores, 0).swapaxes(0, 1))
    np.add.at(counts, members, known.swapaxes(0, 1))
    scored = counts.any(axis=(1, 2))
    sums, counts, count = sums[scored], counts[scored], int(scored.sum())

    first, second = _mean(sums.sum(0), counts.sum(0))
    difference, margin, p = second - first, np.nan, np.nan
    if count > 1:
        without_each = np.diff(_mean(sums.sum(0) - sums, counts.sum(0) - counts))
        error = np.sqrt((count - 1) * without_each.var())
        margin = error * stdtrit(count - 1, (1 + LEVEL) / 2)
        p = 2 * stdtr(count - 1, -abs(difference) / error) if error else float(difference == 0)
    values = first, second, difference, difference - margin, difference + margin, p
    return dict(zip(ESTIMATES, [*(None if np.isnan(x) else float(x) for x in values), count], strict=True))


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean over the last axis's labels, of those that have a score. NaN if none has."""
    with np.errstate(invalid="ignore"):
        return (sums / np.maximum(counts, 1)).sum(-1) / (counts > 0).sum(-1)
