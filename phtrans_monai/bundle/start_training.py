"""The `initialize` of training: check the flags and the data, and start or resume a record."""

import time
from pathlib import Path

import psutil
import torch
from monai.bundle import ConfigParser

from ..base.errors import UserError
from ..datasets.cases import DataSet
from ..inference.runtime import choose_device
from ..training.record import CHECKPOINT, RECORD, WEIGHTS, Record
from ..transforms.normalise import needs_statistics
from .flags import checked_parser, config_file, is_monai_command
from .folder import models_folder
from .resolve import difference, make_record, measured, trained_record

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
        if change := difference(key, parser.get(key), trained):
            raise UserError(f"{change} in {folder}. To resume, repeat that setting. {START_AGAIN}")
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
