"""Painting one slice: an image at the size at which it is shown, under translucent, outlined labels."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageColor
from scipy.ndimage import find_objects

from .colours import OTHER_COLOUR

Size = tuple[int, int]  # width and height in pixels

NEAR = 8  # pixels around the labels that count towards the window


def intensity_window(planes: Sequence[np.ndarray], labelled: Sequence[np.ndarray]) -> tuple[float, float]:
    """The intensities to show as black and white, judged around the `labelled` pixels of each plane.

    Quartiles keep air and bone from flattening soft tissue. The labelled tissue itself stays within the window, as
    a hot spot in PET must. A coloured picture keeps its whole range.
    """
    if planes[0].ndim == 3:
        return min(plane.min() for plane in planes), max(plane.max() for plane in planes)
    near = [
        plane[tuple(slice(max(side.start - NEAR, 0), side.stop + NEAR) for side in box)].ravel()
        for plane, mask in zip(planes, labelled, strict=True)
        for box in find_objects(mask.astype(np.uint8))
    ]
    values = np.nan_to_num(np.concatenate(near or [plane.ravel() for plane in planes]))
    least, lower, upper, most = np.percentile(values, [0.5, 25, 75, 99.5])
    spread = upper - lower or np.inf
    inside = np.nan_to_num(np.concatenate([plane[mask] for plane, mask in zip(planes, labelled, strict=True)]))
    bright = np.percentile(inside, 90) if len(inside) else -np.inf
    return max(least, lower - spread / 2), max(min(most, upper + 2 * spread), bright)


def shown_image(plane: np.ndarray, window: tuple[float, float], size: Size) -> np.ndarray:
    """A grey or coloured plane as RGB bytes, (height, width, 3)."""
    levels = np.interp(np.nan_to_num(plane), window, (0, 255)).astype(np.uint8)
    return np.array(Image.fromarray(levels).resize(size, Image.Resampling.BILINEAR).convert("RGB"))


def shown_labels(plane: np.ndarray, size: Size) -> np.ndarray:
    """A plane of labels as (height, width). Voxels keep their edges, so that nothing looks smoother than it is."""
    rows, columns = (
        ((np.arange(shown) + 0.5) * length / shown).astype(int)
        for shown, length in zip(size[::-1], plane.shape, strict=True)
    )
    return plane[rows][:, columns]


def paint(
    picture: np.ndarray, labels: np.ndarray, colours: Mapping[int, str], opacity: float, *, edged: bool = False
) -> None:
    """Tint each label in `picture`, and trace it in its full colour.

    On a coloured picture the trace gets black edges, since it would be lost on tissue of its own colour.
    """
    inside = labels > 0
    values, indices = np.unique(labels[inside], return_inverse=True)
    inks = np.array([ImageColor.getrgb(colours.get(value, OTHER_COLOUR)) for value in values]).reshape(-1, 3)
    if edged:
        picture[outline(labels, width=3) | outline(~inside)] = 0
    weights = np.where(outline(labels, width=2)[inside], 1, opacity)[:, None]
    picture[inside] = weights * inks[indices] + (1 - weights) * picture[inside]


def outline(labels: np.ndarray, width: int = 1) -> np.ndarray:
    """The labelled pixels that lie within `width` pixels, along a row or column, of another value."""
    edge = np.zeros(labels.shape, bool)
    for marks, values in ((edge, labels), (edge.T, labels.T)):
        for shift in range(1, width + 1):
            differs = values[shift:] != values[:-shift]
            marks[shift:] |= differs
            marks[:-shift] |= differs
    return edge & (labels > 0)
