"""Judging from the distribution of a scan's values which units they are in."""

import re
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

Percentiles = Sequence[float]  # the values of one channel at `LEVELS`

LEVELS = (0.5, 2.5, *range(5, 100, 5), 97.5, 99.5)  # the ends are left out, so that stray voxels count for nothing
SAMPLE_SIZE = 100_000  # voxels

AIR, FAT, BONE = -900, -50, 300  # HU: air lies below the first, fat below the second, and bone above the third
RAISED_TISSUE = (880, 1150)  # where fat and soft tissue lie once 1000 or 1024 has been added
RAISED_GAP = (400, 880)  # between raised lung and raised fat, where a body has next to nothing but bone has much
LEAST_CONTRAST = 20  # HU; the noise of any CT spans more
NOT_CT = re.compile(r"mr|z.?score|nonorm|rescale|rgb", re.IGNORECASE)  # channel names, nnU-Net's among them
FAR = 4  # times wider or narrower than the values of the training scans


class Units(StrEnum):
    """What a channel's values look like. Each member completes the sentence "The values are …"."""

    HOUNSFIELD = "in Hounsfield units"
    RAISED = "like Hounsfield units with 1024 added"
    SCALED = "scaled to a small range"
    ARBITRARY = "like those of MRI or of a windowed picture"
    UNCLEAR = "in a range that suits both MRI and a CT without fat or air"


def percentiles(channel: np.ndarray) -> list[float]:
    """Return the percentiles of one channel at `LEVELS`, from a regular sample that takes milliseconds for any size."""
    long_axes = max(1, sum(length > 1 for length in channel.shape))
    step = max(1, int((channel.size / SAMPLE_SIZE) ** (1 / long_axes)))
    sample = channel[(slice(None, None, step),) * channel.ndim]
    return [float(f"{value:.6g}") for value in np.percentile(sample, LEVELS)]


def judge_units(values: Percentiles) -> Units:
    """Tell from a channel's percentiles what its units look like.

    A CT is known by its fat or air. A crop that holds neither cannot be told from an MRI, and is `UNCLEAR`.
    """
    low, high = values[0], values[-1]
    raised = _share(values, *RAISED_TISSUE)
    if raised > 0.08 and raised > 2 * _share(values, *RAISED_GAP):
        return Units.RAISED
    if low < min(FAT, -high / 20):  # interpolation leaves an MRI with negative values too, but only with small ones
        return Units.HOUNSFIELD
    if high - low < LEAST_CONTRAST:
        return Units.SCALED
    has_dark_background = -1 <= low <= high / 50 and high > BONE / 2
    return Units.ARBITRARY if has_dark_background or _share(values, BONE, np.inf) > 0.4 else Units.UNCLEAR


def mixes_units(scans: Sequence[Percentiles]) -> bool:
    """Tell whether some scans are in Hounsfield units while others clearly are not."""
    units = set(map(judge_units, scans))
    return Units.HOUNSFIELD in units and not units <= {Units.HOUNSFIELD, Units.UNCLEAR}


def channel_is_ct(name: str, scans: Sequence[Percentiles]) -> bool:
    """Tell whether a channel can be normalised by fixed values, as CT is, rather than scan by scan.

    It can if it is named CT or, unless its name says otherwise, if most of its `scans` reach down to air in
    Hounsfield units. A channel that mixes CT with other scans never can. `name` is empty if it has none.
    """
    if mixes_units(scans) or NOT_CT.match(name):
        return False
    with_air = [values[0] < AIR and judge_units(values) is Units.HOUNSFIELD for values in scans]
    return name.upper() == "CT" or 2 * sum(with_air) > len(scans)


def units_mismatch(values: Percentiles, training: Percentiles | None = None) -> str | None:
    """Say why a channel does not suit a model that normalises by fixed values, as for CT, or return None if it does.

    Args:
        values: The percentiles of the scan's channel.
        training: The median of the training scans' percentiles. Without it, Hounsfield units are expected.

    Returns:
        A clause that can follow the scan's name and a colon, such as "its values run from 0 to 1 and are scaled …".
    """
    found, expected = judge_units(values), Units.HOUNSFIELD if training is None else judge_units(training)
    if training is None or Units.HOUNSFIELD in (found, expected):
        fits = {found, expected} <= {Units.HOUNSFIELD, Units.UNCLEAR}
    else:
        fits = 1 / FAR <= (values[-1] or 1) / (training[-1] or 1) <= FAR
    if fits:
        return None
    if training is None or expected is Units.HOUNSFIELD:
        usual = f"were {Units.HOUNSFIELD}"
    else:
        usual = f"ran from {training[0]:.4g} to {training[-1]:.4g}"
    return f"its values run from {values[0]:.4g} to {values[-1]:.4g} and are {found}, but the training scans' {usual}"


def _share(values: Percentiles, low: float, high: float) -> float:
    """Estimate the share of the voxels that lie between two values."""
    below_low, below_high = np.interp([low, high], values, LEVELS)
    return float(below_high - below_low) / 100
