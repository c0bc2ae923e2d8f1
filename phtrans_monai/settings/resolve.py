"""Pure functions from a request and a stored record to the settings that a job runs with."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..base.configs import Config, copied, differences, has_id, look_up, same, updated
from ..base.errors import UserError
from ..models.record import Record
from .request import Request
from .table import identity_of

FINE_TUNING_RATE = 1e-3
ADAMW_FACTOR = "optimizer#adamw_factor"


def resolve_training(request: Request) -> Request:
    """Settle the ids that say one thing in two ways: the run's length, and its preprocessing."""
    if request.given.get("minutes") is not None and "epochs" not in request.given:
        request = request.changed({"epochs": None}, "`minutes` sets the length")
    if type(epochs := request["train"]["trainer"].get("max_epochs")) is int:
        request = request.changed({"epochs": epochs}, "`train#trainer#max_epochs` sets the length")
    if (steps := request["train"]["preprocessing"]) != "@preprocessing":
        values = {"preprocessing": steps, "train#preprocessing": "@preprocessing"}
        request = request.changed(values, "prediction must prepare scans as training does")
    return request


def resolve_fine_tuning(request: Request, source: Record) -> Request:
    """Take the network of the model `source`, with this bundle's channels, classes and patch."""
    network = source.model["network_def"]
    if "in_channels" in network:
        network = network | {"in_channels": "$len(@intensity)"}
    values = updated({"network_def": network}, request.given_in("network_def"))
    return request.changed(values, "fine-tuning keeps the network of `init_from`")


def resolve_learning_rate(request: Request, record: Record) -> Request:
    rate = request["learning_rate"]
    if record.fine_tuned and "learning_rate" not in request.given and not isinstance(rate, str):
        reason = "this is fine-tuning, and no `learning_rate` was given"
        has_factor = has_id(request.config, ADAMW_FACTOR) and not request.given_in("optimizer")
        one_rate = {ADAMW_FACTOR: 1} if has_factor else {}
        return request.changed({"learning_rate": min(rate, FINE_TUNING_RATE)} | one_rate, reason)
    return request


def take_up_record(request: Request, record: Record) -> Request:
    """Take the values that training resolved, except where the user has given or edited one since."""
    for key, trained in record.model.items():
        if key not in request.config:
            request = request.changed({key: trained})
        elif key in record.replaces and same(request.files.get(key), record.replaces[key]):
            given = {name: value for name, value in request.given_in(key).items() if _has_parent(record.model, name)}
            request = request.changed(updated({key: trained}, given), "the weights were trained so")
    if _only_lacks_statistics(request["intensity"], record.model["intensity"]):
        return request.changed({"intensity": record.model["intensity"]}, "training measured these")
    return request


def require_match(request: Request, record: Record, folder: Path, advice: str) -> None:
    """Refuse a config that conflicts with the weights in `folder`. Labels may be renamed, but not renumbered."""
    for key, trained in record.model.items():
        now = request[key]
        if key == "labels" and not isinstance(now, str):
            conflicts = {} if list(map(str, now)) == list(trained) else {key: now}
        else:
            conflicts = differences({key: now}, {key: trained})
        for config_id, value in conflicts.items():
            before = look_up(record.model, config_id) if has_id(record.model, config_id) else None
            raise UserError(
                f"`{config_id}` is {json.dumps(value, default=str)}, but was {json.dumps(before)} for the weights in "
                f"{folder}. {advice}"
            )


def resolve_prediction(request: Request, record: Record, folder: Path) -> Request:
    """Bring a prediction's settings in line with the weights in `folder`, or refuse them."""
    request = take_up_record(request, record)
    require_match(request, record, folder, "They are useless with another: undo that change.")
    if request["mirror"] and not request["mirror_axes"]:
        raise UserError("This model was trained without mirroring, so `mirror` would harm its masks. Leave it out.")
    return request


def choose_folds(request: Request, folder: Path, has_weights: bool, folds: Sequence[int]) -> Sequence[int]:
    """Return the folds to average: all in `folder`, if they were asked for or it holds no other weights."""
    if request["all_folds"] and not folds:
        raise UserError(f"{folder} holds no folds. Train them with `phtrans cross-validate`, and give no `fold`.")
    return folds if request["all_folds"] or not has_weights else ()


def input_shape(config: Config, value: Callable[[str], Any]) -> list[int]:
    """Return the network's channels and patch. Earlier stages may add channels to those of the scans."""
    is_stated = "in_channels" in config["network_def"]
    return [value("network_def#in_channels") if is_stated else len(value("intensity")), *value("patch_size")]


def new_record(request: Request, on_disk: Config) -> Record:
    """Record the weights' identity, and which of its values differ from those in the config files `on_disk`."""
    model = json.loads(json.dumps(identity_of(request.config)))
    replaces = {key: copied(on_disk[key]) for key in model if key in on_disk and not same(on_disk[key], model[key])}
    return Record(model, replaces)


def _has_parent(config: Config, config_id: str) -> bool:
    parent = config_id.rpartition("#")[0]
    return not parent or has_id(config, parent)


def _only_lacks_statistics(rules: Any, trained: Any) -> bool:
    if not (isinstance(rules, list) and isinstance(trained, list) and len(rules) == len(trained)):
        return False
    return all(same(known | rule, known) for rule, known in zip(rules, trained, strict=True))
