"""Where a bundle keeps its models, and what a model's folder must hold."""

import hashlib
from pathlib import Path

from ..base.errors import UserError
from .record import RECORD, WEIGHTS, Record

FOLD_PREFIX = "fold_"


def models_folder(bundle_root: str | Path, fold: int | None = None) -> Path:
    """Return the folder of a bundle's own weights, or of those of one `fold`."""
    return Path(bundle_root, "models", "" if fold is None else f"{FOLD_PREFIX}{fold}")


def fold_folders(folder: Path) -> dict[int, Path]:
    """Return the trained folds inside a folder of weights, by their numbers."""
    numbers = {path.parent.name.removeprefix(FOLD_PREFIX) for path in folder.glob(f"{FOLD_PREFIX}*/{RECORD}")}
    return {fold: folder / f"{FOLD_PREFIX}{fold}" for fold in sorted(map(int, filter(str.isdecimal, numbers)))}


def stage_folders(folder: Path) -> list[Path]:
    """Return the folders of a model's earlier stages, which lie beside its own weights."""
    return sorted(path.parent for path in folder.glob(f"*/{RECORD}") if not path.parent.name.startswith(FOLD_PREFIX))


def trained_folders(bundle: str | Path) -> list[Path]:
    """Return the folders that hold a model: the bundle's own first, then those of its folds."""
    models = models_folder(bundle)
    return [models] * (models / RECORD).exists() + list(fold_folders(models).values())


def trained_record(models_dir: str | Path) -> Record:
    """Return the record of the weights in `models_dir`, or say what that folder lacks."""
    folder = Path(models_dir)
    if not (folder / WEIGHTS).is_file():
        raise UserError(
            f"There are no weights at {folder / WEIGHTS}. Train the bundle, or use `phtrans import-weights`."
        )
    if not (folder / RECORD).is_file():
        raise UserError(
            f"{folder / WEIGHTS} lacks the {RECORD} that says how its scans were prepared. Copy that file too, or "
            "move the weights away and bring them in with `phtrans import-weights`."
        )
    return Record.load(folder)


def weights_digest(folder: Path) -> str:
    """Return a digest of the weights of all the stages of a model."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, (stage / WEIGHTS for stage in (folder, *stage_folders(folder)))):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
