"""From a data set to a bundle that is planned for it."""

import math
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..datasets.cases import DataSet
from ..datasets.splits import load_split
from ..images.geometry import times
from ..inference.ratios import is_fundus
from ..inference.runtime import choose_device
from ..networks import SWIN_TINY, PDAUNet
from ..planning.architectures import SWIN_TINY_WIDTH
from ..planning.fingerprint import Fingerprint, fingerprint
from ..planning.grids import target_spacing
from ..planning.planner import Plan, dimensions_of, make_plan, sizes_of
from ..transforms.resample import ANISOTROPIC
from .folder import as_text
from .recipes import Settings, combine, read_recipe
from .writer import write_bundle

MINUTES = {"cpu": 30, "cuda": 240}
VAL_FRACTION = 0.1
PLANNED = {"name": "Planned segmentation model", "notes": ""}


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
        settings = _adapted(paper, facts, prints) | ({"minutes": minutes, "epochs": None} if minutes else {})
        say(f"Applied the recipe {recipe} to {len(facts['labels'])} label(s).")
    else:
        flat = all(case.shape[0] == 1 for case in prints.cases)
        if prints.pictures and dims == 3:
            raise UserError(f"{data} holds pictures, so `dims` must be 2.")
        dims, minutes = dims or (2 if flat else max(dimensions_of(network))), minutes or MINUTES[chosen.type]
        result = make_plan(prints, network, dims, minutes, chosen)
        settings = _planned(result, facts | {"minutes": minutes}, prints)
        if network == "pdau_net" and not result.crop:
            say("The labels are not one small object in a picture, so the crop and the polar form are left out.")
        scale = f"at a spacing of {times(result.spacing)}" if result.spacing else "of whole pictures"
        say(
            f"Planned a {dims}D {result.network.__name__} for {minutes:g} minutes on {chosen}: {len(facts['labels'])} "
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
    return {"labels": {value: dataset.label_names.get(value, f"label {value}") for value in prints.values}}


def _as_regions(facts: Settings) -> Settings:
    """For sigmoid outputs, labels that do not overlap are regions of one value each."""
    return {"regions": [[value] for value in facts["labels"]]} | facts


def _adapted(recipe: Settings, facts: Settings, prints: Fingerprint) -> Settings:
    """A paper's network, patch and training, with the labels of other data and, for volumes, their scale."""
    if prints.pictures != ("preprocessing#transforms#3#antialias" in recipe):
        kind = "pictures" if prints.pictures else "volumes"
        raise UserError(f"This recipe is not for {kind}. Choose another, or plan its network with `--network`.")
    description = f"The recipe of {recipe['about']['name']}, applied to other data."
    settings = recipe | {"dataset_source": "", "about": recipe["about"] | PLANNED | {"description": description}}
    if facts["labels"].items() >= recipe["labels"].items() and not prints.pictures:  # the recipe's own data set
        return settings | {"dataset_dir": facts["dataset_dir"]}
    if (
        len(recipe.get("regions", [])) > 1
        and not facts.get("regions")
        and facts["labels"].keys() == recipe["labels"].keys()
    ):
        facts = facts | {"labels": recipe["labels"], "regions": recipe["regions"]}  # masks coded like the recipe's
    if not prints.pictures:
        spacing = target_spacing(prints, 3, math.prod(recipe["patch_size"])).tolist()
        settings |= {
            "intensity": prints.intensity(),
            "spacing": [new if old else None for old, new in zip(recipe["spacing"], spacing, strict=True)],
            "network_def#in_channels": "$len(@intensity)",
            "preprocessing#transforms#0#as_background": [],
            "preprocessing#transforms#1#coarsest_first": prints.coarsest_first,
        }
    if recipe.get("regions"):
        return settings | _as_regions(facts) | _ratios(facts)
    return (combine(["regions"], {}, start=settings) if facts.get("regions") else settings) | facts


def _planned(plan: Plan, facts: Settings, prints: Fingerprint) -> Settings:
    dims, intensity, thorough = len(plan.patch), prints.intensity(), plan.size.thorough
    # Mirroring left and right would confuse paired organs. That is the last axis, or any in an oblique stack.
    mirror_axes = list(range(dims if len(prints.values) == 1 else 0 if prints.coarsest_first else dims - 1))
    parts = ["planned", *([] if thorough else ["short"])]
    settings = {
        "about": PLANNED | {"modality": "CT" if intensity[0]["scheme"] == "ct" else "n/a"},
        "intensity": intensity,
        "patch_size": plan.patch,
        "batch_size": plan.batch,
        "learning_rate": plan.size.rate,
        "pretrained": SWIN_TINY if plan.arguments.get("embed_dim") == SWIN_TINY_WIDTH else None,
        "network_def#_target_": f"phtrans_monai.{plan.network.__name__}",
        **{f"network_def#{name}": value for name, value in plan.arguments.items()},
    }
    if plan.network is PDAUNet:
        settings["loss#decay"] = 1  # its heads are all of full size
    if plan.spacing:
        settings["spacing"] = [None] * (3 - dims) + plan.spacing
    if prints.pictures:
        parts += ["pictures"] if plan.spacing else ["pictures", "resized"]
        settings |= {} if plan.crop else {"mirror_axes": mirror_axes}
    else:
        assert plan.spacing
        flat = dims == 2 or max(plan.patch) > ANISOTROPIC * plan.patch[0] or plan.spacing[0] > 2 * plan.spacing[1]
        settings |= {
            "mirror_axes": mirror_axes if thorough else [],
            "preprocessing#transforms#1#coarsest_first": prints.coarsest_first,
            "train#spatial#degrees": [30] if flat else [30 if thorough else 10] * 3,
            "train#spatial#turn_prob": 0.15 if prints.coarsest_first else 0,  # an oblique slice has no fixed up
        }
    if plan.crop:
        return combine(
            [*parts, "regions", "two_stage"], settings | _as_regions(facts) | _ratios(facts) | {"crop_size": plan.crop}
        )
    return combine([*parts, "regions"] if facts.get("regions") else parts, settings | facts)


def _ratios(facts: Settings) -> Settings:
    """Two-stage bundles write cup-to-disc ratios, which mean something only for those labels."""
    return {"cup_to_disc": is_fundus(facts["labels"])}
