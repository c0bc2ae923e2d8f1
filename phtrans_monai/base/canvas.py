"""Laying out painted slices with their titles, marks and legend."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ImageColor
from scipy.ndimage import distance_transform_edt, find_objects

from .views import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = 6  # of a montage
DPI, POINTS, SMALL_POINTS = 100, 10, 8
GAP, LINE = 4, 24  # pixels between panels, and of a line of text
SWATCH = 44  # pixels that a legend needs for an entry, besides its name
LEAST_NUMBERED = 60  # pixels that a label must cover to have its number written on it


@dataclass(frozen=True)
class Panel:
    """One painted view. `labels` are those that it shows, pixel for pixel."""

    view: View
    picture: np.ndarray
    labels: np.ndarray | None


class Canvas:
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
        """Everything as a figure, which is pixel for pixel at its own resolution."""
        from matplotlib.figure import Figure

        pixels = np.zeros((self.height, self.width, 3), np.uint8)
        for x, y, picture in self.pictures:
            pixels[y : y + len(picture), x : x + picture.shape[1]] = picture
        figure = Figure(figsize=(self.width / DPI, self.height / DPI), dpi=DPI, facecolor="black")
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.imshow(pixels, interpolation="nearest")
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
