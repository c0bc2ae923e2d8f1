"""An exported ensemble, whose first fold is the bundle's own model and whose further folds lie beside it."""

from pathlib import Path

from .folder import fold_folders
from .record import Record

ENSEMBLE = "ensemble"


def further_folds(folder: Path) -> list[Path]:
    """Return the folds to average with the weights in `folder`. Weights trained since their export stand alone."""
    folds = list(fold_folders(folder / ENSEMBLE).values())
    return folds if folds and Record.load(folder).exported else []
