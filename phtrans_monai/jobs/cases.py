"""The cases that a training or an evaluation runs on, wherever its config takes them from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.configs import copied, has_id, look_up
from ..base.errors import UserError
from ..datasets.cases import DataSet, Role
from ..datasets.checks import validate_dataset
from ..datasets.lists import from_lists
from ..datasets.splits import split_as_asked
from ..models.migrations import NAMES_DIGEST, split_of_format_1
from ..models.record import Record
from ..settings.request import Request
from ..settings.workflow import evaluator_of
from ..training.distributed import on_rank_zero

LISTS: dict[Role, str] = {"train": "train#dataset#data", "validation": "validate#dataset#data"}


def load_cases(request: Request) -> DataSet:
    """Return the `cases` of a config or, where its data sets have lists of their own, the cases in those.

    Checks, statistics and held-out scores then follow what training really reads.
    """
    value = evaluator_of(request)
    lists = {role: value(LISTS[role]) for role in listed_roles(request)}
    if not lists:
        return value("cases")
    if "train" in lists and not lists["train"]:
        raise UserError("`train#dataset#data` is empty. Label some scans first.")
    dataset = from_lists({role: _paths_restored(samples) for role, samples in lists.items()})
    if "train" not in lists:
        dataset = replace(others := value("cases"), cases=[*others.having("train", "test"), *dataset.cases])
    if "validation" in lists:
        return split_as_asked(dataset, 0, patients=value("patients"))
    return split_as_asked(dataset, *map(value, ("val_fraction", "fold", "test_fraction", "split_file", "patients")))


def checked_cases(request: Request) -> DataSet:
    """Load the cases of a config, and check their files. Each case then has its facts."""
    if isinstance(request["cases"], DataSet):  # The bundle around this stage has checked them.
        return request["cases"]
    value, dataset = evaluator_of(request), load_cases(request)
    dataset = replace(dataset, ignore=dataset.ignore or value("ignore_label"))
    return on_rank_zero(lambda: validate_dataset(dataset, Path(value("cache_dir"))))


def listed_roles(request: Request) -> list[Role]:
    """Return the sides of the split whose data set does not simply take its share of `cases`."""
    present = [role for role, key in LISTS.items() if has_id(request.config, key)]
    return [role for role in present if look_up(request.config, LISTS[role]) != _share_of_cases(role)]


def with_cases(request: Request, dataset: DataSet) -> Request:
    """Make `dataset` the one source of cases in a config."""
    return request.changed({"cases": dataset} | {LISTS[role]: _share_of_cases(role) for role in listed_roles(request)})


def cases_of(record: Record, dataset: DataSet) -> DataSet | None:
    """Return `dataset` in the split that a model was trained on, or None if its training cases were others."""
    if (record.cases or "").startswith(NAMES_DIGEST):
        return split_of_format_1(dataset, record.cases or "", record.trained_on)
    return dataset if record.cases == dataset.digest() else None


def _share_of_cases(role: Role) -> str:
    return f"$[case.as_sample() for case in @cases.having('{role}')]"


def _paths_restored(samples: Any) -> Any:
    """MONAI turns each # in a config's text into ::, in paths too."""
    return copied(list(samples), lambda value: value.replace("::", "#") if isinstance(value, str) else value)
