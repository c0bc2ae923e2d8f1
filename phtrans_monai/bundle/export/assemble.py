"""The files of an exported bundle. Each is written or copied by name, so nothing else of the source can get in."""

import hashlib
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import yaml

from ...base.errors import UserError
from ...base.files import write_json, write_text
from ...base.progress import say
from ...models.folder import models_folder, stage_folders, trained_record
from ...models.record import HISTORY, WEIGHTS
from ...settings.request import config_path
from ..writer import TEMPLATES, write_configs
from .card import write_documents
from .configs import baked_configs, public, standalone
from .formats import write_formats

PACKAGE = Path(__file__).parents[2]
NOT_COPIED = ("__pycache__", ".*", "cli")
NOT_IN_A_NAME = r"[^\w.-]|^[.-]"


def export(
    bundle: str | Path, output: str | Path, fold: int | None = None, url: str | None = None, name: str | None = None
) -> Path:
    """Write the folder `output/name` and a zip beside it, and return the folder. `name` is by default the bundle's.

    `url` is where that folder's large files will be published, for `large_files.yml`.
    """
    source = Path(bundle)
    config_path(source, "metadata")
    name = name or re.sub(NOT_IN_A_NAME, "_", source.resolve().name)
    if re.search(NOT_IN_A_NAME, name):
        raise UserError(f"`name` is '{name}', but must be letters, digits, _, - and ., as in spleen_ct_segmentation.")
    if url and not re.fullmatch(r"https?://\S+", url):
        raise UserError(f"`url` is '{url}', but must be a web address that starts with https://.")
    folder, archive = Path(output, name), Path(output, f"{name}.zip")
    if taken := next((path for path in (folder, archive) if path.exists()), None):
        raise UserError(f"{taken} exists already. Move it away, or choose another output folder or `name`.")
    models = models_folder(source, fold)
    if not (models / WEIGHTS).exists() and any(models.glob(f"fold_*/{WEIGHTS}")):
        raise UserError(f"{source} holds only folds, and an export is one model. Choose one with `fold`.")
    trained_record(models)

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=output) as scratch:
            draft = Path(scratch, name)
            _assemble(source, fold, draft, url)
            Path(shutil.make_archive(str(draft), "zip", scratch, name)).rename(archive)
            draft.rename(folder)
    except OSError as error:
        raise UserError(f"Cannot export to {output}: {error}") from error
    say(f"Wrote {folder} and {archive}. Read docs/README.md and docs/data_license.txt before you share them.")
    return folder


def _assemble(source: Path, fold: int | None, folder: Path, url: str | None) -> None:
    models = models_folder(source, fold)
    configs = baked_configs(source, trained_record(models))
    _copy_weights(models, models_folder(folder))
    for stage in stage_folders(models):
        write_configs(folder / stage.name, baked_configs(source / stage.name, trained_record(stage)))
        _copy_weights(stage, models_folder(folder) / stage.name)
    configs["metadata"] = write_documents(source, fold, folder, configs)
    write_configs(folder, standalone(configs))
    shutil.copytree(PACKAGE, folder / "scripts" / PACKAGE.name, ignore=shutil.ignore_patterns(*NOT_COPIED))
    shutil.copyfile(TEMPLATES / "scripts.py.j2", folder / "scripts" / "__init__.py")
    write_formats(folder, configs["inference"])
    _list_large_files(folder, url)


def _copy_weights(source: Path, target: Path) -> None:
    record = trained_record(source)
    replace(record, model=public(record.model), replaces={}, trained_on=[], exported=True).save(target)
    shutil.copyfile(source / WEIGHTS, target / WEIGHTS)
    if history := record.history(source):
        write_json(target / HISTORY, history)


def _list_large_files(folder: Path, url: str | None) -> None:
    entries = []
    for path in sorted(path for path in models_folder(folder).rglob("model.*")):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        place = path.relative_to(folder).as_posix()
        address = f"{url.rstrip('/')}/{place}" if url else ""
        entries.append({"path": place, "url": address, "hash_val": digest, "hash_type": "sha256"})
    write_text(folder / "large_files.yml", yaml.safe_dump({"large_files": entries}, sort_keys=False))
