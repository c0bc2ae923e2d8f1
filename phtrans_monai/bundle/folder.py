"""Reading a bundle's folder without running it."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json
from ..models.record import HISTORY, RECORD, Record


def models_folder(bundle_root: str | Path, fold: int | None = None) -> Path:
    return Path(bundle_root, "models", "" if fold is None else f"fold_{fold}")


def config_path(bundle: str | Path, name: str) -> Path:
    path = Path(bundle, "configs", f"{name}.json")
    if not path.is_file():
        raise UserError(f"{bundle} is not a bundle: it has no configs/{name}.json. Make one with `phtrans plan`.")
    read_json(path)  # a slip in a hand-edited file is then reported with its line
    return path


def trained_folders(bundle: str | Path) -> list[Path]:
    """The folders that hold a model: the bundle's own first, then those of its folds."""
    models = models_folder(bundle)
    return [folder for folder in (models, *sorted(models.glob("fold_*"))) if (folder / RECORD).exists()]


def labels_of(bundle: str | Path) -> dict[str, str]:
    """Label values and their names."""
    return scoring_of(bundle)["labels"]


def scoring_of(bundle: str | Path, folders: Sequence[Path] = ()) -> dict[str, Any]:
    """The arguments with which `score_folder` scores the masks of the models in `folders`, by default all.

    What training resolved counts before what the config says.
    """
    config, folders = read_json(config_path(bundle, "inference")), folders or trained_folders(bundle)
    config |= Record.load(folders[0]).model if folders else {}
    return {
        "labels": {value: from_text(name) for value, name in config["labels"].items()},
        "regions": config["regions"],
        "ignore": config["ignore_label"],
        "histories": {folder.name: folder / HISTORY for folder in folders},
    }


def trained_on(bundle: str | Path) -> list[str]:
    """The hashed training cases of the models that prediction takes by default: the bundle's own, or else its folds."""
    folders, own = trained_folders(bundle), models_folder(bundle)
    return [name for folder in ([own] if own in folders else folders) for name in Record.load(folder).trained_on]


def patients_of(bundle: str | Path) -> str | None:
    """The pattern or table by which training grouped cases into patients."""
    patients = read_json(config_path(bundle, "train")).get("patients")
    return patients and from_text(patients)


def as_text(text: str) -> str:
    """A config value that comes out as `text`. MONAI would act on a leading $, @ or %, and rewrite any #."""
    if text.startswith(("$", "@", "%")) or "#" in text:
        return "$" + repr(text).replace("@", r"\x40").replace("#", r"\x23")
    return text


def from_text(value: str) -> str:
    """The inverse of `as_text`."""
    try:
        return ast.literal_eval(value[1:]) if value.startswith("$") else value
    except (SyntaxError, ValueError) as error:
        raise UserError(f"The bundle's {value} is an expression. Write it as plain text in the config.") from error
