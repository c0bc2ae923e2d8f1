"""Which labels to score, and which of the truth's values stands for each."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..base.errors import UserError
from ..base.label_names import match_by_name, name_key
from ..base.progress import in_parallel, listing
from ..datasets.cases import Case, DataSet, named
from ..datasets.published import BCV_LABELS, BCV_SCORED
from ..images.files import read_names

Renumbering = Mapping[int, int]  # from the truth's values to the predictions'; any other value becomes background


@dataclass(frozen=True)
class Labels:
    """The labels to score, numbered as in the predictions."""

    names: Mapping[int, str]
    open: bool  # whether any other value that a mask holds is scored too
    regions: Sequence[Sequence[int]] | None
    ignore: int | None  # as the truth numbers it
    renumberings: Mapping[str, Renumbering] = field(default_factory=dict)  # of the cases that need one, by id
    remarks: Sequence[str] = ()

    def only(self, values: Sequence[int]) -> "Labels":
        """These of the labels, in this order, and no others."""
        region_of = dict(zip(self.names, self.regions or (), strict=False))
        regions = [region_of[value] for value in values] if region_of else None
        return replace(self, names={value: self.names[value] for value in values}, open=False, regions=regions)


def choose_labels(
    dataset: DataSet,
    cases: Sequence[Case],
    convention: str,
    *,
    labels: Mapping[Any, str] | None,
    regions: Sequence[Sequence[int]] | None,
    ignore: int | None,
) -> Labels:
    """Take the model's `labels`, `regions` and `ignore` or, where they are not given, those of the data set."""
    true_ignore = dataset.ignore if ignore is None else ignore
    own_ignore = ignore if labels else true_ignore
    names = {int(value): name for value, name in (labels or _known_names(dataset)).items()}
    names = {value: name for value, name in names.items() if value not in (0, own_ignore)}
    if regions is None and list(names) == list(dataset.label_names):
        regions = dataset.regions
    chosen = Labels(names, not (labels or regions), regions, true_ignore)
    if regions and len(regions) != len(names):
        raise UserError(f"There are {len(regions)} regions for {len(names)} labels. Give one region for each label.")
    if labels:
        chosen = _matched(chosen, dataset, cases)
    if convention != "standard" and all(chosen.names.get(value) == BCV_LABELS[value] for value in BCV_SCORED):
        return chosen.only(BCV_SCORED)
    return chosen


def distinct_names(names: Mapping[int, str]) -> Mapping[int, str]:
    """Scores are kept by name, so labels that share one get their value too."""
    if len(set(names.values())) == len(names):
        return names
    return {value: f"{name} ({value})" for value, name in names.items()}


def _known_names(dataset: DataSet) -> Mapping[int, str]:
    is_bcv = all(not case.images and re.fullmatch(r"label\d{4}\.nii.*", case.label.name) for case in dataset.cases)
    return BCV_LABELS if is_bcv else dataset.label_names


def _matched(model: Labels, dataset: DataSet, cases: Sequence[Case]) -> Labels:
    """Match the truth's labels with the model's: by value, unless a name that both have shows that values differ."""
    own_names = in_parallel(_names_in_file, cases, "Matching labels")
    true_names = {case.id: names or dataset.label_names for case, names in zip(cases, own_names, strict=True)}
    matches = {case: match_by_name(names, model.names) for case, names in true_names.items() if names}
    if all(old == new for match in matches.values() for old, new in match.items()):
        model = model.only([value for value in model.names if value != model.ignore])
        return replace(model, remarks=_remarks_on_names(model.names, dataset.label_names))

    shared = {value for names in (dataset.label_names, *own_names) for value in match_by_name(model.names, names)}
    remarks = ["The truth numbers its labels differently from the model, so they were matched by name."]
    if unmatched := [name for value, name in model.names.items() if value not in shared]:
        remarks.append(f"Not scored, because the truth has no label of that name: {listing(unmatched)}.")
    is_structure = model.ignore in dataset.label_names
    return replace(
        model.only([value for value in model.names if value in shared]),
        ignore=dataset.ignore if dataset.ignore is not None or is_structure else model.ignore,
        renumberings={case: _with_inner_regions(match, dataset) for case, match in matches.items()},
        remarks=remarks,
    )


def _names_in_file(case: Case) -> Mapping[int, str]:
    """Each 3D Slicer file numbers its segments in its own way, and each coloured mask its colours."""
    if case.masks is None:
        with suppress(UserError):  # scoring names a damaged file
            return read_names(case.label)
    return {}


def _with_inner_regions(match: Renumbering, dataset: DataSet) -> Renumbering:
    """A value within a matched region stays part of it, even if the model has no label for that value itself."""
    regions = zip(dataset.label_names, dataset.regions or (), strict=False)  # outermost first
    return {inner: match[value] for value, region in regions if value in match for inner in region} | dict(match)


def _remarks_on_names(model: Mapping[int, str], truth: Mapping[int, str]) -> list[str]:
    unnamed = named(model, {})
    pairs = [
        f"'{name}' with '{truth[value]}'"
        for value, name in model.items()
        if value in truth and name != unnamed[value] and name_key(name) != name_key(truth[value])
    ]
    return [f"Matched by value, though the model and the truth name them differently: {listing(pairs)}."] * bool(pairs)
