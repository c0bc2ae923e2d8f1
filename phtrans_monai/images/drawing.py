"""Drawing label maps over their scan."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..base.overlay import draw_overlay
from .geometry import Volume

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_labels(
    image: Volume,
    masks: Mapping[str, Volume],
    names: Mapping[int, str],
    *,
    channels: Sequence[str] = (),
    errors: bool = False,
) -> "Figure":
    """Draw masks over every channel of a scan, or over a picture in its own colours.

    Args:
        image: The scan. A single slice with three channels, or a multiple of three, counts as coloured pictures.
        masks: Label maps by title, on the image's grid, with their axes in any order.
        names: The name of each label value, for the legend.
        channels: The names of the image's channels. By default they are numbered.
        errors: Whether to show, too, what the second of two masks gets wrong against the first.
    """
    image = image.oriented("SAL")
    maps = {title: mask.aligned(image.grid, f"The {title}", "its image").data[0] for title, mask in masks.items()}
    spacing = image.grid.spacing.tolist()
    if len(image.data) % 3 or image.grid.shape[0] > 1:
        return draw_overlay(_titled(list(image.data), channels), maps, spacing, names, anatomical=True, errors=errors)
    pictures = [_picture(image.data[first : first + 3, 0]) for first in range(0, len(image.data), 3)]
    planes = {title: labels[0] for title, labels in maps.items()}
    return draw_overlay(_titled(pictures, channels), planes, spacing[1:], names, errors=errors)


def _picture(colours: np.ndarray) -> np.ndarray:
    """(3, rows, columns) as (rows, columns, 3) or, if it is grey, as (rows, columns), so that it gets a window."""
    red, green, blue = colours
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else np.moveaxis(colours, 0, -1)


def _titled(arrays: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    if not len(names) == len(set(names)) == len(arrays):
        names = [f"channel {index}" for index in range(len(arrays))]
    return dict(zip(names, arrays, strict=True))
