"""A picture of a training's course."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

History = Sequence[Mapping[str, float | None]]


def draw_curves(histories: Mapping[str, History]) -> "Figure":
    """Loss and validation Dice over the steps, with one line for each named run."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    titles = {"loss": "Training loss", "val_dice": "Validation Dice"}
    for panel, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for name, history in histories.items():
            rows = [row for row in history if row.get(key) is not None]
            panel.plot([row["step"] for row in rows], [row[key] for row in rows], marker=".", label=name)
        panel.set(title=title, xlabel="Step")
        panel.grid(alpha=0.3)
    if len(histories) > 1:
        panel.legend()
    return figure
