"""Drawing label maps over their scan."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..base.overlay import draw_overlay
from .geometry import Volume

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_labels(image: Volume, masks: Mapping[str, Volume], names: Mapping[int, str]) -> "Figure":
    """Each titled mask over the image: a picture in its colours, or three planes of a scan's first channel.

    The masks lie on the image's grid, with their axes in any order. `names` gives the legend, by label value.
    """
    image = image.oriented("SAL")
    maps = {title: mask.aligned(image.grid, f"The {title}", "its image").data[0] for title, mask in masks.items()}
    spacing = image.grid.spacing.tolist()
    if len(image.data) % 3 or image.grid.shape[0] > 1:
        return draw_overlay(image.data[0], maps, spacing, names)
    red, green, blue = image.data[:3, 0]
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    picture = red if is_grey else np.moveaxis(image.data[:3, 0], 0, -1)
    return draw_overlay(picture, {title: labels[0] for title, labels in maps.items()}, spacing[1:], names)
