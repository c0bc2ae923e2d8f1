"""Predicting with a bundle: the command, and the `initialize` that gathers its models and their settings."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.utils import ensure_tuple

from ..base.configs import Config, as_text
from ..base.errors import UserError
from ..base.progress import listing, say
from ..bundle.folder import channels_of
from ..inference.runtime import announce_device
from ..models.ensemble import further_folds
from ..models.folder import fold_folders, trained_record, weights_digest
from ..models.postprocessing import describe_postprocessing, shared_postprocessing
from ..models.record import RECORD, WEIGHTS, Record
from ..models.repair import repair_weights
from ..settings.request import Request
from ..settings.resolve import choose_folds, resolve_prediction
from ..settings.table import MEMBER, has_trait, mask_settings_of
from ..settings.workflow import Workflow, evaluator_of, running_hook
from ..transforms.normalise import needs_statistics
from .segmenter import Location, Segmenter, path_settings


@dataclass(frozen=True)
class Ensemble:
    """The models behind one mask: the running config's own, and any others that are averaged with it.

    Args:
        request: The resolved settings of the first model.
        others: The other folds and bundles, loaded.
        folders: The weights of all the models, first to last.
        stamp: A digest of all that decides the mask.
        channels: The names of the scans' channels.
    """

    request: Request
    others: tuple[Segmenter, ...]
    folders: tuple[Path, ...]
    stamp: str
    channels: tuple[str, ...]

    @cached_property
    def profile(self) -> dict[str, Any]:
        """What is usual for the training cases of the first model."""
        return Record.load(self.folders[0]).profile

    def arguments(self) -> dict[str, Config]:
        return {
            "Restored": {"ensemble": [other.logits for other in self.others]},
            "SaveExtrasd": {"channels": self.channels},
            "Stage": {"outer": self.request},
            "Predictor": {"stamp": self.stamp, "profile": self.profile},
        }


def predict(bundle: Location, inputs: Location | Sequence[Location], output: Location, **overrides: Any) -> None:
    """Write a mask for each scan.

    Args:
        bundle: The folder of a trained bundle.
        inputs: Scans, or folders of scans.
        output: The folder for the masks.
        overrides: Values for config ids, such as `fast=True`, `volumes=True` or `fold=0`.
    """
    Workflow(bundle, ["inference"], path_settings(inputs, output) | overrides).execute()


def prepare_prediction() -> Ensemble:
    """Check the flags of the running `inference.json`, and take up the settings of the weights."""
    hook = running_hook()
    ensemble = gather_models(hook.request("inference"), hook.folder)
    hook.apply(ensemble.request, ensemble.arguments())
    if not hook.is_quiet:
        announce(ensemble.request)
    return ensemble


def announce(request: Request) -> None:
    """Say where and in which precision a prediction runs, and how its masks are post-processed."""
    value = evaluator_of(request)
    announce_device("Predicting", value("device"), value("amp"))
    say(describe_postprocessing(value("keep_largest"), value("labels")))


def gather_models(request: Request, bundle: Path) -> Ensemble:
    """Resolve a prediction with the configs of `bundle`, and load the further models that it asks for."""
    request, other_folds = _with_first_fold(request)
    value = evaluator_of(request)
    folder = Path(value("models_dir"))
    record = _usable_record(folder)
    request = resolve_prediction(request, record, folder)

    # Only their logits are used, so the others need no post-processing.
    passed: Config = {key: given for key, given in request.given.items() if has_trait(key, MEMBER)}
    passed["keep_largest"] = []
    others = [Segmenter(bundle, models_dir=fold, all_folds=False, **passed) for fold in other_folds]
    for other in ensure_tuple(value("ensemble")):
        first = Segmenter(other, **passed)
        _require_same_labels(first, other, request)
        others += [first, *first.ensemble.others]
    folders = (folder, *(other.ensemble.folders[0] for other in others))

    if request["keep_largest"] is None:
        request = request.changed({"keep_largest": shared_postprocessing(folders)})
    decisive = [weights_digest(folder), mask_settings_of(request.config), *(other.ensemble.stamp for other in others)]
    stamp = hashlib.sha256(ascii(decisive).encode()).hexdigest()
    return Ensemble(request, tuple(others), folders, stamp, tuple(channels_of(bundle)))


def _with_first_fold(request: Request) -> tuple[Request, list[Path]]:
    """If folds are to be averaged, make the first one the config's own model. Return the others' folders too."""
    folder = Path(evaluator_of(request)("models_dir"))
    folders = fold_folders(folder)
    has_model = (folder / WEIGHTS).exists() or (folder / RECORD).exists()
    if not (folds := choose_folds(request, folder, has_model, list(folders))):
        return request, further_folds(folder)
    say(f"Using the mean of fold(s) {listing(folds, most=10)} in {folder}.")
    first, *others = folds
    values = {"fold": first, "models_dir": as_text(str(folders[first])), "all_folds": bool(others)}
    return request.changed(values), [folders[fold] for fold in others]


def _usable_record(folder: Path) -> Record:
    repair_weights(folder)
    record = trained_record(folder)
    if any(map(needs_statistics, record.model["intensity"])):
        raise UserError(
            f"The weights in {folder} were imported without the intensity statistics of their training data. "
            "Run `phtrans import-weights` again with `--data`."
        )
    if not record.finished:
        say(f"The training in {folder} has not finished, so these are interim weights.")
    return record


def _require_same_labels(model: Segmenter, bundle: Location, request: Request) -> None:
    value = evaluator_of(request)
    if list(model.setting("labels").items()) != list(value("labels").items()) or (
        model.setting("regions") != value("regions")
    ):
        raise UserError(f"An ensemble needs the same labels throughout. {bundle} has {model.labels}, unlike the first.")
