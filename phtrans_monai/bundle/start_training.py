"""The `initialize` of training: check the flags and the data, and start or resume a record."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import torch
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from ..base.errors import UserError
from ..datasets.cases import Case, DataSet, Role
from ..datasets.checks import validate_dataset
from ..datasets.seen import name_hashes
from ..datasets.splits import split
from ..images.files import split_ending
from ..inference.runtime import choose_device
from ..models.record import CHECKPOINT, WEIGHTS, Record
from ..training.distributed import join, on_rank_zero
from ..transforms.normalise import needs_statistics
from .air import may_crop_air
from .flags import as_path, checked_parser, config_file, is_monai_command
from .folder import models_folder
from .resolve import difference, make_record, measured, plain, spacing_range, trained_record

FINE_TUNING_RATE = 1e-3
START_AGAIN = "To start a new training, move that folder away or give another `bundle_root`."


def prepare_training() -> None:
    parser, defaults = checked_parser(), config_file("train")
    if parser["started"] is None:
        parser["started"] = psutil.Process().create_time() if is_monai_command() else time.time()
    if parser["minutes"] not in (None, defaults["minutes"]) and parser["epochs"] == defaults["epochs"]:
        parser["epochs"] = None
    if type(parser["train#trainer#max_epochs"]) is int:
        parser["epochs"] = parser["train#trainer#max_epochs"]
    if parser["train#preprocessing"] != "@preprocessing":
        parser.update({"preprocessing": parser["train#preprocessing"], "train#preprocessing": "@preprocessing"})

    value = parser.get_parsed_content
    join(choose_device(value("device")))
    checked = isinstance(parser["cases"], DataSet)  # by the bundle around this one
    listed = _take_listed_cases(parser)
    folder, cache, dataset = Path(value("models_dir")), Path(value("cache_dir")), value("cases")
    if not checked:
        known = replace(dataset, ignore=dataset.ignore or value("ignore_label"))
        on_rank_zero(lambda: validate_dataset(known, cache))
    if listed and (folder / WEIGHTS).exists() and _loads_weights(parser):
        record = _hosted(parser, folder, dataset, cache)
    elif (folder / CHECKPOINT).exists():
        record = _resumed(parser, folder, dataset)
    else:
        earlier = _adopt_network(parser).trained_on if parser["init_from"] else []
        if (folder / WEIGHTS).exists():
            _check_replaceable(folder, parser["init_from"])
            parser["new_round"] = True
        parser["intensity"] = measured(value("intensity"), dataset.having("train"), value("ignore_label"), cache)
        parser["spacing_range"] = spacing_range(dataset.having("train", "validation"))
        record = make_record(parser, defaults | config_file("inference"), dataset.digest())
        record.fine_tuned, record.trained_on = bool(parser["init_from"]), earlier
    record.trained_on = name_hashes(dataset.having("train"), record.trained_on)
    labelled = value("intensity"), dataset.having("train", "validation"), value("ignore_label"), cache
    record.labels_in_body = on_rank_zero(lambda: may_crop_air(*labelled))
    if record.fine_tuned and parser["learning_rate"] == defaults["learning_rate"]:
        parser["learning_rate"] = min(defaults["learning_rate"], FINE_TUNING_RATE)
    parser["record"] = record
    torch.manual_seed(value("seed"))


def _check_replaceable(folder: Path, init_from: Path | None) -> None:
    if not (trained_record(folder).exported or (init_from and init_from.parent.samefile(folder))):
        raise UserError(
            f"Training would replace {folder / WEIGHTS}, which has no checkpoint to resume from. To go on from "
            f"these weights and keep a copy of them, set `init_from` to {folder}. {START_AGAIN}"
        )


def _take_listed_cases(parser: ConfigParser) -> bool:
    """Lists of {"image", "label"} paths in place of the data sets' `data` become the cases. False without them."""
    lists: dict[Role, str] = {"train": "train#dataset#data", "validation": "validate#dataset#data"}
    given = {role: parser[key] for role, key in lists.items() if isinstance(parser[key], list | tuple)}
    if "train" not in given:
        return False
    if not given["train"]:
        raise UserError("`train#dataset#data` is empty. Label some scans first.")
    dataset = DataSet("list", [_case(sample, role) for role, samples in given.items() for sample in samples])
    parser["cases"] = dataset if "validation" in given else split(dataset, parser.get_parsed_content("val_fraction"))
    parser.update({key: f"$[case.as_sample() for case in @cases.having('{role}')]" for role, key in lists.items()})
    return True


def _case(sample: Any, role: Role) -> Case:
    if not (isinstance(sample, dict) and sample.get("image") and sample.get("label")):
        raise UserError(f'The list of cases holds {sample!r}, but each entry must be {{"image": PATH, "label": PATH}}.')
    *images, label = map(as_path, (*ensure_tuple(sample["image"]), sample["label"]))
    return Case(str(images[0].with_name(split_ending(images[0])[0])), tuple(images), label, role)


def _loads_weights(parser: ConfigParser) -> bool:
    return any("CheckpointLoader" in str(handler) for handler in parser["train#handlers"])


def _hosted(parser: ConfigParser, folder: Path, dataset: DataSet, cache: Path) -> Record:
    """MONAI Label lists the cases and loads the present weights. Each call is a new round, unless one was cut short."""
    record = trained_record(folder)
    for key, trained in record.model.items():  # the host cannot repeat the settings of the weights
        if key in record.replaces and plain(parser.get(key)) == record.replaces[key]:
            parser[key] = trained
    if record.finished or record.cases != dataset.digest() or not (folder / CHECKPOINT).exists():
        intensity = measured(record.model["intensity"], dataset.having("train"), parser["ignore_label"], cache)
        record = replace(record, model=record.model | {"intensity": intensity}, cases=dataset.digest(), fine_tuned=True)
        parser.update({"new_round": True, "pretrained": None})
    return _matched(parser, folder, record)


def _resumed(parser: ConfigParser, folder: Path, dataset: DataSet) -> Record:
    record = Record.load(folder)
    if record.cases != dataset.digest():
        raise UserError(f"The training in {folder} began on other cases than those now given. {START_AGAIN}")
    if parser["init_from"] and not record.fine_tuned:
        raise UserError(f"The training in {folder} began without `init_from`. {START_AGAIN}")
    return _matched(parser, folder, record)


def _matched(parser: ConfigParser, folder: Path, record: Record) -> Record:
    """`record`, once the config is known to agree with it."""
    if record.fine_tuned:
        parser["network_def"] = record.model["network_def"]
    if any(map(needs_statistics, parser.get_parsed_content("intensity"))):
        parser["intensity"] = record.model["intensity"]
    parser["spacing_range"] = record.model.get("spacing_range")  # pictures have none
    for key, trained in record.model.items():
        if change := difference(key, parser.get(key), trained):
            raise UserError(f"{change} in {folder}. To resume, repeat that setting. {START_AGAIN}")
    return record


def _adopt_network(parser: ConfigParser) -> Record:
    """Take the network of `init_from`, with this bundle's channels, classes and patch. Returns that model's record."""
    source = Path(parser.get_parsed_content("init_from"))
    if not source.exists():
        raise UserError(f"`init_from` is {source}, but there is nothing there. Give a trained bundle's folder.")
    folder = next((folder for folder in (models_folder(source), source) if folder.is_dir()), source.parent)
    record = trained_record(folder)
    model = record.model
    if len(model["patch_size"]) != len(parser["patch_size"]):
        dims = len(model["patch_size"])
        raise UserError(f"{source} is a {dims}D model, and this bundle is not. Plan it again with `--dims {dims}`.")
    parser["network_def"] = model["network_def"] | {"in_channels": "$len(@intensity)"}
    parser["init_from"] = source if source.is_file() else folder / WEIGHTS
    return record
