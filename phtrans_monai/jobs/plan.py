"""From a data set to a bundle that is planned for it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..base.configs import as_text
from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import say
from ..bundle.air import remember_air
from ..bundle.planned import PLANNED, plan_settings, recipe_settings
from ..bundle.recipes import Settings, read_recipe
from ..bundle.writer import write_bundle
from ..datasets.cases import DataSet, named
from ..datasets.checks import validate_dataset
from ..datasets.splits import VAL_FRACTION, load_split
from ..datasets.tables import is_table
from ..images.files import LARGEST_LABEL
from ..images.geometry import format_shape
from ..inference.runtime import choose_device
from ..networks import SWIN_TINY
from ..planning.fingerprint import Fingerprint, fingerprint
from ..planning.planner import dimensions_of, make_plan, sizes_of

MINUTES = {"cpu": 30, "cuda": 240}


def plan(
    data: str | Path,
    output: str | Path,
    network: str | None = None,
    dims: int | None = None,
    minutes: float | None = None,
    device: str = "auto",
    pretrained: bool = True,
    recipe: str | None = None,
    test_fraction: float | None = None,
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
    ignore_label: int | None = None,
) -> Path:
    """Write a bundle for the labelled scans in `data`: sized for `minutes` of training on `device`, or by `recipe`."""
    folder, chosen, paper = Path(output), choose_device(device), read_recipe(recipe) if recipe else {}
    if recipe and (network or dims):
        raise UserError(f"The recipe {recipe} fixes the network. Leave out `network` and `dims`, or the recipe.")
    if minutes is not None and not 0 < minutes < np.inf:
        raise UserError(f"`minutes` is {minutes}, but must be a number above 0.")
    if test_fraction is not None and not 0 <= test_fraction < 1:
        raise UserError(f"`test_fraction` is {test_fraction}, but must be from 0 to below 1.")
    if test_fraction and split_file:
        raise UserError(f"{split_file} fixes the split, so leave out `test_fraction`, and list any test cases there.")
    network = network or "phtrans"
    sizes_of(network, dims or max(dimensions_of(network)))
    _check_output(folder)

    fractions = {"val_fraction": VAL_FRACTION, "test_fraction": paper.get("test_fraction", 0)}
    asked: Settings = {} if test_fraction is None else {"test_fraction": test_fraction}
    dataset = _ignoring(load_split(data, **fractions | asked, split_file=split_file, patients=patients), ignore_label)
    validate_dataset(dataset, folder / "cache")
    cases = dataset.having("train", "validation")
    prints = fingerprint(cases, dataset.modalities, dataset.ignore)
    remember_air(cases, prints, dataset.ignore, folder / "cache")
    asked |= {"split_file": _place(split_file)} if split_file else {}
    asked |= {"patients": _place(patients) if is_table(patients) else as_text(str(patients))} if patients else {}
    asked |= {"ignore_label": dataset.ignore} if dataset.ignore else {}
    facts = {"dataset_dir": _place(data), **fractions, **asked, **_labels(dataset, prints)}
    if recipe:
        settings = recipe_settings(paper, facts, prints) | asked
        settings |= {"minutes": minutes, "epochs": None} if minutes else {}
        say(f"Applied the recipe {recipe} to {len(facts['labels'])} label(s).")
    else:
        flat = all(case.shape[0] == 1 for case in prints.cases)
        if prints.pictures and dims == 3:
            raise UserError(f"{data} holds pictures, so `dims` must be 2.")
        dims, minutes = dims or (2 if flat else max(dimensions_of(network))), minutes or MINUTES[chosen.type]
        result = make_plan(prints, network, dims, minutes, chosen)
        settings = plan_settings(result, facts | {"minutes": minutes}, prints)
        if network == "pdau_net" and not result.crop:
            say("The labels are not one small object in a picture, so the crop and the polar form are left out.")
        scale = f"at a spacing of {format_shape(result.spacing)}" if result.spacing else "of whole pictures"
        say(
            f"Planned a {dims}D {result.network.__name__} for {minutes:g} min on {chosen}: {len(facts['labels'])} "
            f"label(s), batches of {result.batch}, patches of {format_shape(result.patch)} "
            f"{f'from crops of {result.crop} pixels' if result.crop else scale}."
        )
    write_bundle(folder, settings if pretrained else settings | {"pretrained": None})
    if pretrained and settings.get("pretrained"):
        say(f"Training will download {SWIN_TINY} from Hugging Face. `--no-pretrained` starts from scratch instead.")
    return folder


def _check_output(folder: Path) -> None:
    if any(folder.glob("models/**/*.pt")):
        raise UserError(f"{folder} holds a trained model. Choose another output folder.")
    metadata = folder / "configs" / "metadata.json"
    used = any(path.name != "cache" for path in folder.glob("*"))  # a plan that was refused leaves its checks there
    if used and not (metadata.is_file() and read_json(metadata).get("name") == PLANNED["name"]):
        raise UserError(f"{folder} is neither empty nor an earlier plan. Choose another output folder.")


def _place(path: str | Path) -> str:
    return as_text(str(Path(path).resolve()))


def _ignoring(dataset: DataSet, value: int | None) -> DataSet:
    if value is None or value == dataset.ignore:
        return dataset
    if dataset.ignore or dataset.regions or not 0 < value <= LARGEST_LABEL:
        raise UserError(
            f"`ignore_label` is {value}, but must be from 1 to {LARGEST_LABEL}. Where dataset.json has regions or an "
            "ignore label, give it there alone."
        )
    names = {other: name for other, name in dataset.label_names.items() if other != value}
    return replace(dataset, ignore=value, label_names=names)


def _labels(dataset: DataSet, prints: Fingerprint) -> Settings:
    if dataset.regions:
        return {"labels": dataset.label_names, "regions": dataset.regions}
    return {"labels": named(prints.values, dataset.label_names)}
