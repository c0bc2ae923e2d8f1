"""Intensity schemes, one for each channel."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..base.errors import UserError, suggest

SCHEMES = ("ct", "fixed", "zscore", "minmax")


def normalise(channel: Tensor, rule: Mapping[str, Any]) -> Tensor:
    """Apply one entry of a bundle's `intensity`.

    "ct" clips to `clip` and then uses a given `mean` and `std`, as "fixed" does. "zscore" and "minmax" use the
    scan's own values.
    """
    match rule:
        case {"scheme": "ct", "clip": [low, high], "mean": offset, "std": scale}:
            channel = channel.clamp(low, high)
        case {"scheme": "fixed", "mean": offset, "std": scale}:
            pass
        case {"scheme": "ct"}:
            raise UserError("The CT scheme has no `clip`, `mean` and `std` yet. Training measures them.")
        case {"scheme": "zscore"}:
            offset, scale = channel.mean().item(), channel.std(correction=0).item()
        case {"scheme": "minmax"}:
            offset, scale = channel.min().item(), (channel.max() - channel.min()).item()
        case _:
            raise UserError(f"Unknown intensity scheme in {rule}. {suggest(str(rule.get('scheme')), SCHEMES)}")
    return (channel - offset).div_(scale or 1.0)


def needs_statistics(rule: Mapping[str, Any]) -> bool:
    return rule.get("scheme") == "ct" and "mean" not in rule
