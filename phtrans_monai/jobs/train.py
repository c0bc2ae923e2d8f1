"""Training a bundle: the command, and the `initialize` that decides how a run starts."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..base.configs import Config, as_text, class_name
from ..base.errors import UserError
from ..base.label_names import match_by_name
from ..bundle.folder import require_channel_order
from ..datasets.cases import DataSet
from ..datasets.positions import with_label_values
from ..images.intensity import mixes_units
from ..inference.runtime import choose_device
from ..models.folder import models_folder, trained_record
from ..models.record import CHECKPOINT, WEIGHTS, Record
from ..models.repair import repair_weights
from ..networks import validate_network
from ..settings.request import Request, read_config
from ..settings.resolve import (
    input_shape,
    new_record,
    require_match,
    resolve_fine_tuning,
    resolve_learning_rate,
    resolve_training,
    take_up_record,
)
from ..settings.workflow import Workflow, evaluator_of, running_hook
from ..training.dice import intact_groups
from ..training.distributed import join, on_rank_zero
from ..training.pauses import watch_for_pauses
from .cases import cases_of, checked_cases, listed_roles, with_cases
from .statistics import with_findings, with_statistics

START_AGAIN = "To start a new training, move that folder away or give another `bundle_root`."


def train(bundle: str | Path, *, started: Any = None, **overrides: Any) -> None:
    """Train a bundle, or resume its training.

    Args:
        bundle: The bundle's folder.
        started: The `time.time()` from which a budget in minutes counts. By default that is now.
        overrides: Values for config ids, such as `minutes=10`, `fold=0` or `init_from="other"`.
    """
    Workflow(bundle, ["train"], overrides, started).execute()


def preprocess(bundle: str | Path, **overrides: Any) -> None:
    """Fill the cache that `train` would fill with the same arguments, and train nothing."""
    train(bundle, **overrides, run=["$@train#dataset", "$@validate#dataset"])


def prepare_training() -> Record:
    """Check the flags and the data of the running `train.json`, and start or take up the model's record."""
    watch_for_pauses()
    hook = running_hook()
    request = resolve_training(hook.request("train"))
    value = evaluator_of(request)
    join(choose_device(value("device")))
    folder = Path(value("models_dir"))
    is_hosted = (folder / WEIGHTS).exists() and _is_monai_label(request)
    is_resumed = (folder / CHECKPOINT).exists() and not is_hosted
    if is_hosted or is_resumed:
        request = take_up_record(request, Record.load(folder) if is_resumed else trained_record(folder))
    dataset, source = checked_cases(request), None
    if is_hosted:
        dataset = on_rank_zero(partial(with_label_values, dataset, value("label_values"), Path(value("cache_dir"))))

    if is_resumed:
        record, dataset = _resumed(request, folder, dataset)
    elif is_hosted:
        request, record = _next_round(request, folder, dataset)
    else:
        request, source = _with_source(request, folder)
        request = with_statistics(request, dataset)
        record = _first_record(request, hook.folder, dataset, source)
    _validate_network(request)
    _validate_data(request, dataset)
    require_channel_order(hook.folder, dataset.modalities)
    record = on_rank_zero(lambda: with_findings(record, request, dataset))
    request = with_cases(resolve_learning_rate(request, record), dataset)

    new_round = (folder / WEIGHTS).exists() and not (is_resumed or (is_hosted and _is_cut_short(folder, dataset)))
    labelled = dataset.having("train", "validation")
    outputs = {"old_labels": source and _outputs(source.model), "new_labels": _outputs(request.config)}
    arguments: dict[str, Config] = {
        "Trainer": {"started": hook.started},
        "Checkpoints": {"record": record, "new_round": new_round, **outputs},
        "ValidationDice": {"intact_groups": intact_groups(labelled, evaluator_of(request)("label_values"))},
        "Stage": {"outer": request},
    }
    hook.apply(request, arguments)
    torch.manual_seed(value("seed"))
    return record


def _outputs(model: Config) -> Config:
    """Return the label of each of a network's outputs, as config values. Regions have no output for the background."""
    return dict(list(model["labels"].items())[bool(model.get("regions")) :])


def _validate_network(request: Request) -> None:
    """Refuse a network that does not fit its patch, before any time is spent on preprocessing."""
    value = evaluator_of(request)
    outputs = len(value("regions") or value("labels"))
    validate_network(value("network_def"), input_shape(request.config, value), outputs)


def _validate_data(request: Request, dataset: DataSet) -> None:
    """Refuse data that are sound in themselves, but mean something else than the config takes them for."""
    value = evaluator_of(request)
    labels = {int(number): name for number, name in value("labels").items()}
    for theirs, ours in match_by_name(dataset.label_names, labels).items():
        if theirs != ours:
            raise UserError(
                f"'{labels[ours]}' is {theirs} in the data, but {ours} in this bundle's `labels`. Plan a bundle for "
                "these data, with `--from` to start from a trained one."
            )
    for channel, rule in enumerate(value("intensity")):
        scans = [row for case in dataset.having("train") for row in case.facts.percentiles[channel : channel + 1]]
        if rule.get("scheme") == "ct" and mixes_units(scans) and not value("any_units"):
            raise UserError(
                f"This bundle takes channel {channel} for CT, but only some of the scans are in Hounsfield units; "
                "`phtrans check` lists them. Plan a bundle for these data or, if all are CT, set `any_units`."
            )


def _resumed(request: Request, folder: Path, dataset: DataSet) -> tuple[Record, DataSet]:
    """Return the record of the run in `folder` and its cases, if this request continues that run."""
    record = Record.load(folder)
    if not (cases := cases_of(record, dataset)):
        raise UserError(
            f"The training in {folder} began on other cases than those now given: some scan or label was added, "
            "removed or changed. To go on from its weights with these, run `phtrans plan DATA --from BUNDLE "
            f"--output NEW`. {START_AGAIN}"
        )
    if request["init_from"] and not record.fine_tuned:
        raise UserError(f"The training in {folder} began without `init_from`. {START_AGAIN}")
    require_match(request, record, folder, f"To resume, undo that change. {START_AGAIN}")
    return record, cases


def _is_monai_label(request: Request) -> bool:
    """MONAI Label lists the cases itself, and adds a handler that loads the present weights."""
    handlers = map(class_name, request["train"]["handlers"])
    return "train" in listed_roles(request) and "CheckpointLoader" in handlers


def _is_cut_short(folder: Path, dataset: DataSet) -> bool:
    record = Record.load(folder)
    return not record.finished and (folder / CHECKPOINT).exists() and cases_of(record, dataset) is not None


def _next_round(request: Request, folder: Path, dataset: DataSet) -> tuple[Request, Record]:
    """Each call of MONAI Label fine-tunes the present model anew, unless it repeats a call that was cut short."""
    record = trained_record(folder)
    require_match(request, record, folder, f"Undo that change. {START_AGAIN}")
    if _is_cut_short(folder, dataset):
        return request, record
    request = with_statistics(request.changed({"pretrained": None}), dataset)
    model = record.model | {"intensity": request["intensity"]}
    return request, replace(record, model=model, cases=dataset.digest(), fine_tuned=True)


def _with_source(request: Request, folder: Path) -> tuple[Request, Record | None]:
    """Find the model that `init_from` names, if any, and see that no weights in `folder` would be lost."""
    value, source, record = evaluator_of(request), None, None
    if request["init_from"]:
        weights = _weights_at(Path(value("init_from")))
        on_rank_zero(partial(repair_weights, weights.parent))
        source, record = weights.parent, _with_present_names(weights.parent)
        if (dims := len(record.model["patch_size"])) != len(value("patch_size")):
            raise UserError(f"{weights} is a {dims}D model, and this bundle is not. Plan it with `--dims {dims}`.")
        request = resolve_fine_tuning(request, record).changed({"init_from": as_text(str(weights))})
    if (folder / WEIGHTS).exists() and not (trained_record(folder).exported or (source and source.samefile(folder))):
        raise UserError(
            f"Training would replace {folder / WEIGHTS}, which has no checkpoint to resume from. To go on from "
            f"these weights and keep a copy of them, set `init_from` to {folder}. {START_AGAIN}"
        )
    return request, record


def _with_present_names(folder: Path) -> Record:
    """Return the record in a folder of weights, with its labels as the bundle around it calls them now."""
    record = trained_record(folder)
    for bundle in folder.resolve().parents[:2]:
        if (bundle / "configs" / "train.json").is_file():
            labels = take_up_record(Request.of(read_config(bundle, "train"), {}), record)["labels"]
            if list(labels) == list(record.model["labels"]):
                return replace(record, model=record.model | {"labels": labels})
    return record


def _weights_at(place: Path) -> Path:
    """`init_from` may name a bundle, a folder of weights, or their file."""
    if not place.exists():
        raise UserError(f"`init_from` is {place}, but there is nothing there. Give a trained bundle's folder.")
    if place.is_file():
        return place
    return (models_folder(place) if models_folder(place).is_dir() else place) / WEIGHTS


def _first_record(request: Request, bundle: Path, dataset: DataSet, source: Record | None) -> Record:
    record = replace(new_record(request, request.files | read_config(bundle, "inference")), cases=dataset.digest())
    if source is None:
        return record
    inherited = {key: getattr(source, key) for key in ("trained_on", "held_out", "data_terms")}
    return replace(record, fine_tuned=True, **inherited)
