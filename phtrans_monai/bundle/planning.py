"""From a data set to a bundle that is planned for it."""

from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..datasets.cases import DataSet, named
from ..datasets.splits import load_split
from ..images.geometry import times
from ..inference.runtime import choose_device
from ..networks import SWIN_TINY
from ..planning.fingerprint import Fingerprint, fingerprint
from ..planning.planner import dimensions_of, make_plan, sizes_of
from .folder import as_text
from .recipes import Settings, read_recipe
from .settings import PLANNED, plan_settings, recipe_settings
from .writer import write_bundle

MINUTES = {"cpu": 30, "cuda": 240}
VAL_FRACTION = 0.1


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
) -> Path:
    """Write a bundle for the labelled scans in `data`: sized for `minutes` of training on `device`, or by `recipe`."""
    folder, chosen, paper = Path(output), choose_device(device), read_recipe(recipe) if recipe else {}
    if recipe and (network or dims):
        raise UserError(f"The recipe {recipe} fixes the network. Leave out `network` and `dims`, or the recipe.")
    if minutes is not None and not 0 < minutes < np.inf:
        raise UserError(f"`minutes` is {minutes}, but must be a number above 0.")
    if test_fraction is not None and not 0 <= test_fraction < 1:
        raise UserError(f"`test_fraction` is {test_fraction}, but must be from 0 to below 1.")
    network = network or "phtrans"
    sizes_of(network, dims or max(dimensions_of(network)))
    _check_output(folder)

    fractions = {"val_fraction": VAL_FRACTION, "test_fraction": paper.get("test_fraction", 0)}
    fractions |= {} if test_fraction is None else {"test_fraction": test_fraction}
    dataset = load_split(data, **fractions)
    prints = fingerprint(dataset.having("train", "validation"), dataset.modalities)
    facts = {"dataset_dir": as_text(str(Path(data).resolve())), **fractions, **_labels(dataset, prints)}
    if recipe:
        settings = recipe_settings(paper, facts, prints) | ({"minutes": minutes, "epochs": None} if minutes else {})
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
        scale = f"at a spacing of {times(result.spacing)}" if result.spacing else "of whole pictures"
        say(
            f"Planned a {dims}D {result.network.__name__} for {minutes:g} min on {chosen}: {len(facts['labels'])} "
            f"label(s), batches of {result.batch}, patches of {times(result.patch)} "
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
    if any(folder.glob("*")) and not (metadata.is_file() and read_json(metadata).get("name") == PLANNED["name"]):
        raise UserError(f"{folder} is neither empty nor an earlier plan. Choose another output folder.")


def _labels(dataset: DataSet, prints: Fingerprint) -> Settings:
    if dataset.regions:
        return {"labels": dataset.label_names, "regions": dataset.regions}
    if absent := [name for value, name in dataset.label_names.items() if value not in prints.values]:
        say(f"No training case has {listing(absent)}, so the model will not predict that.")
    return {"labels": named(prints.values, dataset.label_names)}
