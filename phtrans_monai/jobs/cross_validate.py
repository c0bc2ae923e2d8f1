"""Training every fold of a bundle, and scoring each case with the fold that did not train on it."""

import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..bundle.folder import config_path, models_folder, scoring_of
from ..bundle.jobs import predict, preview, train
from ..datasets.cases import DataSet
from ..datasets.seen import name_hashes
from ..datasets.splits import fold_count
from ..evaluation.folders import score_folder
from ..evaluation.metrics import check_scoring
from ..models.record import Record
from ..training.distributed import all_gather, on_rank_zero

ALONE = {"all_folds": False, "ensemble": []}  # any other model may have trained on a fold's validation cases
SETTINGS = ("bundle_root", "output_dir", "split_file", "keep_largest", "convention", "tolerance")
PER_FOLD = ("fold", "models_dir", "started", *ALONE)
RUNTIME = ("bundle_root", "device", "amp", "compile", "skip_air")  # prediction takes training's others from its record


def cross_validate(bundle: str | Path, **overrides: Any) -> dict[str, Any]:
    """Train or resume each fold, segment its validation cases, and return their pooled scores.

    `overrides` are config ids of training, prediction or evaluation. `minutes` and `epochs` hold for each fold.
    Masks and report go to `output_dir`, by default the bundle's eval/cross_validation. Test cases play no part.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if fixed := [key for key in PER_FOLD if key in overrides]:
        raise UserError(f"Cross-validation sets `{fixed[0]}` for each fold. Leave it out, or train a single fold.")
    settings, splits = _plan(bundle, overrides)
    root = settings["bundle_root"]
    output = settings["output_dir"] if overrides.pop("output_dir", None) else root / "eval" / "cross_validation"
    training = _ids_in(bundle, "train", overrides)
    untrained = {key: value for key, value in overrides.items() if key in RUNTIME or key not in training}
    prediction = _ids_in(bundle, "inference", untrained | ALONE)
    # A fold chooses its post-processing on these very cases, so that choice would flatter their scores.
    prediction["keep_largest"] = settings["keep_largest"] or []

    seen: set[str] = set()  # by way of `init_from`
    for fold, split in enumerate(splits):
        say(f"Fold {fold}, with {len(splits) - fold - 1} more to come.")
        train(bundle, **training, fold=fold)
        seen |= {*name_hashes(split.having("validation"))} & {*Record.load(models_folder(root, fold)).trained_on}
        scans = [path for case in split.having("validation") for path in case.images]
        all_gather(partial(predict, bundle, scans, output, **prediction, fold=fold))

    folds = {case.id: fold for fold, split in enumerate(splits) for case in split.having("validation")}
    scoring = scoring_of(bundle, [models_folder(root, fold) for fold in range(len(splits))])
    scoring |= {key: settings[key] for key in ("convention", "tolerance")} | {"trained_on": seen}
    return on_rank_zero(lambda: score_folder(output, splits[0], output, only=folds, folds=folds, **scoring))


def _plan(bundle: str | Path, overrides: dict[str, Any]) -> tuple[dict[str, Any], list[DataSet]]:
    """The settings and each fold's split, so that a mistake in them shows before hours of training."""
    configs = [config_path(bundle, name) for name in ("train", "evaluate")]
    settings = preview(configs, overrides, *SETTINGS)
    check_scoring(settings["convention"], settings["tolerance"])
    folds = range(fold_count(settings["split_file"]))
    splits = [preview(configs, overrides | {"fold": fold}, "cases")["cases"] for fold in folds]
    counts = Counter(case.id for split in splits for case in split.having("validation"))
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(
            f"{settings['split_file']} validates {listing(twice)} in several folds, so their scores cannot be pooled. "
            "Put each case in the validation cases of one fold."
        )
    return settings, splits


def _ids_in(bundle: str | Path, name: str, overrides: dict[str, Any]) -> dict[str, Any]:
    config = read_json(config_path(bundle, name))
    return {key: value for key, value in overrides.items() if re.split("#|::", key)[0] in config}
