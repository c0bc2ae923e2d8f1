"""`resolved.json`: what the weights beside it were made with."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json, write_json

FORMAT = 1
RECORD, WEIGHTS, BEST_WEIGHTS, CHECKPOINT = "resolved.json", "model.pt", "model_best.pt", "checkpoint.pt"
EXPORTS = ("model.ts", "model.onnx")
HISTORY = "history.json"  # for each epoch: step, seconds, loss and, where it was measured, val_dice


@dataclass
class Record:
    model: dict[str, Any]  # each config key on which the weights depend, with its value
    replaces: dict[str, Any]  # the value that inference.json had, for the keys where that was another
    cases: str | None = None  # a digest of the training cases' names
    trained_on: list[str] = field(default_factory=list)  # a hash of each one's name, and of those of earlier trainings
    fine_tuned: bool = False
    finished: bool = True
    steps: int | None = None  # behind the weights; the history runs ahead while a finished training is extended
    keep_largest: list[list[int]] = field(default_factory=list)  # groups of label values, chosen in validation
    labels_in_body: bool = False  # cropping the air was found safe for every label that was trained on
    validation_dice: float | None = None
    exported: bool = False  # the weights are a copy, which training may set aside

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT, **asdict(self)})

    def history(self, folder: Path) -> list[dict[str, Any]]:
        """The epochs that led to the weights."""
        rows = read_json(folder / HISTORY) if (folder / HISTORY).exists() else []
        return [row for row in rows if row["step"] <= (self.steps or 0)]

    def began(self, folder: Path) -> bool:
        """Whether `folder` holds a run with these settings and cases."""
        other = Record.load(folder) if (folder / CHECKPOINT).exists() else None
        return other is not None and (other.model, other.cases) == (self.model, self.cases)

    @classmethod
    def load(cls, folder: Path) -> "Record":
        content = read_json(folder / RECORD)
        try:
            if content.pop("format") == FORMAT:
                return cls(**content)
        except (AttributeError, KeyError, TypeError) as error:
            raise UserError(f"{folder / RECORD} is damaged. Restore it from a copy of the bundle.") from error
        raise UserError(f"{folder / RECORD} was written by a later version. Upgrade phtrans-monai.")
