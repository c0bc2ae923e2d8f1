"""Exporting a trained bundle as a folder and a zip, which stock MONAI runs without this package."""

import re
import shutil
import tempfile
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing, say
from ..bundle.export.assemble import assemble
from ..models.ensemble import further_folds
from ..models.folder import fold_folders, models_folder, trained_record
from ..models.record import WEIGHTS
from ..settings.request import config_path

NOT_IN_A_NAME = r"[^\w.-]|^[.-]"


def export(
    bundle: str | Path,
    output: str | Path,
    *,
    fold: int | None = None,
    all_folds: bool = False,
    name: str | None = None,
    url: str | None = None,
) -> Path:
    """Write the folder `output/name` and a zip beside it, and return the folder.

    It holds the models that `predict` would use: the bundle's own weights or, if it has none, all its folds.

    Args:
        bundle: The folder of a trained bundle.
        output: The folder to write into. An earlier export is never replaced.
        fold: Export this fold alone.
        all_folds: Export the folds as an ensemble, even if the bundle has weights of its own.
        name: The name of the folder and the zip. By default it is the bundle's.
        url: Where the folder's large files will be published, for `large_files.yml`.
    """
    source = Path(bundle)
    config_path(source, "metadata")
    name = name or re.sub(NOT_IN_A_NAME, "_", source.resolve().name)
    _validate(name, url)
    folder, archive = Path(output, name), Path(output, f"{name}.zip")
    if taken := next((path for path in (folder, archive) if path.exists()), None):
        raise UserError(f"{taken} exists already. Move it away, or choose another output folder or `name`.")
    models = _choose_models(source, fold, all_folds)

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=output) as scratch:
            draft = Path(scratch, name)
            assemble(source, models, draft, url)
            Path(shutil.make_archive(str(draft), "zip", scratch, name)).rename(archive)
            draft.rename(folder)
    except OSError as error:
        raise UserError(f"Cannot export to {output}: {error}") from error
    say(f"Wrote {folder} and {archive}. Read docs/README.md and docs/data_license.txt before you share them.")
    return folder


def _validate(name: str, url: str | None) -> None:
    if re.search(NOT_IN_A_NAME, name):
        raise UserError(f"`name` is '{name}', but must be letters, digits, _, - and ., as in spleen_ct_segmentation.")
    if url and not re.fullmatch(r"https?://\S+", url):
        raise UserError(f"`url` is '{url}', but must be a web address that starts with https://.")


def _choose_models(bundle: Path, fold: int | None, all_folds: bool) -> list[Path]:
    """Return the folders of the weights to export."""
    if all_folds and fold is not None:
        raise UserError("`fold` exports one fold, and `all_folds` all of them. Give one of the two.")
    folder = models_folder(bundle, fold)
    folds = fold_folders(folder)
    if all_folds and not folds:
        raise UserError(f"{folder} holds no folds. Train them with `phtrans cross-validate`.")
    if folds and (all_folds or not (folder / WEIGHTS).exists()):
        say(f"Exporting the mean of fold(s) {listing(list(folds), most=10)}.")
        return list(folds.values())
    trained_record(folder)
    return [folder, *further_folds(folder)]
