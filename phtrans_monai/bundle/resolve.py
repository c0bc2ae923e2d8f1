"""Keeping weights together with the settings that they were made with."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from ..base.errors import UserError
from ..datasets.cases import Case
from ..images.files import is_picture, read_grid
from ..inference.stamps import digest
from ..models.record import RECORD, WEIGHTS, Record
from ..planning.fingerprint import fingerprint
from ..transforms.normalise import needs_statistics
from .air import remember_air
from .flags import FOLDERS, references

MODEL_KEYS = (
    "labels",
    "patch_size",
    "mirror_axes",
    "network_def",
    "preprocessing",
    "polar",
    "val_fraction",
    "test_fraction",
)
FREE_KEYS = ("device", "amp", "models_dir", "skip_air", "labels_in_body", *FOLDERS)  # these may change after training


def trained_record(models_dir: str | Path) -> Record:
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
    return digest([folder / WEIGHTS, folder / "finder" / WEIGHTS])[:16]


def measured(
    intensity: list[dict[str, Any]], cases: Sequence[Case], ignore: int | None, cache_dir: Path
) -> list[dict[str, Any]]:
    """`intensity` with the statistics that it lacks, taken from `cases`."""
    if not any(map(needs_statistics, intensity)):
        return intensity
    prints = fingerprint(cases, ignore=ignore)
    remember_air(cases, prints, ignore, cache_dir)
    return [prints.statistics(index) | rule if needs_statistics(rule) else rule for index, rule in enumerate(intensity)]


def spacing_range(cases: Sequence[Case]) -> list[list[float]] | None:
    """The finest and the coarsest spacings of volumes, each sorted by size."""
    spacings = [np.sort(read_grid(case.images[0]).spacing) for case in cases if not is_picture(case.images[0])]
    return np.round([np.min(spacings, axis=0), np.max(spacings, axis=0)], 4).tolist() if spacings else None


def make_record(parser: ConfigParser, defaults: dict[str, Any], cases: str | None) -> Record:
    """Record `MODEL_KEYS` and every key that they refer to."""
    keys = with_references(parser, MODEL_KEYS, FREE_KEYS)
    model = {key: plain(parser[key]) for key in keys}
    return Record(model, {key: defaults[key] for key in keys if defaults.get(key, model[key]) != model[key]}, cases)


def with_references(parser: ConfigParser, start: Sequence[str], without: Sequence[str]) -> list[str]:
    keys = [key for key in start if key in parser]
    for key in keys:  # the list grows on the way
        keys += sorted(references(parser[key]) & parser.get().keys() - {*keys, *without})
    return keys


def plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def difference(key: str, now: Any, trained: Any) -> str | None:
    """A sentence on the first place where two config values differ. The order of labels counts."""
    now = plain(now)
    if isinstance(now, dict) and isinstance(trained, dict) and key != "labels":
        parts = [(name, now.get(name), trained.get(name)) for name in now | trained]
    elif key.endswith("transforms") and len(now) == len(trained):
        parts = list(zip(map(str, range(len(now))), now, trained, strict=True))
    elif now == trained and (key != "labels" or list(now) == list(trained)):
        return None
    else:
        return f"`{key}` is {json.dumps(now)}, but was {json.dumps(trained)} for the weights"
    return next(filter(None, (difference(f"{key}#{name}", *values) for name, *values in parts)), None)
