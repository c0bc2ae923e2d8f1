"""A picture of label maps over their image."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import find_objects

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = (
    *("red", "lime", "dodgerblue", "yellow", "magenta", "darkorange", "cyan", "blueviolet", "hotpink", "forestgreen"),
    *("blue", "khaki", "teal", "saddlebrown", "aquamarine", "maroon", "plum", "olive", "lightsalmon", "lightskyblue"),
)
OTHER_COLOUR = "lightsteelblue"  # for labels without a name, or beyond the colours
OPACITY = 0.4
ROW_INCHES = 3.0
LEGEND_COLUMN_INCHES = 2.0


def draw_overlay(
    image: np.ndarray, masks: Mapping[str, np.ndarray], spacing: Sequence[float], names: Mapping[int, str]
) -> "Figure":
    """One row for each titled mask: the axial, coronal and sagittal planes that show the most labels.

    The axes of a volume point superior, anterior and left, and `spacing` follows them. A single slice gives only the
    axial plane. A 2D array is a picture, drawn with its first row at the top.
    """
    from matplotlib.figure import Figure

    position = _busiest_position(list(masks.values()))
    greys = _planes(image, position)
    rows = {title: _planes(mask, position) for title, mask in masks.items()}
    window = _window(greys, list(rows.values()))
    shown = np.concatenate([plane.ravel() for planes in rows.values() for plane in planes])
    colours = _colours(shown, names)
    # Each plane's width over its height, in millimetres.
    ratios = [
        grey.shape[1] * spacing[across] / (grey.shape[0] * spacing[down])
        for grey, (down, across) in zip(greys, [(-2, -1), (0, 2), (0, 1)], strict=False)
    ]
    widths = np.clip(ratios, 0.5, 2.0)

    figure = Figure(figsize=(ROW_INCHES * widths.sum(), ROW_INCHES * len(rows)), facecolor="black")
    figure.subplots_adjust(left=0, right=1, bottom=0, top=1, wspace=0.02, hspace=0.02)
    panels = figure.subplots(len(rows), len(greys), squeeze=False, width_ratios=widths)
    for row, (title, planes) in zip(panels, rows.items(), strict=True):
        for panel, grey, plane, ratio in zip(row, greys, planes, ratios, strict=True):
            panel.imshow(_blend(grey, window, plane, colours), extent=(0, ratio, 0, 1), interpolation="nearest")
            panel.set_axis_off()
        box = {"facecolor": "black", "edgecolor": "none", "alpha": 0.6}
        row[0].text(0.02, 0.97, title, color="white", va="top", bbox=box, transform=row[0].transAxes, parse_math=False)
    legend = [(names[label], colour) for label, colour in colours.items()]
    if np.isin(shown, [0, *colours], invert=True).any():
        legend.append(("other", OTHER_COLOUR))
    if legend:
        _add_legend(figure, legend)
    return figure


def _busiest_position(masks: Sequence[np.ndarray]) -> list[int]:
    """On each axis, the slice that cuts the most labels, each weighted by how widely. Without labels, the middle."""
    merits = [np.zeros(size) for size in masks[0].shape]
    for mask in masks:
        for label, box in enumerate(find_objects(mask), start=1):
            if box:
                inside = mask[box] == label
                for axis, merit in enumerate(merits):
                    areas = inside.sum(tuple(np.delete(range(mask.ndim), axis)))
                    merit[box[axis]] += np.sqrt(areas / areas.max())
    return [int(merit.argmax()) if merit.any() else len(merit) // 2 for merit in merits]


def _planes(array: np.ndarray, position: Sequence[int]) -> list[np.ndarray]:
    """Top row first: the head or the front at the top, the patient's left on the right, a profile facing left."""
    if array.ndim == 2:
        return [array]
    z, y, x = position
    planes = [array[z, ::-1, :], array[::-1, y, :], array[::-1, ::-1, x]]
    return planes if len(array) > 1 else planes[:1]


def _window(greys: Sequence[np.ndarray], rows: Sequence[Sequence[np.ndarray]]) -> tuple[float, float]:
    """The usual range of intensities around the labels. Quartiles keep air and bone from flattening soft tissue."""
    near = []
    for grey, *planes in zip(greys, *rows, strict=True):
        boxes = find_objects(np.any(planes, axis=0).astype(np.uint8))
        near += [grey[tuple(slice(max(side.start - 8, 0), side.stop + 8) for side in box)].ravel() for box in boxes]
    values = np.concatenate(near or [grey.ravel() for grey in greys])
    least, lower, upper, most = np.percentile(np.nan_to_num(values), [0.5, 25, 75, 99.5])
    spread = upper - lower or np.inf
    return max(least, lower - spread / 2), min(most, upper + 2 * spread)


def _colours(shown: np.ndarray, names: Mapping[int, str]) -> dict[int, str]:
    """A colour for each named label or, where they outnumber the colours, for the largest in view."""
    labels = [label for label in names if label]
    if len(labels) > len(COLOURS):
        labels.sort(key=lambda label: -np.count_nonzero(shown == label))
    return dict(zip(sorted(labels[: len(COLOURS)]), COLOURS, strict=False))


def _blend(grey: np.ndarray, window: tuple[float, float], plane: np.ndarray, colours: Mapping[int, str]) -> np.ndarray:
    """An RGB picture, (rows, columns, 3), of a grey plane under translucent labels."""
    from matplotlib.colors import to_rgb

    picture = np.interp(np.nan_to_num(grey), window, (0, 255))[..., None].repeat(3, axis=-1)
    for label in np.unique(plane[plane != 0]):
        inside, colour = plane == label, 255 * np.array(to_rgb(colours.get(label, OTHER_COLOUR)))
        picture[inside] += OPACITY * (colour - picture[inside])
    return picture.astype(np.uint8)


def _add_legend(figure: "Figure", entries: Sequence[tuple[str, str]]) -> None:
    """Grow the figure downwards by a legend of (name, colour) entries."""
    from matplotlib.patches import Patch

    width, height = figure.get_size_inches()
    columns = max(1, int(width / LEGEND_COLUMN_INCHES))
    extra = 0.2 + 0.22 * np.ceil(len(entries) / columns)
    figure.set_figheight(height + extra)
    figure.subplots_adjust(bottom=extra / (height + extra))
    handles = [Patch(color=colour) for _, colour in entries]
    legend = figure.legend(handles, [" "] * len(handles), loc="lower center", ncols=columns, frameon=False)
    # Named afterwards, because matplotlib would drop an entry that starts with an underscore.
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, color="white", parse_math=False)
