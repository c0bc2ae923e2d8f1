"""The cup-to-disc ratio of a fundus photograph."""

from collections.abc import Mapping

import numpy as np

from ..datasets.published import FUNDUS_LABELS

RATIOS = ("area", "vertical")


def is_fundus(labels: Mapping[int, str]) -> bool:
    return list(labels.values()) == list(FUNDUS_LABELS.values())


def cup_to_disc(labels: np.ndarray, cup_value: int) -> dict[str, float | None]:
    """Return the ratio by area, as in the PDAU-net++ paper, and by vertical diameter, as in clinics.

    `labels` has the shape (columns, rows, 1). Without a disc, both are None.
    """
    disc, cup = labels > 0, labels == cup_value
    if not disc.any():
        return dict.fromkeys(RATIOS)
    return {"area": float(cup.sum() / disc.sum()), "vertical": _height(cup) / _height(disc)}


def _height(mask: np.ndarray) -> int:
    rows = np.flatnonzero(mask.any(axis=(0, 2)))
    return int(np.ptp(rows)) + 1 if len(rows) else 0
