"""The pictures in a report, as data URLs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..base.curves import draw_curves
from ..base.errors import UserError
from ..base.files import read_json
from ..base.page import data_url
from ..base.progress import in_parallel, say
from ..images.drawing import draw_labels
from ..images.files import read_image
from ..images.geometry import Volume
from .labels import Labels
from .scorer import Result
from .summary import Summary, worst_first

WORST = 3  # cases to draw, however large the study


def training_curves(histories: Mapping[str, str | Path]) -> str | None:
    """The curves of the named `history.json` files. Imported weights have none."""
    runs = {name: read_json(Path(path)) for name, path in histories.items() if Path(path).exists()}
    return data_url(draw_curves(runs), dpi=150, transparent=True) if runs else None


def worst_cases(
    summary: Summary, results: Mapping[str, Result], labels: Labels, channels: Sequence[str]
) -> dict[str, str]:
    """An overlay for each of the cases of lowest Dice. The scores stand without the image, so a bad one is skipped."""

    def read(case: str) -> tuple[Volume, dict[str, Volume]] | None:
        pair = results[case].pair
        try:
            image, frames = read_image(pair.case.images), pair.read(labels)
            masks = frames[case]
            image = image.aligned(masks.true.grid, pair.case.images[0], pair.case.label)
        except UserError as error:
            say(f"The report has no picture of {case}. {error}")
            return None
        if masks.frame is not None and len(image.data) >= len(frames):
            image = Volume(image.data[masks.frame :: len(frames)], image.affine)
        return image, {"truth": _scored(masks.true, labels), "prediction": _scored(masks.predicted, labels)}

    cases = [case for case in worst_first(summary) if results[case].pair.case.images][:WORST]
    scans = dict(zip(cases, in_parallel(read, cases, "Drawing"), strict=True))  # matplotlib itself takes one thread
    return {
        case: data_url(draw_labels(*scan, labels.names, channels=channels, errors=True))
        for case, scan in scans.items()
        if scan
    }


def _scored(mask: Volume, labels: Labels) -> Volume:
    """The mask without the values that were not scored, which would otherwise be drawn as errors."""
    values = np.arange(int(mask.data.max()) + 1, dtype=mask.data.dtype)
    scored = np.isin(values, [*labels.names, *(value for region in labels.regions or () for value in region)])
    return mask if scored[1:].all() else Volume((values * scored)[mask.data], mask.affine)
