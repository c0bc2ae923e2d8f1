"""Intensity schemes, one for each channel."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import ndimage
from torch import Tensor

from ..base.errors import UserError, suggest
from ..images.geometry import bounding_box

Rule = Mapping[str, Any]  # one entry of a bundle's `intensity`

SCHEMES = ("ct", "fixed", "robust", "zscore", "masked_zscore", "minmax")
USUAL = (0.5, 99.5)  # the percentiles between which the scheme "robust" takes values as they are
REACH = 1.0  # how far beyond them a value may end up, in units of the distance between them
SAMPLES_PER_AXIS = 48


def normalise(channel: Tensor, rule: Rule, inside: Tensor | None = None) -> Tensor:
    """Subtract an offset from a channel and divide it by a scale, both of which the rule's "scheme" chooses.

    - "fixed" takes the rule's `mean` and `std`, and "ct" does so after clipping to its `clip`.
    - "zscore" takes the channel's own mean and standard deviation, and "minmax" its minimum and range.
    - "robust" is a z-score in whose statistics no voxel counts as lying beyond the `USUAL` percentiles.
    - "masked_zscore" is a z-score of the voxels `inside` a mask, by default those that are not 0. The others stay.
    """
    match rule:
        case {"scheme": "masked_zscore"}:
            inside = channel != 0 if inside is None else inside
            return channel.masked_scatter(inside, normalise(channel[inside], {"scheme": "zscore"}))
        case {"scheme": "ct", "clip": [low, high], "mean": offset, "std": scale}:
            channel = channel.clamp(low, high)
        case {"scheme": "fixed", "mean": offset, "std": scale}:
            pass
        case {"scheme": "ct"}:
            raise UserError("The CT scheme has no `clip`, `mean` and `std` yet. Training measures them.")
        case {"scheme": "zscore" | "robust" as scheme}:
            usual = _usual_range(channel.numpy()) if scheme == "robust" else None
            counted = channel.clamp(min(usual[0], 0), max(usual[1], 0)) if usual else channel
            offset, scale = counted.mean().item(), counted.std(correction=0).item()
        case {"scheme": "minmax"}:
            offset, scale = channel.min().item(), (channel.max() - channel.min()).item()
        case _:
            raise UserError(f"Unknown intensity scheme in {rule}. {suggest(str(rule.get('scheme')), SCHEMES)}")
    return (channel - offset).div_(scale or 1.0)


def filled_nonzero(image: np.ndarray) -> np.ndarray:
    """Mark the voxels of (channels, *grid) that are not 0 in some channel, and the holes that those enclose."""
    zeros, _ = ndimage.label(np.pad(~image.any(axis=0), 1, constant_values=True))  # faster than `binary_fill_holes`
    return zeros[1:-1, 1:-1, 1:-1] != zeros[0, 0, 0]


def needs_statistics(rule: Rule) -> bool:
    return rule.get("scheme") == "ct" and "mean" not in rule


def compress_outliers(channel: np.ndarray) -> np.ndarray:
    """Return a copy whose values beyond the `USUAL` percentiles keep their order, but end up within `REACH` of them.

    Clipping would flatten what is small and bright, such as a tumour in PET. Zeros stay as they are, and a stray voxel
    in a margin of zeros becomes one too, so that cropping finds the same box with and without it.
    """
    usual = _usual_range(channel)
    if usual is None:
        return channel
    (low, high), is_nonzero = usual, channel != 0
    places = np.unravel_index(np.flatnonzero(((channel < low) | (channel > high)) & is_nonzero), channel.shape)
    nearest = channel[places].clip(low, high)
    excess, reach = channel[places] - nearest, REACH * (high - low)

    is_stray = np.abs(excess) > reach
    is_nonzero[places] = ~is_stray
    box = bounding_box(is_nonzero)
    in_box = np.all([(side.start <= index) & (index < side.stop) for side, index in zip(box, places, strict=True)], 0)

    result = channel.copy(order="K")
    result[places] = in_box * (nearest + excess / (1 + np.abs(excess) / reach))
    return result


def _usual_range(channel: np.ndarray) -> tuple[float, float] | None:
    """Return the `USUAL` percentiles of a regular sample of the non-zero voxels, or None if they do not differ."""
    sample = channel[tuple(slice(None, None, max(1, length // SAMPLES_PER_AXIS)) for length in channel.shape)]
    low, high = np.percentile(sample[sample != 0], USUAL).tolist() if sample.any() else (0, 0)
    return (low, high) if low < high else None
