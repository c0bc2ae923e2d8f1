"""Reading a bundle's folder without running it."""

import ast
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json
from ..training.record import RECORD, Record


def models_folder(bundle_root: str | Path, fold: int | None = None) -> Path:
    return Path(bundle_root, "models", "" if fold is None else f"fold_{fold}")


def config_path(bundle: str | Path, name: str) -> Path:
    path = Path(bundle, "configs", f"{name}.json")
    if not path.is_file():
        raise UserError(f"{bundle} is not a bundle: it has no configs/{name}.json. Make one with `phtrans plan`.")
    read_json(path)  # a slip in a hand-edited file is then reported with its line
    return path


def labels_of(bundle: str | Path) -> dict[str, str]:
    """Label values and their names."""
    labels = _setting(bundle, "labels")
    return {value: ast.literal_eval(name[1:]) if name.startswith("$") else name for value, name in labels.items()}


def regions_of(bundle: str | Path) -> list[list[int]] | None:
    """The values that each label covers, if labels overlap."""
    return _setting(bundle, "regions")


def _setting(bundle: str | Path, key: str) -> Any:
    config, models = read_json(config_path(bundle, "inference")), models_folder(bundle)
    return (Record.load(models).model if (models / RECORD).exists() else config).get(key)


def as_text(text: str) -> str:
    """A config value that comes out as `text`. MONAI would act on a leading $, @ or %, and rewrite any #."""
    if text.startswith(("$", "@", "%")) or "#" in text:
        return "$" + repr(text).replace("@", r"\x40").replace("#", r"\x23")
    return text
