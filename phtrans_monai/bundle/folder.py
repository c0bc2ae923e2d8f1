"""Reading a bundle's folder without running it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base.configs import from_text, has_id, look_up
from ..base.errors import UserError
from ..base.files import read_json
from ..base.label_names import match_by_name
from ..base.progress import listing
from ..models.folder import models_folder, trained_folders
from ..models.record import HISTORY, Record
from ..settings.request import Request, read_config
from ..settings.resolve import take_up_record


def labels_of(bundle: str | Path) -> dict[str, str]:
    """Return a bundle's label values and their names."""
    return scoring_of(bundle)["labels"]


def scoring_of(bundle: str | Path, folders: Sequence[Path] = ()) -> dict[str, Any]:
    """Return the arguments with which `score_folder` scores the masks of the models in `folders`, by default all."""
    request, folders = Request.of(read_config(bundle, "inference"), {}), folders or trained_folders(bundle)
    if folders:
        request = take_up_record(request, Record.load(folders[0]))
    return {
        "bundle": bundle,
        "labels": {value: from_text(name) for value, name in request["labels"].items()},
        "regions": request["regions"],
        "ignore": request["ignore_label"],
        "histories": {folder.name: folder / HISTORY for folder in folders},
    }


def trained_on(bundle: str | Path) -> list[str]:
    """Return the hashed training cases of the models that prediction takes: the bundle's own, or else its folds."""
    folders, own = trained_folders(bundle), models_folder(bundle)
    return [name for folder in ([own] if own in folders else folders) for name in Record.load(folder).trained_on]


def patients_of(bundle: str | Path) -> str | None:
    """Return the pattern or table by which training grouped cases into patients."""
    patients = read_config(bundle, "train").get("patients")
    return patients and from_text(patients)


def channels_of(bundle: str | Path) -> list[str]:
    """Return the names of a bundle's input channels, which its metadata holds."""
    path = Path(bundle, "configs", "metadata.json")
    metadata, key = read_json(path) if path.exists() else {}, "network_data_format#inputs#image#channel_def"
    return list(map(from_text, look_up(metadata, key).values())) if has_id(metadata, key) else []


def require_channel_order(bundle: str | Path, channels: Sequence[str]) -> None:
    """Refuse data that have one of a bundle's channels in another place."""
    names = channels_of(bundle)
    for theirs, ours in match_by_name(dict(enumerate(channels)), dict(enumerate(names))).items():
        if theirs != ours:
            raise UserError(
                f"The data have the channels {listing(channels)}, but {bundle} takes {listing(names)}. Give them in "
                "that order, with `--channel` or `--series`."
            )
