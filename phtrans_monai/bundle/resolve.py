"""A bundle's `initialize`: check the flags, and keep weights together with the settings that they were made with."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from monai.bundle import ConfigParser

from ..base.errors import UserError
from ..base.progress import say
from ..datasets.cases import Case, DataSet
from ..datasets.layouts import read_dataset
from ..evaluation.metrics import convention_named
from ..inference.runtime import choose_device
from ..planning.fingerprint import fingerprint
from ..training.record import CHECKPOINT, RECORD, WEIGHTS, Record
from ..transforms.normalise import needs_statistics
from .flags import FOLDERS, checked_parser, config_file, is_monai_command, references, running_workflow
from .folder import models_folder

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
FINE_TUNING_RATE = 1e-3
START_AGAIN = "To start a new training, move that folder away or give another `bundle_root`."


def prepare_training() -> None:
    parser, defaults = checked_parser(), config_file("train")
    if parser["started"] is None:
        parser["started"] = psutil.Process().create_time() if is_monai_command() else time.time()
    if parser["minutes"] not in (None, defaults["minutes"]) and parser["epochs"] == defaults["epochs"]:
        parser["epochs"] = None
    if parser["train#preprocessing"] != "@preprocessing":
        parser.update({"preprocessing": parser["train#preprocessing"], "train#preprocessing": "@preprocessing"})

    value = parser.get_parsed_content
    choose_device(value("device"))
    folder, dataset = Path(value("models_dir")), value("cases")
    if (folder / CHECKPOINT).exists() and (folder / RECORD).exists():
        record = _resumed(parser, folder, dataset)
    elif (folder / WEIGHTS).exists():
        raise UserError(
            f"Training would replace {folder / WEIGHTS}, which has no checkpoint to resume from. {START_AGAIN} "
            "To start from these weights, also set `init_from` to their folder."
        )
    else:
        if parser["init_from"]:
            _adopt_network(parser)
        parser["intensity"] = measured(value("intensity"), dataset.having("train"))
        record = make_record(parser, defaults | config_file("inference"), dataset.digest())
        record.fine_tuned = bool(parser["init_from"])
    if record.fine_tuned and parser["learning_rate"] == defaults["learning_rate"]:
        parser["learning_rate"] = min(defaults["learning_rate"], FINE_TUNING_RATE)
    parser["record"] = record
    torch.manual_seed(value("seed"))


def prepare_prediction() -> None:
    parser = checked_parser()
    folder = Path(parser.get_parsed_content("models_dir"))
    record = trained_record(folder)
    for key, trained in record.model.items():
        if key not in parser or (key in record.replaces and _plain(parser[key]) == record.replaces[key]):
            parser[key] = trained
        elif difference := _difference(key, parser[key], trained):
            raise UserError(f"{difference} in {folder}. They are useless with another: undo that change.")
    if parser["keep_largest"] is None:
        parser["keep_largest"] = record.keep_largest
    if any(map(needs_statistics, parser.get_parsed_content("intensity"))):
        raise UserError(
            f"The weights in {folder} were imported without the intensity statistics of their training data. "
            "Run `phtrans import-weights` again with `--data`."
        )
    if parser["mirror"] and not parser["mirror_axes"]:
        raise UserError("This model was trained without mirroring, so `mirror` would harm its masks. Leave it out.")
    if not record.finished:
        say(f"The training in {folder} has not finished, so these are interim weights.")


def prepare_evaluation() -> None:
    prepare_prediction()
    value = running_workflow().parser.get_parsed_content
    convention_named(value("convention"))
    dataset = value("cases")
    has_tests = read_dataset(Path(value("dataset_dir"))).having("test")
    if not has_tests and Record.load(Path(value("models_dir"))).cases not in (None, dataset.digest()):
        raise UserError(
            f"{value('dataset_dir')} has no test cases and is not the data that this model was trained on, so its "
            "held-out cases are unknown. Score the cases of your choice with `phtrans predict` and `phtrans evaluate`."
        )


def trained_record(folder: Path) -> Record:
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


def measured(intensity: list[dict[str, Any]], cases: Sequence[Case]) -> list[dict[str, Any]]:
    """`intensity` with the statistics that it lacks, taken from `cases`."""
    if not any(map(needs_statistics, intensity)):
        return intensity
    prints = fingerprint(cases)
    return [prints.statistics(index) | rule if needs_statistics(rule) else rule for index, rule in enumerate(intensity)]


def make_record(parser: ConfigParser, defaults: dict[str, Any], cases: str | None) -> Record:
    """Record `MODEL_KEYS` and every key that they refer to."""
    keys = [key for key in MODEL_KEYS if key in parser]
    for key in keys:  # the list grows on the way
        keys += sorted(references(parser[key]) & parser.get().keys() - {*keys, "device", "models_dir", *FOLDERS})
    model = {key: _plain(parser[key]) for key in keys}
    return Record(model, {key: defaults[key] for key in keys if defaults.get(key, model[key]) != model[key]}, cases)


def _resumed(parser: ConfigParser, folder: Path, dataset: DataSet) -> Record:
    record = Record.load(folder)
    if record.cases != dataset.digest():
        raise UserError(f"The training in {folder} began on other cases than those now given. {START_AGAIN}")
    if parser["init_from"] and not record.fine_tuned:
        raise UserError(f"The training in {folder} began without `init_from`. {START_AGAIN}")
    if record.fine_tuned:
        parser["network_def"] = record.model["network_def"]
    if any(map(needs_statistics, parser.get_parsed_content("intensity"))):
        parser["intensity"] = record.model["intensity"]
    for key, trained in record.model.items():
        if difference := _difference(key, parser.get(key), trained):
            raise UserError(f"{difference} in {folder}. To resume, repeat that setting. {START_AGAIN}")
    return record


def _adopt_network(parser: ConfigParser) -> None:
    """Fine-tuning takes the other bundle's network, with this bundle's channels, classes and patch."""
    source = Path(parser.get_parsed_content("init_from"))
    if not source.exists():
        raise UserError(f"`init_from` is {source}, but there is nothing there. Give a trained bundle's folder.")
    folder = next((folder for folder in (models_folder(source), source) if folder.is_dir()), source.parent)
    model = trained_record(folder).model
    if len(model["patch_size"]) != len(parser["patch_size"]):
        dims = len(model["patch_size"])
        raise UserError(f"{source} is a {dims}D model, and this bundle is not. Plan it again with `--dims {dims}`.")
    parser["network_def"] = model["network_def"] | {"in_channels": "$len(@intensity)"}
    parser["init_from"] = source if source.is_file() else folder / WEIGHTS


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _difference(key: str, now: Any, trained: Any) -> str | None:
    """A sentence on the first place where two config values differ. The order of labels counts."""
    now = _plain(now)
    if isinstance(now, dict) and isinstance(trained, dict) and key != "labels":
        parts = [(name, now.get(name), trained.get(name)) for name in now | trained]
    elif key.endswith("transforms") and len(now) == len(trained):
        parts = list(zip(map(str, range(len(now))), now, trained, strict=True))
    elif now == trained and (key != "labels" or list(now) == list(trained)):
        return None
    else:
        return f"`{key}` is {json.dumps(now)}, but was {json.dumps(trained)} for the weights"
    return next(filter(None, (_difference(f"{key}#{name}", *values) for name, *values in parts)), None)
