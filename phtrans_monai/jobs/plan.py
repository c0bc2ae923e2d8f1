"""From a data set to a bundle that is planned for it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.configs import as_text
from ..base.errors import UserError
from ..base.progress import say
from ..bundle.air import remember_air
from ..bundle.planned import PlanRequest, planned_settings
from ..bundle.recipes import Settings, read_recipe
from ..bundle.replacing import require_replaceable, writing_plan
from ..bundle.writer import write_bundle
from ..datasets.cases import DataSet, named
from ..datasets.checks import validate_dataset, with_facts
from ..datasets.layout import Classes, Layout, LayoutSetting, given_layout
from ..datasets.layouts import read_dataset, remembered_layout
from ..datasets.splits import VAL_FRACTION, SplitRequest, split_as_asked, write_split
from ..datasets.tables import is_table
from ..images.files import LARGEST_LABEL
from ..inference.runtime import choose_device
from ..planning.fingerprint import Fingerprint, fingerprint
from .grow import Parent


def plan(
    data: str | Path,
    output: str | Path,
    network: str | None = None,
    dims: int | None = None,
    *,
    minutes: float | None = None,
    device: str = "auto",
    pretrained: bool = True,
    recipe: str | None = None,
    from_bundle: str | Path | None = None,
    images: str | None = None,
    labels: str | None = None,
    series: Sequence[str] | None = None,
    channels: Sequence[str] | None = None,
    classes: Classes | None = None,
    test_fraction: float | None = None,
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
    ignore_label: int | None = None,
) -> Path:
    """Check and measure a data set, and write a bundle that suits it and this machine.

    Args:
        data: A folder of labelled scans, a CSV table or a Decathlon datalist.
        output: The new bundle's folder. It may hold an earlier plan that was neither edited nor trained.
        network: A network's name, or your own `module.Class`. The default is PHTrans.
        dims: 3, or 2 to work slice by slice. The default is 3, where the network and the data have them.
        minutes: The training time to size the network and patch for: by default 30 on a CPU, and 240 on a GPU.
        device: The device that training will run on.
        pretrained: Whether a network that has ImageNet weights starts from them.
        recipe: The name of a shipped bundle, whose network, patch and training are taken instead of planned.
        from_bundle: A trained bundle to grow. The new one keeps its network, spacing, normalisation, labels and test
            patients, and starts from its weights.
        images: A pattern for the scans, such as "{case}/ct.nii.gz". By default it is worked out.
        labels: A pattern for the labels, such as "{case}/segmentations/{label}.nii.gz".
        series: In a DICOM tree, a modality or words of a series description for each channel.
        channels: The names of the channels to use, in order.
        classes: The labels to learn, as ["liver", "kidney=kidney_left,kidney_right"] or as {"kidney": [2, 3]}.
            All others become background.
        test_fraction: The share of the patients to keep for testing, if the data set has no test cases.
        split_file: A split of your own, or nnU-Net's `splits_final.json`.
        patients: A regular expression or a CSV table that tells each case's patient.
        ignore_label: The label value of voxels that nobody labelled.

    Returns:
        The bundle's folder. Its `split.csv` lists which cases are held out.
    """
    folder, parent = Path(output), Parent.load(from_bundle) if from_bundle else None
    request = PlanRequest(
        device=choose_device(device), network=network, dims=dims, minutes=minutes, recipe=recipe, pretrained=pretrained
    )
    if parent and (network or dims or recipe):
        raise UserError(f"{from_bundle} fixes the network. Leave out `network`, `dims` and `recipe`, or that bundle.")
    split = SplitRequest(test_fraction=test_fraction, split_file=split_file, patients=patients)
    layout = given_layout(images=images, labels=labels, series=series, channels=channels, classes=classes)
    require_replaceable(folder)
    if parent:
        _grow(Path(data), folder, parent, request, split, layout, ignore_label)
    else:
        _plan_anew(Path(data), folder, request, split, layout, ignore_label)
    return folder


def _plan_anew(
    data: Path, folder: Path, request: PlanRequest, split: SplitRequest, layout: LayoutSetting, ignore: int | None
) -> None:
    dataset, asked = _read(data, layout, ignore)
    asked |= _split_settings(split)
    usual = read_recipe(request.recipe).get("test_fraction", 0) if request.recipe else 0
    facts = {"val_fraction": VAL_FRACTION, "test_fraction": usual} | asked
    dataset = split_as_asked(dataset, VAL_FRACTION, None, facts["test_fraction"], split.split_file, split.patients)
    dataset, measured = _measure(dataset, folder / "cache")
    settings, lines = planned_settings(request, measured, facts | _label_settings(dataset, measured))
    with writing_plan(folder):
        write_bundle(folder, settings | asked)
        say("\n".join([*lines, write_split(dataset, folder, split.split_file)]))


def _grow(
    data: Path,
    folder: Path,
    parent: Parent,
    request: PlanRequest,
    split: SplitRequest,
    layout: LayoutSetting,
    ignore: int | None,
) -> None:
    dataset, asked = _read(data, parent.layout(layout), ignore or parent.config["ignore_label"])
    dataset = parent.with_labels(dataset, are_chosen=bool(Layout.of(layout).classes))
    split = replace(split, patients=split.patients or parent.patients_for(dataset))
    dataset, measured = _measure(parent.split(with_facts(dataset, folder / "cache"), split), folder / "cache")
    facts = asked | _split_settings(split) | _label_settings(dataset, measured)
    settings, lines = parent.settings(request, measured, facts)
    with writing_plan(folder):
        parent.write(folder, settings)
        say("\n".join([*lines, write_split(dataset, folder)]))


def _read(data: Path, layout: LayoutSetting, ignore: int | None) -> tuple[DataSet, Settings]:
    """Read the data set, and return it with the settings by which training will read it alike."""
    if ignore is not None and not 0 < ignore <= LARGEST_LABEL:
        raise UserError(f"`ignore_label` is {ignore}, but must be from 1 to {LARGEST_LABEL}.")
    layout = {**layout, "ignore": ignore} if layout and ignore else layout
    dataset = _ignoring(read_dataset(data, layout=layout), ignore)
    settings = {"dataset_dir": _place(data), "layout": _as_data(remembered_layout(dataset, layout))}
    return dataset, settings | ({"ignore_label": dataset.ignore} if dataset.ignore else {})


def _ignoring(dataset: DataSet, value: int | None) -> DataSet:
    if value is None or value == dataset.ignore:
        return dataset
    if dataset.ignore or dataset.regions:
        raise UserError(
            f"`ignore_label` is {value}, but where dataset.json has regions or an ignore label, give it there alone."
        )
    names = {other: name for other, name in dataset.label_names.items() if other != value}
    return replace(dataset, ignore=value, label_names=names)


def _measure(dataset: DataSet, cache: Path) -> tuple[DataSet, Fingerprint]:
    """Check all cases, and measure those that are not for testing."""
    dataset = validate_dataset(dataset, cache)
    cases = dataset.having("train", "validation")
    measured = fingerprint(cases, dataset.modalities, dataset.ignore)
    remember_air(cases, measured, dataset.ignore, cache)
    return dataset, measured


def _split_settings(split: SplitRequest) -> Settings:
    settings: Settings = {} if split.test_fraction is None else {"test_fraction": split.test_fraction}
    if split.split_file:
        settings["split_file"] = _place(split.split_file)
    if split.patients:
        settings["patients"] = _place(split.patients) if is_table(split.patients) else as_text(str(split.patients))
    return settings


def _label_settings(dataset: DataSet, measured: Fingerprint) -> Settings:
    if dataset.regions:
        return {"labels": dataset.label_names, "regions": dataset.regions}
    return {"labels": named(measured.values, dataset.label_names)}


def _place(path: str | Path) -> str:
    return as_text(str(Path(path).resolve()))


def _as_data(value: Any) -> Any:
    """Return a config value that comes out as `value`, though MONAI would act on some signs in its text or keys."""
    if re.search(r"[$@%#]|::|_target_|_disabled_", text := repr(value)):
        return "$" + text.replace("@", r"\x40").replace("#", r"\x23").replace("::", r":\x3a")
    return value
