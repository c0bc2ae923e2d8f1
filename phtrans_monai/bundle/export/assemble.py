"""The files of an exported bundle. Each is written or copied by name, so nothing else of the source can get in."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from ...base.configs import same
from ...base.files import read_json, write_json, write_text
from ...models.ensemble import ENSEMBLE
from ...models.folder import models_folder, stage_folders, trained_record
from ...models.postprocessing import shared_postprocessing
from ...models.record import HISTORY, WEIGHTS, Record
from ...models.repair import repair_weights
from ..writer import write_configs, write_licence
from .card import exported_metadata, write_card
from .code import find_code, own_code_importable, write_code
from .configs import baked_configs, public
from .formats import write_formats
from .requirements import find_requirements
from .standalone import standalone
from .terms import data_terms, write_terms


def assemble(source: Path, models: Sequence[Path], folder: Path, url: str | None) -> None:
    """Write an exported bundle.

    Args:
        source: The trained bundle.
        models: The folders of its weights. The first becomes the bundle's own model, and all are averaged.
        folder: The folder to write.
        url: Where that folder's large files will be published.
    """
    configs = baked_configs(source, trained_record(models[0]))
    stages = {
        stage.name: baked_configs(source / stage.name, trained_record(stage)) for stage in stage_folders(models[0])
    }
    hosted = standalone(configs, is_ensemble=len(models) > 1)
    terms = data_terms(source, [trained_record(model) for model in models])
    _copy_models(models, models_folder(folder))

    with own_code_importable(source):
        code = find_code([config for job in (hosted, *stages.values()) for config in job.values()])
        write_code(code, folder / "scripts")
        requirements = find_requirements(code)
        write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in requirements.values()))
        hosted["metadata"] = exported_metadata(configs["metadata"], folder.name, requirements, terms)
        write_configs(folder, hosted)
        for name, stage in stages.items():
            metadata = exported_metadata(stage["metadata"], name, requirements, terms)
            write_configs(folder / name, stage | {"metadata": metadata})
        _format_json(folder)
        write_formats(folder, configs["inference"])

    write_card(folder, source, models, hosted["metadata"], configs["train"], terms)
    write_terms(folder, source, terms)
    write_licence(folder)
    _list_large_files(folder, url)


def _copy_models(models: Sequence[Path], target: Path) -> None:
    first, *others = models
    for model, place in [(first, target), *((other, target / ENSEMBLE / other.name) for other in others)]:
        for stage in (".", *(stage.name for stage in stage_folders(model))):
            _copy_weights(model / stage, place / stage, baked=trained_record(first / stage))
    # Hosts read this from the first record.
    replace(Record.load(target), keep_largest=shared_postprocessing(models)).save(target)


def _copy_weights(source: Path, target: Path, baked: Record) -> None:
    """Copy weights with a record that names no case. The exported configs hold the settings of the record `baked`."""
    repair_weights(source)
    record = trained_record(source)
    model = public(record.model)
    replaces = {key: baked.model[key] for key in model if key in baked.model and not same(model[key], baked.model[key])}
    replace(record, model=model, replaces=replaces, trained_on=[], held_out=[], exported=True).save(target)
    shutil.copyfile(source / WEIGHTS, target / WEIGHTS)
    if history := record.history(source):
        write_json(target / HISTORY, history)


def _format_json(folder: Path) -> None:
    """Lay out every JSON file as the Model Zoo's `pretty-format-json` hook wants it, which is also in ASCII."""
    for path in list(folder.rglob("*.json")):
        write_text(path, json.dumps(read_json(path), indent=4) + "\n")


def _list_large_files(folder: Path, url: str | None) -> None:
    entries = []
    for path in sorted(models_folder(folder).rglob("model.*")):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        place = path.relative_to(folder).as_posix()
        address = f"{url.rstrip('/')}/{place}" if url else ""
        entries.append({"path": place, "url": address, "hash_val": digest, "hash_type": "sha256"})
    write_text(folder / "large_files.yml", yaml.safe_dump({"large_files": entries}, sort_keys=False))
