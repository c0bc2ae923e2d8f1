"""A contact sheet: many cases' labels over their images, in one picture."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image

from ..base.files import atomic
from ..base.progress import in_parallel
from ..images.drawing import draw_labels
from ..images.geometry import Volume
from .cases import Case

MOST_CASES = 24
WIDTH, TILE = 2400, (790, 800)  # pixels of the sheet, and the most for one case
LONGEST = 512  # voxels drawn along an axis

_drawing = Lock()  # matplotlib's fonts are not safe to share between threads


def draw_sheet(cases: Sequence[Case], names: Mapping[int, str], path: Path, *, channels: Sequence[str] = ()) -> int:
    """Draw cases from all through the list into one PNG, and return how many. `channels` names the images' channels."""
    chosen = [cases[index] for index in np.linspace(0, len(cases) - 1, min(len(cases), MOST_CASES), dtype=int)]
    tiles = in_parallel(lambda case: _tile(case, names, channels), chosen, "Drawing")
    width, height = np.max([tile.size for tile in tiles], axis=0) + 8
    columns = min(len(tiles), max(1, WIDTH // width))
    sheet = Image.new("RGB", (columns * width, -(-len(tiles) // columns) * height), "dimgrey")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width + 4, index // columns * height + 4))
    with atomic(path) as partial:
        sheet.save(partial)
    return len(tiles)


def _tile(case: Case, names: Mapping[int, str], channels: Sequence[str]) -> Image.Image:
    image, labels = map(_thinned, case.read())
    with _drawing:
        figure = draw_labels(image, {case.id: labels}, names, channels=channels)
        figure.savefig(buffer := io.BytesIO(), format="png")
    tile = Image.open(buffer)
    tile.thumbnail(TILE, Image.Resampling.LANCZOS)
    return tile


def _thinned(volume: Volume) -> Volume:
    steps = -(-np.array(volume.grid.shape) // LONGEST)
    return Volume(volume.data[:, *(slice(None, None, step) for step in steps)], volume.affine * np.r_[steps, 1])
