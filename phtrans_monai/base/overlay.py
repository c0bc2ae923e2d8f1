"""A picture of label maps over their image."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import find_objects

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = (
    *("red", "lime", "dodgerblue", "yellow", "magenta", "darkorange", "cyan", "blueviolet", "hotpink", "forestgreen"),
    *("blue", "khaki", "teal", "saddlebrown", "aquamarine", "maroon", "plum", "olive", "lightsalmon", "lightskyblue"),
)
OTHER_COLOUR = "lightsteelblue"  # for labels without a name, or beyond the colours
OPACITY, OPACITY_ON_COLOUR = 0.4, 0.15
MOST_PIXELS = 1200  # along a picture's side; a larger one is thinned out
ROW_INCHES = 3.0
SWATCH_INCHES, LETTER_INCHES = 0.7, 0.085  # what a legend needs for an entry, and for each letter of its name


def draw_overlay(
    image: np.ndarray, masks: Mapping[str, np.ndarray], spacing: Sequence[float], names: Mapping[int, str]
) -> "Figure":
    """One row for each titled mask: the axial, coronal and sagittal planes that show the most labels.

    The axes of a volume point superior, anterior and left, and `spacing` follows them. A single slice gives only its
    own plane. A 2D mask belongs to a picture, which is drawn with its first row at the top and may have red, green
    and blue on a last axis. Masks of one plane are drawn side by side.
    """
    from matplotlib.figure import Figure

    position = _busiest_position(list(masks.values()))
    cuts = _cuts(next(iter(masks.values())).shape, spacing, position)
    views = [image[cut] for cut, _ in cuts]
    rows = {title: [mask[cut] for cut, _ in cuts] for title, mask in masks.items()}
    in_colour = views[0].ndim == 3
    window = (views[0].min(), views[0].max()) if in_colour else _window(views, list(rows.values()))
    shown = np.concatenate([plane.ravel() for planes in rows.values() for plane in planes])
    colours = _colours(shown, names)

    lines, repeats = (len(rows), 1) if len(cuts) > 1 else (1, len(rows))
    widths = np.clip([ratio for _, ratio in cuts] * repeats, 0.5, 2.0)
    figure = Figure(figsize=(ROW_INCHES * widths.sum(), ROW_INCHES * lines), facecolor="black")
    figure.subplots_adjust(left=0, right=1, bottom=0, top=1, wspace=0.02, hspace=0.02)
    panels = figure.subplots(lines, len(widths), squeeze=False, width_ratios=list(widths)).reshape(len(rows), -1)
    for row, (title, planes) in zip(panels, rows.items(), strict=True):
        for panel, view, plane, (_, ratio) in zip(row, views, planes, cuts, strict=True):
            panel.imshow(_blend(view, window, plane, colours), extent=(0, ratio, 0, 1), interpolation="nearest")
            if in_colour:
                _outline(panel, plane, ratio, colours)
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


def _cuts(shape: Sequence[int], spacing: Sequence[float], position: Sequence[int]) -> list[tuple[tuple, float]]:
    """For each plane, the index that takes it from an array, and its width over its height in millimetres.

    The head or the front comes to the top, the patient's left to the right, and a profile faces left.
    """
    size = np.multiply(shape, spacing)
    if len(shape) == 2:
        step = 1 + max(shape) // MOST_PIXELS
        return [(np.s_[::step, ::step], size[1] / size[0])]
    z, y, x = position
    cuts: list[tuple[tuple, float]] = [
        (np.s_[z, ::-1, :], size[2] / size[1]),
        (np.s_[::-1, y, :], size[2] / size[0]),
        (np.s_[::-1, ::-1, x], size[1] / size[0]),
    ]
    return [cuts[shape.index(1)]] if 1 in shape else cuts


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


def _blend(view: np.ndarray, window: tuple[float, float], plane: np.ndarray, colours: Mapping[int, str]) -> np.ndarray:
    """An RGB picture, (rows, columns, 3), of a grey or coloured plane under translucent labels."""
    from matplotlib.colors import to_rgb

    picture = np.atleast_3d(np.interp(np.nan_to_num(view), window, (0, 255))) * np.ones(3)
    opacity = OPACITY if view.ndim == 2 else OPACITY_ON_COLOUR
    for label in np.unique(plane[plane != 0]):
        inside, colour = plane == label, 255 * np.array(to_rgb(colours.get(label, OTHER_COLOUR)))
        picture[inside] += opacity * (colour - picture[inside])
    return picture.astype(np.uint8)


def _outline(panel: "Axes", plane: np.ndarray, ratio: float, colours: Mapping[int, str]) -> None:
    """Trace each label in its colour with a white edge, since a tint alone is lost on tissue of that colour."""
    x, y = ((np.arange(-1, length + 1) + 0.5) / length for length in plane.shape[::-1])
    for label, colour in colours.items():
        if (inside := np.pad(plane == label, 1)).any():
            for ink, width in (("white", 2.5), (colour, 1.25)):
                panel.contour(ratio * x, 1 - y, inside, [0.5], colors=ink, linewidths=width)
    panel.set(xlim=(0, ratio), ylim=(0, 1))


def _add_legend(figure: "Figure", entries: Sequence[tuple[str, str]]) -> None:
    """Grow the figure downwards by a legend of (name, colour) entries."""
    from matplotlib.patches import Patch

    width, height = figure.get_size_inches()
    columns = max(1, int(width / (SWATCH_INCHES + LETTER_INCHES * max(len(name) for name, _ in entries))))
    extra = 0.2 + 0.22 * np.ceil(len(entries) / columns)
    figure.set_figheight(height + extra)
    figure.subplots_adjust(bottom=extra / (height + extra))
    handles = [Patch(color=colour) for _, colour in entries]
    legend = figure.legend(handles, [" "] * len(handles), loc="lower center", ncols=columns, frameon=False)
    # Named afterwards, because matplotlib would drop an entry that starts with an underscore.
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, color="white", parse_math=False)
