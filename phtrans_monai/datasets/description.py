"""Reading dataset.json, as the Decathlon and nnU-Net write it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json


def read_description(path: Path) -> dict[str, Any]:
    """Return the fields of a `DataSet` that the file gives: labels, regions, the ignore label, channels and credit."""
    description = read_json(path)
    try:
        _refuse_repeated_labels(path)
        labels, ignore = _without_ignore(description.get("labels") or {}, path)
        names, regions = _label_names(labels, description)
        modalities = _modalities(description)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UserError(
            f'{path} should give labels as in "labels": {{"background": 0, "liver": 1}}, and channels as in '
            '"channel_names": {"0": "CT"}. Regions also need one value each in "regions_class_order".'
        ) from error
    _check_regions(regions or [], list(names), path)
    names = {value: names[value] for value in (names if regions else sorted(names)) if value}
    if ignore is not None and (ignore <= 0 or ignore in names):
        raise UserError(f"In {path}, the ignore label is {ignore}. Give it a value above 0 that no other label has.")
    fields = {
        "label_names": names,
        "regions": regions,
        "ignore": ignore,
        "modalities": modalities,
        "licence": str(description.get("licence") or description.get("license") or "").strip(),
        "reference": str(description.get("reference") or "").strip(),
    }
    return {name: value for name, value in fields.items() if value}


def _refuse_repeated_labels(path: Path) -> None:
    """JSON's readers keep the last of two equal keys, and the value of the first would silently become a class."""
    labels = dict(json.loads(path.read_bytes(), object_pairs_hook=tuple)).get("labels") or ()
    first: dict[str, Any] = {}
    for key, value in labels:
        if first.setdefault(key, value) != value:
            raise UserError(f"In {path}, the label '{key}' is both {first[key]} and {value}. Give it one value.")


def _without_ignore(labels: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], int | None]:
    found = {
        key: int(number)
        for key, value in labels.items()
        for name, number in ((key, value), (value, key))
        if _plain(name).lower() == "ignore"
    }
    if len(found) > 1:
        raise UserError(f"In {path}, the values {sorted(found.values())} are all called ignore. Give it one value.")
    return {key: value for key, value in labels.items() if key not in found}, next(iter(found.values()), None)


def _label_names(labels: dict[str, Any], description: Any) -> tuple[dict[int, str], list[list[int]] | None]:
    """The Decathlon and nnU-Net v1 map values to names. nnU-Net v2 maps names to values or, for regions, to lists."""
    if any(isinstance(value, list) for value in labels.values()):
        covered = {name: np.atleast_1d(value).astype(int).tolist() for name, value in labels.items()}
        covered = {name: values for name, values in covered.items() if values != [0]}
        return dict(zip(map(int, description["regions_class_order"]), covered, strict=True)), list(covered.values())
    if all(key.strip().isdigit() for key in labels):
        return {int(value): str(name) for value, name in labels.items()}, None
    return {int(value): name for name, value in labels.items()}, None


def _modalities(description: Any) -> list[str]:
    channels = description.get("channel_names") or description.get("modality") or []
    if isinstance(channels, Mapping):
        channels = [channels[key] for key in sorted(channels, key=int)]
    return [_plain(name) for name in ([channels] if isinstance(channels, str) else channels)]


def _check_regions(regions: list[list[int]], values: list[int], path: Path) -> None:
    for index, region in enumerate(regions):
        if values[index] not in region or not set(region) <= set(values[index:]):
            raise UserError(
                f"In {path}, the region {region} must hold its own value in `regions_class_order`, and otherwise only "
                "those of later regions. List regions from the outermost to the innermost."
            )


def _plain(name: object) -> str:
    return normalize("NFKC", str(name)).strip(" .")
