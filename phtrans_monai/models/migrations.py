"""Reading the configs and records of format 1 as those of format 2. The files themselves are never rewritten."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ..base.configs import Config, class_name, components, copied
from ..datasets.cases import Case, DataSet, Role, case_id
from ..images.files import read_grid, split_ending

NAMES_DIGEST = "names "  # This starts a record's `cases` where it is format 1's digest of names and shapes.

# Format 1 kept the state of a run in config ids, and passed it to these arguments.
STATE_IDS = ("started", "record", "new_round", "members", "stamp", "made_with", "spacing_range")
STATE_ARGUMENTS = {
    "Trainer": ["started"],
    "Checkpoints": ["record", "new_round"],
    "Restored": ["ensemble"],
    "Predictor": ["stamp"],
    "score_folder": ["made_with"],
    "SaveExtrasd": ["regions"],
    "Remarkd": ["spacing_range"],
}
NEW_ARGUMENTS = {
    "Predictor": {"labels": "@labels", "regions": "@regions", "output_dir": "@output_dir"},
    "load_split": {"layout": "@layout"},
    "score_folder": {"groups": "@groups", "bundle": "@bundle_root"},
    "Remarkd": {"_target_": "phtrans_monai.RequireHounsfieldd", "_disabled_": "@any_units"},
}
NEW_EXTRAS = ("dicom_seg", "rtstruct")
REWRITES = {
    "phtrans_monai.together(": "phtrans_monai.all_gather(",
    "phtrans_monai.by_first(": "phtrans_monai.on_rank_zero(",
    "(@dataset_dir, @output_dir, len(@intensity), @extras": (
        "(@dataset_dir, @output_dir, len(@intensity), @extras, layout=@layout"
    ),
    "[path for case in @held_out for path in case.images]": "@held_out",
    "@models_dir.name": "os.path.basename(@models_dir)",
    "'ensemble' if @members": "'ensemble' if @all_folds or @ensemble",
}
FINDER = {
    "_target_": "phtrans_monai.Stage",
    "bundle": "$str(@stages_dir) + '/finder'",
    "models_dir": "$str(@models_dir) + '/finder'",
    "share": 0.12,
    "device": "@device",
    "amp": "@amp",
}


def migrate_config(config: Config) -> Config:
    """Return a copy of a bundle's config in format 2, with whatever the user has changed in it."""
    if not config.keys() & {"record", "stamp"}:
        return copied(config)
    config = _migrated_parts(config)
    if "imports" in config:  # evaluate.json has none of its own.
        config = {"any_units": False, "layout": None} | config | {"imports": [*config["imports"], "$import os"]}
    if "extras" in config:
        config = dict.fromkeys(NEW_EXTRAS, False) | config
        config["extras"] |= {kind: f"@{kind}" for kind in NEW_EXTRAS}
    if "scores" in config:
        config.setdefault("groups", None)
    if "finder_bundle" in config:
        config["stages_dir"] = config.pop("finder_bundle").removesuffix(" / 'finder'")
    return {key: value for key, value in config.items() if key not in STATE_IDS}


def migrate_record(content: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a format 1 record in format 2."""
    parts = {key: _migrated_parts(content[key]) for key in ("model", "replaces")}
    spacing_range = parts["model"].pop("spacing_range", None)
    parts["replaces"].pop("spacing_range", None)
    profile = {"spacing": spacing_range} if spacing_range else {}
    return content | parts | {"cases": content["cases"] and NAMES_DIGEST + content["cases"], "profile": profile}


def split_of_format_1(dataset: DataSet, digest: str, trained_on: Collection[str]) -> DataSet | None:
    """Return `dataset` in the split of a format 1 training, or None if that had other training cases.

    Format 1 knew fewer ways in which names tell a patient, so today's rules may split the same files otherwise.
    """

    def as_recorded(case: Case) -> Case:
        name = hashlib.sha256(case_id(case.label).encode(errors="replace")).hexdigest()[:16]
        others: Role = "validation" if case.role == "train" else case.role
        return replace(case, role="train" if name in trained_on else others)

    splits = dataset, replace(dataset, cases=list(map(as_recorded, dataset.cases)))
    return next((split for split in splits if digest in _names_digests(split)), None)


def _names_digests(dataset: DataSet) -> Iterator[str]:
    """Yield format 1's digest by the cases' ids, and by their images' paths, which were the ids of listed cases."""
    cases = dataset.having("train")
    paths = [str(case.images[0].with_name(split_ending(case.images[0])[0])) for case in cases]
    for names in ([case.id for case in cases], paths):
        first = sorted(zip(names, (case.images[0] for case in cases), strict=True))[:5]
        facts = sorted(names), [read_grid(image).shape for _, image in first]
        yield NAMES_DIGEST + hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _migrated_parts(config: Config) -> Config:
    config = copied(config, _rewritten)
    if class_name(config.get("finder")) == "Finder":
        config["finder"] = dict(FINDER)
    for component in list(components(config)):
        for argument in STATE_ARGUMENTS.get(class_name(component), ()):
            component.pop(argument, None)
        component |= NEW_ARGUMENTS.get(class_name(component), {})
        if class_name(component) == "CropAroundd":
            component["stage"] = component.pop("locate")
    return config


def _rewritten(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    for old, new in REWRITES.items():
        value = value.replace(old, new)
    return "$@finder.train()" if value.startswith("$@finder.train(") else value
