"""A picture of label maps over their image."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .canvas import COLUMNS, Canvas, Panel
from .colours import COLOURS, OTHER_COLOUR, PLAINLY_DISTINCT, colour_at
from .painting import Size, intensity_window, outline, paint, shown_image, shown_labels
from .views import View, choose_views

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ERRORS = {"false positive": "#FF4A3D", "false negative": "#2E8BFF", "wrong label": "#FFE01F"}
OPACITY, OPACITY_ON_COLOUR, OPACITY_OF_ERRORS = 0.25, 0.12, 0.6
PANEL, SMALL_PANEL = 384, 190  # pixels along a panel's longer side, and the same in a montage


def draw_overlay(
    image: np.ndarray | Mapping[str, np.ndarray],
    masks: Mapping[str, np.ndarray],
    spacing: Sequence[float],
    names: Mapping[int, str],
    *,
    anatomical: bool = False,
    errors: bool = False,
) -> "Figure":
    """Draw each mask over the first channel, and the last mask over each further channel, zoomed to the labels.

    Args:
        image: One channel, or several by name, each of the masks' shape. A 2D one may have RGB on a last axis.
        masks: Label maps by title. A volume's axes point superior, anterior and left; a picture's down and right.
        spacing: The size of a voxel along each axis.
        names: The name of each label value, for the legend.
        anatomical: Whether those directions and millimetres really hold, so that sides and a scale may be marked.
        errors: Whether to add a last mask of what the second, a prediction, gets wrong against the first, its truth.
    """
    channels = dict(image) if isinstance(image, Mapping) else {"": image}
    colours = {value: colour_at(index) for index, value in enumerate(sorted(filter(None, names)))}
    is_one_row = len(masks) == len(channels) == 1
    differences = [np.not_equal(*masks.values()).view(np.uint8)] if errors else []  # so that the planes cut them
    views = choose_views([*masks.values(), *differences], spacing, most_slices=COLUMNS * (1 + is_one_row))
    rows = _paint_rows(channels, masks, views, colours, errors)

    numbered = len(colours) > PLAINLY_DISTINCT
    legend = _legend(rows, names, colours, numbered)
    if errors:
        legend += list(ERRORS.items())[: 3 if len(legend) > 1 else 2]  # a lone label cannot be mistaken for another
    canvas = Canvas()
    for place, (title, panels) in enumerate(rows):
        canvas.add_row(
            title, panels, beside=len(views) == 1 and place % 3 > 0, anatomical=anatomical, numbered=numbered
        )
    canvas.add_legend(legend)
    return canvas.figure()


def _paint_rows(
    channels: Mapping[str, np.ndarray],
    masks: Mapping[str, np.ndarray],
    views: Sequence[View],
    colours: Mapping[int, str],
    errors: bool,
) -> list[tuple[str, list[Panel]]]:
    """Each row's title and panels."""
    sizes = _sizes(views)
    planes = {title: [mask[view.index] for view in views] for title, mask in masks.items()}
    labelled = [np.any(in_view, axis=0) for in_view in zip(*planes.values(), strict=True)]
    shown = {title: list(map(shown_labels, row, sizes)) for title, row in planes.items()}
    layers: list[tuple[str, list[np.ndarray] | None]] = [*shown.items(), *[("errors", None)] * errors]

    rows = []
    for number, (channel, image) in enumerate(channels.items()):
        slices = [image[view.index] for view in views]
        window = intensity_window(slices, labelled)
        in_colour = slices[0].ndim == 3
        for title, labels in layers[-1:] if number else layers:
            panels = []
            for index, view in enumerate(views):
                picture = shown_image(slices[index], window, sizes[index])
                if labels is None:
                    _paint_errors(picture, *(row[index] for row in shown.values()))
                else:
                    paint(picture, labels[index], colours, OPACITY_ON_COLOUR if in_colour else OPACITY, edged=in_colour)
                panels.append(Panel(view, picture, None if labels is None else labels[index]))
            rows.append((f"{title}  ·  {channel}" if len(channels) > 1 else title, panels))
    return rows


def _paint_errors(picture: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> None:
    """The three kinds of `ERRORS`, with the truth traced faintly in white."""
    edge = outline(true)
    picture[edge] = picture[edge] // 2 + 127
    kinds = np.select([true == predicted, true == 0, predicted == 0], [0, 1, 2], default=3)
    paint(picture, kinds, dict(enumerate(ERRORS.values(), start=1)), OPACITY_OF_ERRORS)


def _sizes(views: Sequence[View]) -> list[Size]:
    """Each view's size in pixels, all at one scale."""
    longest = max(max(view.width, view.height) for view in views)
    scale = (PANEL if len(views) <= 3 else SMALL_PANEL) / longest
    return [(max(1, round(scale * view.width)), max(1, round(scale * view.height))) for view in views]


def _legend(
    rows: Sequence[tuple[str, Sequence[Panel]]], names: Mapping[int, str], colours: Mapping[int, str], numbered: bool
) -> list[tuple[str, str]]:
    """Names with their colours. Where labels outnumber the colours, only those in view are listed."""
    planes = [panel.labels for _, panels in rows for panel in panels if panel.labels is not None]
    in_view = {value for plane in planes for value in np.unique(plane[plane > 0])}
    listed = [value for value in colours if value in in_view or len(colours) <= len(COLOURS)]
    entries = [(f"{value}  {names[value]}" if numbered else names[value], colours[value]) for value in listed]
    return entries + [("other", OTHER_COLOUR)] * bool(in_view - colours.keys())
