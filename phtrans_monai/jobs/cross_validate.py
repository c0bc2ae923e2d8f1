"""Training every fold of a bundle, and scoring each case with the fold that did not train on it."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..base.configs import Config, root_id
from ..base.errors import UserError
from ..base.files import write_csv
from ..base.progress import listing, say
from ..bundle.folder import scoring_of
from ..datasets.cases import Case, DataSet
from ..datasets.seen import name_hashes
from ..datasets.splits import fold_count
from ..evaluation.folders import score_folder
from ..evaluation.metrics import check_scoring
from ..evaluation.subgroups import read_subgroups
from ..models.folder import models_folder
from ..models.record import Record
from ..settings.request import Request, read_config
from ..settings.table import FOLD, has_trait
from ..settings.workflow import Workflow, evaluator_of
from ..training.distributed import all_gather, on_rank_zero
from .cases import load_cases
from .predict import predict
from .train import train

SCORING = ("convention", "tolerance", "groups")
ALONE = {"all_folds": False, "ensemble": []}  # Any other model may have trained on a fold's validation cases.


def cross_validate(bundle: str | Path, **overrides: Any) -> dict[str, Any]:
    """Train or resume each fold, segment its validation cases, and return their pooled scores.

    Test cases play no part.

    Args:
        bundle: The bundle's folder.
        overrides: Values for config ids of training, prediction or evaluation. `minutes` and `epochs` hold for each
            fold. Masks and report go to `output_dir`, by default the bundle's eval/cross_validation.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if fixed := [key for key in ("fold", "models_dir", *ALONE) if key in overrides]:
        raise UserError(f"Cross-validation sets `{fixed[0]}` for each fold. Leave it out, or train a single fold.")
    settings, splits = Workflow(bundle, ["train", "evaluate"], overrides).preview(_checked_plan)
    root = Path(settings["bundle_root"])
    output = Path(settings["output_dir"]) if overrides.pop("output_dir", None) else root / "eval" / "cross_validation"
    training, prediction = _divided(bundle, overrides)
    # A fold chooses its post-processing on these very cases, so that choice would flatter their scores.
    prediction |= ALONE | {"keep_largest": settings["keep_largest"] or []}

    seen: set[str] = set()  # A fold knows its validation cases only by way of `init_from`.
    for fold, split in enumerate(splits):
        say(f"Fold {fold}, with {len(splits) - fold - 1} more to come.")
        train(bundle, **training, fold=fold)
        seen |= {*name_hashes(split.having("validation"))} & {*Record.load(models_folder(root, fold)).trained_on}
        scans = _write_scans(split.having("validation"), output / f"fold_{fold}.csv")
        all_gather(partial(predict, bundle, scans, output, **prediction, fold=fold))

    folds = {case.id: fold for fold, split in enumerate(splits) for case in split.having("validation")}
    scoring = scoring_of(bundle, [models_folder(root, fold) for fold in range(len(splits))])
    scoring |= {key: settings[key] for key in SCORING} | {"trained_on": seen}
    return on_rank_zero(lambda: score_folder(output, splits[0], output, only=folds, folds=folds, **scoring))


def _checked_plan(request: Request) -> tuple[Config, list[DataSet]]:
    """Return the settings and each fold's split, so that a mistake in them shows before hours of training."""
    value = evaluator_of(request)
    check_scoring(value("convention"), value("tolerance"))
    splits = _splits(request)
    read_subgroups(splits[0].cases, value("groups"))
    return {key: value(key) for key in ("bundle_root", "output_dir", "keep_largest", *SCORING)}, splits


def _splits(request: Request) -> list[DataSet]:
    split_file = evaluator_of(request)("split_file")
    splits = [load_cases(request.changed({"fold": fold})) for fold in range(fold_count(split_file))]
    counts = Counter(case.id for split in splits for case in split.having("validation"))
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(
            f"{split_file or '`validate#dataset#data`'} validates {listing(twice)} in several folds, so their scores "
            "cannot be pooled. Put each case in the validation cases of one fold."
        )
    return splits


def _write_scans(cases: Sequence[Case], path: Path) -> Path:
    """Write the cases as a table for `predict`, so that each mask gets its case's name and channels."""
    header = ["case", *(f"image_{channel}" for channel in range(len(cases[0].images)))]
    write_csv(path, [header, *([case.id, *(str(image.absolute()) for image in case.images)] for case in cases)])
    return path


def _divided(bundle: str | Path, overrides: Config) -> tuple[Config, Config]:
    """Give training its overrides, and prediction those that it does not take from the training's record."""
    train_ids, inference_ids = (read_config(bundle, name).keys() for name in ("train", "inference"))
    training = {key: value for key, value in overrides.items() if root_id(key) in train_ids}
    rest = {key: value for key, value in overrides.items() if key not in training or has_trait(key, FOLD)}
    return training, {key: value for key, value in rest.items() if root_id(key) in inference_ids}
