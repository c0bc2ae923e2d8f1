"""A picture of a training's course."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from .colours import colour_at

if TYPE_CHECKING:
    from matplotlib.figure import Figure

History = Sequence[Mapping[str, float | None]]


def draw_curves(histories: Mapping[str, History]) -> "Figure":
    """Draw loss and validation Dice over the steps, with one line for each named run."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    titles = {"loss": "Training loss", "val_dice": "Validation Dice"}
    for panel, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for index, (name, history) in enumerate(histories.items()):
            rows = [row for row in history if row.get(key) is not None]
            steps, values = [row["step"] for row in rows], [row[key] for row in rows]
            panel.plot(steps, values, marker=".", color=colour_at(index), label=name)
        panel.set(title=title, xlabel="Step")
        panel.grid(alpha=0.3)
        panel.spines[["right", "top"]].set_visible(False)
    if len(histories) > 1:
        panel.legend()
    return figure
