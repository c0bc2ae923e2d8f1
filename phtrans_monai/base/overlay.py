"""A picture of label maps over their image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ImageColor
from scipy.ndimage import distance_transform_edt, find_objects

from .colours import COLOURS, OTHER_COLOUR, PLAINLY_DISTINCT, colour_at
from .painting import Size, intensity_window, outline, paint, shown_image, shown_labels
from .views import View, choose_views

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ERRORS = {"false positive": "#FF4A3D", "false negative": "#2E8BFF", "wrong label": "#FFE01F"}
OPACITY, OPACITY_ON_COLOUR, OPACITY_OF_ERRORS = 0.25, 0.12, 0.6
COLUMNS = 6  # of a montage
DPI, POINTS, SMALL_POINTS = 100, 10, 8
PANEL, SMALL_PANEL, GAP, LINE = 384, 190, 4, 24  # in pixels: a panel's longer side, the same in a montage, a text line
SWATCH = 44  # what a legend needs for an entry, besides its name
LEAST_NUMBERED = 60  # pixels that a label must cover to have its number written on it


@dataclass(frozen=True)
class Panel:
    """One painted view. `labels` are those that it shows, pixel for pixel."""

    view: View
    picture: np.ndarray
    labels: np.ndarray | None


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
    layout = _Layout()
    for place, (title, panels) in enumerate(rows):
        layout.add_row(
            title, panels, beside=len(views) == 1 and place % 3 > 0, anatomical=anatomical, numbered=numbered
        )
    layout.add_legend(legend)
    return layout.figure()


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
                panels.append(Panel(view, picture, labels and labels[index]))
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


class _Layout:
    """Pictures and texts at places in pixels, from the top left. As one image they draw far faster than subplots."""

    def __init__(self) -> None:
        self.pictures: list[tuple[int, int, np.ndarray]] = []
        self.texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self.width = self.height = self.row_top = self.row_end = 0

    def add_row(self, title: str, panels: Sequence[Panel], *, beside: bool, anatomical: bool, numbered: bool) -> None:
        """A title above its panels, which wrap. The row goes below everything, or `beside` the one before."""
        left, self.row_top = (self.row_end, self.row_top) if beside else (0, self.height)
        self._write(left + GAP, self.row_top + LINE / 2 + 1, title, ha="left", weight="bold")
        self.width = max(self.width, left + 2 * GAP + _text_width(title, weight="bold"))
        top = self.row_top + LINE
        columns = ceil(len(panels) / ceil(len(panels) / COLUMNS))  # ten wrap as five and five
        for first in range(0, len(panels), columns):
            line = panels[first : first + columns]
            height = max(len(panel.picture) for panel in line)
            *starts, self.row_end = accumulate((panel.picture.shape[1] + GAP for panel in line), initial=left)
            for x, panel in zip(starts, line, strict=True):
                y, is_first = top + (height - len(panel.picture)) // 2, panel is panels[0]
                self._place(x, y, panel.picture)
                self._write(x + GAP, y + 11, panel.view.caption, ha="left", size=SMALL_POINTS, on_picture=True)
                if anatomical and (is_first or not panel.view.caption):
                    self._mark_sides(x, y, panel)
                if anatomical and is_first:
                    self._mark_scale(x, y, panel)
                if numbered and panel.labels is not None:
                    self._number_labels(x, y, panel.labels)
            top += height + GAP

    def add_legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """Swatches and names that flow from left to right below everything."""
        x, y, width = 0, self.height + GAP, self.width
        for name, colour in entries:
            length = SWATCH + _text_width(name)
            if x and x + length > width:
                x, y = 0, y + LINE
            self._place(x + GAP, y + 5, np.full((14, 14, 3), ImageColor.getrgb(colour), np.uint8))
            self._write(x + 24, y + LINE / 2 + 1, name, ha="left")
            x += length
            self.width, self.height = max(self.width, x), y + LINE + GAP

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure

        canvas = np.zeros((self.height, self.width, 3), np.uint8)
        for x, y, picture in self.pictures:
            canvas[y : y + len(picture), x : x + picture.shape[1]] = picture
        figure = Figure(figsize=(self.width / DPI, self.height / DPI), dpi=DPI, facecolor="black")
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.imshow(canvas, interpolation="nearest")
        for left, middle, text, style in self.texts:
            axes.text(left, middle, text, color="white", va="center", parse_math=False, **style)
        return figure

    def _place(self, x: int, y: int, picture: np.ndarray) -> None:
        self.pictures.append((x, y, picture))
        self.width, self.height = max(self.width, x + picture.shape[1]), max(self.height, y + len(picture))

    def _write(self, x: float, y: float, text: str, *, on_picture: bool = False, **style: Any) -> None:
        from matplotlib.patheffects import withStroke

        halo = [withStroke(linewidth=2, foreground="black")] * on_picture
        if text:
            self.texts.append((x, y, text, {"ha": "center", "size": POINTS, "path_effects": halo} | style))

    def _mark_sides(self, x: int, y: int, panel: Panel) -> None:
        height, width, _ = panel.picture.shape
        for side, place in zip(panel.view.sides, (x + 9, x + width - 10), strict=False):
            self._write(place, y + height / 2, side, on_picture=True)

    def _mark_scale(self, x: int, y: int, panel: Panel) -> None:
        """A bar of 1, 2 or 5 times a power of ten, at most a third as wide as the panel."""
        height, width, _ = panel.picture.shape
        room = panel.view.width / 3
        power = 10 ** np.floor(np.log10(room))
        length = max(factor * power for factor in (1, 2, 5) if factor == 1 or factor * power <= room)
        if height > 2 * LINE:
            self._place(x + 6, y + height - 8, np.full((2, round(length / panel.view.width * width), 3), 255, np.uint8))
            self._write(x + 6, y + height - 18, f"{length:g} mm", ha="left", size=SMALL_POINTS, on_picture=True)

    def _number_labels(self, x: int, y: int, labels: np.ndarray) -> None:
        """Write each label's value at its deepest point."""
        for value, box in enumerate(find_objects(labels), start=1):
            if box and np.count_nonzero(inside := labels[box] == value) >= LEAST_NUMBERED:
                depth = distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
                row, column = np.unravel_index(depth.argmax(), depth.shape)
                place = x + box[1].start + int(column), y + box[0].start + int(row)
                self._write(*place, str(value), size=SMALL_POINTS, on_picture=True)


def _text_width(text: str, weight: str = "normal") -> int:
    """How many pixels a line of text takes."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    points, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(size=POINTS, weight=weight), False)
    return ceil(points * DPI / 72)
