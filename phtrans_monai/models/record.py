"""`resolved.json`, which says what the weights beside it were made with."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json, write_json
from .migrations import migrate_record

FORMAT = 2
RECORD, WEIGHTS, BEST_WEIGHTS, CHECKPOINT = "resolved.json", "model.pt", "model_best.pt", "checkpoint.pt"
EXPORTS = ("model.ts", "model.onnx")
HISTORY = "history.json"  # For each epoch it has step, seconds, loss and, where it was measured, val_dice.


@dataclass
class Record:
    """The settings of a model, and what its training found out.

    Args:
        model: Each config id on which the weights depend, with its value.
        replaces: The value that the config files had, for the ids where training used another.
        cases: A digest of the training cases. Imported weights have none.
        trained_on: Hashes that identify the training cases, and those of the models that this one started from.
        fine_tuned: Whether training started from another model's weights.
        finished: Whether training ran to its end.
        steps: The steps behind the weights. The history runs ahead while a finished training is extended.
        keep_largest: The groups of label values of which prediction keeps one piece.
        labels_in_body: Whether cropping the air was found safe for every label that was trained on.
        validation_dice: The mean Dice of the last validation.
        exported: Whether the weights are a copy, which training may set aside.
        profile: Statistics of the training cases, against which prediction judges its scans and masks.
        held_out: Hashes that identify the test cases, which stay so when the model is grown.
        data_terms: The licence and reference of each data set that the weights have learnt from.
    """

    model: dict[str, Any]
    replaces: dict[str, Any]
    cases: str | None = None
    trained_on: list[str] = field(default_factory=list)
    fine_tuned: bool = False
    finished: bool = True
    steps: int | None = None
    keep_largest: list[list[int]] = field(default_factory=list)
    labels_in_body: bool = False
    validation_dice: float | None = None
    exported: bool = False
    profile: dict[str, Any] = field(default_factory=dict)
    held_out: list[str] = field(default_factory=list)
    data_terms: list[dict[str, str]] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT, **asdict(self)})

    def history(self, folder: Path) -> list[dict[str, Any]]:
        """Return the epochs that led to the weights."""
        rows = read_json(folder / HISTORY) if (folder / HISTORY).exists() else []
        return [row for row in rows if row["step"] <= (self.steps or 0)]

    def began(self, folder: Path) -> bool:
        """Tell whether `folder` holds a run with these settings and cases."""
        other = Record.load(folder) if (folder / CHECKPOINT).exists() else None
        return other is not None and (other.model, other.cases) == (self.model, self.cases)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        content = read_json(folder / RECORD)
        try:
            if (stored := content.pop("format")) <= FORMAT:
                return cls(**(migrate_record(content) if stored == 1 else content))
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"{folder / RECORD} is damaged. Restore it from a copy of the bundle.") from error
        raise UserError(f"{folder / RECORD} was written by a later version. Upgrade phtrans-monai.")
