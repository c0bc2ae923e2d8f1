"""Growing a trained model: a bundle for more cases or further labels that keeps what the weights depend on."""

import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from monai.utils import ensure_tuple

from ..base.configs import Config, as_text, from_text, has_id, look_up, updated, with_texts
from ..base.errors import UserError
from ..base.files import write_text
from ..base.progress import listing, say
from ..bundle.folder import require_channel_order
from ..bundle.metadata import data_format
from ..bundle.movements import DEGREES, TURNS, describe_movements, restrict_movements
from ..bundle.planned import COARSEST_FIRST, CROP_MARGIN, CROPPED_ORGANS, PlanRequest
from ..bundle.recipes import Settings
from ..bundle.writer import CONFIGS, render, write_configs
from ..datasets.cases import Case, DataSet, Role, named
from ..datasets.layout import Layout, LayoutSetting
from ..datasets.layouts import read_dataset
from ..datasets.patients import FRAME
from ..datasets.seen import IMAGE, name_hashes, seen_among
from ..datasets.splits import SPLIT, SplitRequest, drawing_order, split_around, split_as_asked
from ..datasets.tables import by_patient
from ..models.folder import models_folder, stage_folders, trained_folders, trained_record
from ..models.migrations import NAMES_DIGEST
from ..models.record import Record
from ..planning.fingerprint import Fingerprint
from ..planning.scale import trust_in
from ..settings.request import Request, read_config
from ..settings.resolve import take_up_record
from ..settings.workflow import BUNDLE_FOLDER
from .cases import cases_of

MOVEMENTS = ("mirror_axes", DEGREES, TURNS)
OWN_SPLIT = f"$str({BUNDLE_FOLDER.removeprefix('$')}) + '/{SPLIT}'"
UNBROKEN = "postprocessing#transforms#GuideByStaged#unbroken"
WHOLE_SCAN = 10_000  # With a margin of this many mm, nothing is cropped.
AS_BACKGROUND = "preprocessing#transforms#LoadImaged#as_background"


@dataclass(frozen=True)
class Parent:
    """The trained bundle that a new one grows from.

    Args:
        bundle: Its folder.
        weights: The folder of the weights to start from: its own or, if it has only folds, those of the first.
        record: The record of those weights.
        config: Its training config, with the values that training resolved.
    """

    bundle: Path
    weights: Path
    record: Record
    config: Config

    @classmethod
    def load(cls, bundle: str | Path, weights: Path | None = None) -> Self:
        config = read_config(bundle, "train")
        weights = weights or next(iter(trained_folders(bundle)), models_folder(bundle))
        record = trained_record(weights)
        return cls(Path(bundle), weights, record, take_up_record(Request.of(config, {}), record).config)

    @property
    def labels(self) -> dict[int, str]:
        return {int(value): from_text(name) for value, name in self.config["labels"].items() if int(value)}

    @property
    def names(self) -> dict[int, str]:
        """The labels that have real names, and not just numbers."""
        return dict(sorted(self.labels.items() - named(self.labels, {}).items()))

    def layout(self, given: LayoutSetting) -> LayoutSetting:
        """Read new data as the old were read, but for what is `given`. Labels keep their values, by name."""
        old, new = Layout.of(self._value("layout")), Layout.of(given)
        values = {name: value for value, name in self.names.items()} | dict(old.values)
        patterns = {"planned": not (new.images or new.labels or new.channels)}
        classes: dict[str, Any] = dict(old.classes)
        if new.classes and not classes:  # Choosing a class must not turn the old labels into background.
            classes = {name: [name if value in self.names else value] for value, name in self.labels.items()}
            values = {name: value for value, name in self.labels.items()} | values
        kept = {"classes": {**classes, **new.classes}, "values": values}
        return (old.as_setting() or {}) | (new.as_setting() or {}) | patterns | kept

    def patients_for(self, dataset: DataSet) -> str | None:
        """Return the old pattern or table of patients, which must cover the new cases too."""
        if patients := self._value("patients"):
            try:
                by_patient(dataset, patients)
            except UserError as error:
                raise UserError(f"{error}\nThat setting comes from {self.bundle}. Give `--patients` anew.") from error
        return patients

    def with_labels(self, dataset: DataSet, *, are_chosen: bool) -> DataSet:
        """Give the data set the old labels' names, unless it seems to call one of them otherwise."""
        known = {*self.labels, *Layout.of(self._value("layout")).values.values()}
        missing = [name for value, name in self.names.items() if value not in dataset.label_names]
        new = [name for value, name in dataset.label_names.items() if value not in known]
        if missing and new and not are_chosen:
            raise UserError(
                f"The data lack the label(s) {listing(missing)} of {self.bundle}, and have {listing(new)} instead. Say "
                f"with `--class` which labels to learn, and from what, as in --class '{missing[0]}={new[0]}'."
            )
        if dataset.regions and not self.config["regions"]:
            raise UserError(f"The data have regions, and {self.bundle} has none. Plan without `--from`.")
        return replace(dataset, label_names=dataset.label_names | self.names)

    def split(self, dataset: DataSet, request: SplitRequest) -> DataSet:
        """Keep the old test patients for testing and the old training patients for training, and split the others."""
        dataset = by_patient(dataset, str(request.patients)) if request.patients else dataset
        sides: dict[Role, list[str]] = {"test": self._test_hashes(dataset), "train": self.record.trained_on}
        fixed = {name: role for role, hashes in sides.items() for name in seen_among(dataset.cases, hashes)}
        for role, hashes in sides.items():  # Cases may have been renumbered, so the same image outranks the same name.
            images = [entry for entry in hashes if entry.startswith(IMAGE)]
            fixed |= dict.fromkeys(seen_among(dataset.cases, images), role)
        tested, trained = (list(fixed.values()).count(role) for role in sides)
        if self.record.trained_on:
            say(f"Of these cases, {tested} stay for testing and {trained} for training, as in {self.bundle}.")
        else:
            say(f"{self.bundle} does not know its cases. If any are among these, give their sides by `--split-file`.")
        if request.test_fraction is None:
            request = replace(request, test_fraction=None if request.split_file else self.config["test_fraction"])
        return split_around(dataset, fixed, self.config["val_fraction"], request)

    def settings(self, request: PlanRequest, measured: Fingerprint, facts: Settings) -> tuple[Settings, list[str]]:
        """Return the config values in which the new bundle differs from the old, and lines that tell the user."""
        if (channels := len(measured.is_ct)) != len(self.config["intensity"]):
            raise UserError(
                f"The data have {channels} channel(s), and {self.bundle} takes {len(self.config['intensity'])}. "
                "Choose its channels with `--channel` or `--series`, or plan without `--from`."
            )
        require_channel_order(self.bundle, measured.modalities)
        passed_over = look_up(self.config, AS_BACKGROUND) if has_id(self.config, AS_BACKGROUND) else []
        new = {value: name for value, name in facts["labels"].items() if value not in {*self.labels, *passed_over}}
        labels = {value: facts["labels"].get(value, name) for value, name in self.labels.items()} | new
        regions = self.config["regions"] and [*self.config["regions"], *([value] for value in new)]
        settings = facts | {"labels": labels, "regions": regions, "pretrained": None, "dataset_source": ""}
        if facts.get("regions"):
            settings |= {"labels": facts["labels"], "regions": facts["regions"]}
        settings |= {"split_file": OWN_SPLIT, "fold": None, "patch_size": self.config["patch_size"]}
        settings |= {"minutes": request.minutes, "epochs": None} if request.minutes else {}
        settings |= {key: look_up(self.config, key) for key in MOVEMENTS if has_id(self.config, key)}
        settings = restrict_movements(settings | self._renewed_trust(measured), measured)
        added = f" New label(s): {listing(list(new.values()))}." if new else ""
        line = f"Kept the network, spacing, normalisation and labels of {self.bundle}, and will start from its weights."
        return settings, [line + added, describe_movements(settings, measured)]

    def write(self, folder: Path, settings: Settings) -> None:
        """Copy the bundle and those of its earlier stages, with `settings` and without their weights."""
        labels = {0: "background", **settings["labels"]}
        values = {key: self.config[key] for key in self.record.model} | settings
        values["labels"] = {str(value): as_text(name) for value, name in labels.items()}
        values["init_from"] = as_text(str(self.weights.resolve()))
        configs = {name: _changed(read_config(self.bundle, name), values) for name in CONFIGS}
        configs["train"] = {key: self.config[key] for key in self.record.model} | configs["train"]
        about = read_config(self.bundle, "metadata")
        image = about["network_data_format"]["inputs"]["image"]
        about["network_data_format"] = data_format(
            configs["train"], image["modality"], [*image["channel_def"].values()]
        )
        write_configs(folder, configs | {"metadata": about})
        write_text(
            folder / "docs" / "README.md", render("README.md", about=about, train=configs["train"], labels=labels)
        )
        for path in filter(Path.is_file, (self.bundle / name for name in ("LICENSE", ".gitignore"))):
            shutil.copy(path, folder)
        if (self.bundle / "scripts").is_dir():  # An export holds the code of the user's own components there.
            shutil.copytree(self.bundle / "scripts", folder / "scripts", dirs_exist_ok=True)
        for stage in stage_folders(self.weights):
            shared = {key: settings[key] for key in ("labels", "regions", "pretrained")}
            Parent.load(self.bundle / stage.name, stage).write(folder / stage.name, shared)

    def _renewed_trust(self, measured: Fingerprint) -> Settings:
        """Rely on a coarse stage no further than both the old and the new labels allow."""
        organs, old_margin = _written(self.config, CROPPED_ORGANS), _written(self.config, CROP_MARGIN)
        if not organs or old_margin is None:
            return {}
        values = [0, *self.labels]
        trust = trust_in([values[index] for index in organs], measured)
        margin = np.array(trust.margin or WHOLE_SCAN)
        if bool(_written(self.config, COARSEST_FIRST)) != measured.coarsest_first:  # The axes may be in another order.
            margin = margin.max()
        settings = {CROP_MARGIN: np.maximum(old_margin, margin).tolist()}
        if unbroken := _written(read_config(self.bundle, "inference"), UNBROKEN):
            settings[UNBROKEN] = [index for index in unbroken if values[index] in trust.unbroken]
        return settings

    def _value(self, key: str) -> Any:
        return with_texts(self.config.get(key), from_text)

    def _test_hashes(self, dataset: DataSet) -> list[str]:
        """Records of format 1 do not list their test cases, so those are found by splitting the old data again."""
        if self.record.held_out or not (self.record.cases or "").startswith(NAMES_DIGEST):
            return self.record.held_out
        options = {key: self._value(key) for key in ("val_fraction", "test_fraction", "split_file", "patients")}
        with suppress(UserError):  # the old data may be gone
            old = read_dataset(self._value("dataset_dir") or "data", layout=self._value("layout"))
            for grouped in (_by_frames(old), old):
                split = split_as_asked(grouped, **options)
                if not options["test_fraction"] or cases_of(self.record, split) is split:
                    return name_hashes(split.having("test"))
        return name_hashes(self._drawn_first(dataset)) if options["test_fraction"] else []

    def _drawn_first(self, dataset: DataSet) -> list[Case]:
        """Return the cases that are drawn before any that was trained on. They include all that were held out."""
        patients = defaultdict(list)
        for case in (dataset if self._value("patients") else _by_frames(dataset)).cases:
            patients[case.patient].append(case)
        first: list[Case] = []
        for patient in drawing_order(patients):
            if seen_among(patients[patient], self.record.trained_on):
                return first
            first += patients[patient]
        return []


def _by_frames(dataset: DataSet) -> DataSet:
    """Group cases as format 1 did, which knew only frames and slices."""
    return replace(dataset, cases=[replace(case, group=FRAME.sub("", case.id)) for case in dataset.cases])


def _changed(config: Config, values: Config) -> Config:
    """Set those of `values` that the config has."""
    found = {key: value for key, value in values.items() if has_id(config, key.rpartition("#")[0] or key)}
    return updated(config, found)


def _written(config: Config, config_id: str) -> Any:
    """Return a value that the config spells out. A reference or an expression is the user's own, and gives None."""
    value = look_up(config, config_id) if has_id(config, config_id) else None
    return None if any(isinstance(part, str) for part in ensure_tuple(value)) else value
