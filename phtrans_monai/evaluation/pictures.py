"""The pictures in a report, as data URLs."""

import io
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..base.curves import draw_curves
from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import in_parallel, say
from ..images.drawing import draw_labels
from ..images.files import read_image
from ..images.geometry import Volume
from .pairs import Masks
from .report import Summary, worst_first
from .scorer import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORST = 3  # cases to draw, however large the study


def training_curves(histories: Mapping[str, str | Path]) -> str | None:
    """The curves of the named `history.json` files. Imported weights have none."""
    runs = {name: read_json(Path(path)) for name, path in histories.items() if Path(path).exists()}
    return _url(draw_curves(runs), dpi=150, transparent=True) if runs else None


def worst_cases(summary: Summary, results: Mapping[str, Result], names: Mapping[int, str]) -> dict[str, str]:
    """An overlay for each of the cases of lowest Dice. The scores stand without the image, so a bad one is skipped."""

    def draw(case: str) -> "Figure | None":
        pair = results[case].pair
        try:
            return _overlay(read_image(pair.case.images[:1]), pair.read(summary["ignore"])[case], names)
        except UserError as error:
            say(f"The report has no picture of {case}. {error}")
            return None

    cases = [case for case in worst_first(summary) if results[case].pair.case.images][:WORST]
    figures = in_parallel(draw, cases, "Drawing")
    return {case: _url(figure, dpi=100) for case, figure in zip(cases, figures, strict=True) if figure}


def _overlay(image: Volume, masks: Masks, names: Mapping[int, str]) -> "Figure":
    """The truth, the prediction, and where they differ: in the true label's colour, or else the predicted one's."""
    if masks.frame is not None and masks.frame < len(image.data):
        image = Volume(image.data[masks.frame, None], image.affine)
    true, predicted = masks.true.data, masks.predicted.data
    errors = Volume(np.where(true, true, predicted) * (true != predicted), masks.true.affine)
    rows = {"truth": masks.true, "prediction": masks.predicted, "difference": errors}
    return draw_labels(image, rows, names)


def _url(figure: "Figure", dpi: int, transparent: bool = False) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dpi, transparent=transparent)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
