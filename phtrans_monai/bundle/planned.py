"""A bundle's settings for one data set, from a plan or from a paper's recipe.

`facts` are the settings that the data decide either way: their folder, labels, regions and split.
"""

import math
from dataclasses import dataclass, replace

import torch

from ..base.errors import UserError
from ..images.geometry import format_shape
from ..inference.ratios import is_fundus
from ..networks import SWIN_TINY, PDAUNet
from ..planning.architectures import SWIN_TINY_WIDTH, find_architecture
from ..planning.fingerprint import Fingerprint
from ..planning.grids import target_spacing
from ..planning.planner import Plan, make_plan
from ..planning.scale import Trust
from ..transforms.resample import ANISOTROPIC
from .movements import describe_movements, restrict_movements
from .recipes import Settings, combine, read_recipe
from .writer import read_template

PLANNED = {"name": "Planned segmentation model", "notes": ""}
CPU_MINUTES, GPU_MINUTES = 30, 240
DEFAULT_NETWORK = "phtrans"
COARSEST_FIRST = "preprocessing#transforms#Reorientd#coarsest_first"
CROP_MARGIN = "preprocessing#transforms#CropToStaged#margin"
CROPPED_ORGANS = "preprocessing#transforms#CropToStaged#organs"
PRESENT_ONLY = {"loss#loss#present_only": True}
WIDE = {  # A wide patch shrinks the scan a good deal, and holds background enough wherever it lies.
    "preprocessing#transforms#Resampled#antialias": True,
    "train#dataloader#foreground": 0.7,
}
DEFORMED = {
    "train#spatial#rotate_prob": 0.9,
    "train#spatial#scale": [0.75, 1.25],
    "train#spatial#scale_prob": 0.9,
    "train#spatial#stretch": 0.15,
    "train#spatial#elastic": 0.08,
    "optimizer#weight_decay": 0.15,
}


@dataclass(frozen=True, kw_only=True)
class PlanRequest:
    """What the user asks of a plan. Making one raises a UserError for whatever is wrong regardless of the data.

    Args:
        device: The device that the model will train on.
        network: A network's name, or module.Class. The default is PHTrans.
        dims: 2 or 3. The default is 3, where the network and the data have them.
        minutes: The time that training may take. The default depends on the device.
        recipe: The name of a shipped bundle, whose network, patch and training are taken instead of planned.
        pretrained: Whether a network that has ImageNet weights starts from them.
    """

    device: torch.device
    network: str | None = None
    dims: int | None = None
    minutes: float | None = None
    recipe: str | None = None
    pretrained: bool = True

    def __post_init__(self) -> None:
        if self.recipe:
            read_recipe(self.recipe)
        if self.recipe and (self.network or self.dims):
            raise UserError(
                f"The recipe {self.recipe} fixes the network. Leave out `network` and `dims`, or the recipe."
            )
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise UserError(f"`minutes` is {self.minutes}, but must be a number above 0.")
        architecture = find_architecture(self.network or DEFAULT_NETWORK)
        if self.dims is not None:
            architecture.sizes_in(self.dims)


def planned_settings(request: PlanRequest, fingerprint: Fingerprint, facts: Settings) -> tuple[Settings, list[str]]:
    """Decide everything about a new bundle.

    Args:
        request: What the user has asked for.
        fingerprint: The measures of the training and validation cases.
        facts: The data's folder, labels, regions and split, under their config ids.

    Returns:
        The settings for `write_bundle`, and the lines that tell the user what was decided.
    """
    if request.recipe:
        settings = recipe_settings(read_recipe(request.recipe), facts, fingerprint)
        settings |= {"minutes": request.minutes, "epochs": None} if request.minutes else {}
        lines = [f"Applied the recipe {request.recipe} to {len(facts['labels'])} label(s)."]
    else:
        network = request.network or DEFAULT_NETWORK
        minutes = request.minutes or (CPU_MINUTES if request.device.type == "cpu" else GPU_MINUTES)
        plan = make_plan(fingerprint, network, _dims(request.dims, network, fingerprint), minutes, request.device)
        settings = plan_settings(plan, facts | {"minutes": minutes}, fingerprint)
        lines = _describe(plan, settings, request.device)
    settings["about"] = settings["about"] | {"channels": list(fingerprint.modalities)}
    if fingerprint.mixes_units:
        lines.append("The data set mixes CT with other scans, so each scan is standardised by itself.")
    lines.append(describe_movements(settings, fingerprint))
    if not request.pretrained:
        settings["pretrained"] = None
    elif settings.get("pretrained"):
        lines.append(
            f"Training will download {SWIN_TINY} from Hugging Face. `--no-pretrained` starts from scratch instead."
        )
    return settings, lines


def plan_settings(plan: Plan, facts: Settings, fingerprint: Fingerprint) -> Settings:
    """Turn a plan into values for config ids."""
    parts = ["planned"] if plan.regularised else ["planned", "short"]
    settings = _model_settings(plan, fingerprint)
    if not fingerprint.pictures:
        settings |= _volume_settings(plan, fingerprint)
    else:
        parts += ["pictures"] if plan.spacing else ["pictures", "resized"]
    if plan.pyramid.block and not facts.get("regions"):
        settings |= PRESENT_ONLY
    if plan.crop:
        parts += ["regions", "two_stage"]
        facts = _as_regions(facts) | _ratios(facts) | {"crop_size": plan.crop}
    elif facts.get("regions"):
        parts += ["regions"]
    elif plan.coarse:
        parts += ["coarse_to_fine"]
        coarse, trust = plan.coarse
        settings |= _coarse_settings(replace(coarse, deformed=plan.deformed), trust, facts, fingerprint)
    return restrict_movements(combine(parts, settings | facts), fingerprint)


def recipe_settings(recipe: Settings, facts: Settings, fingerprint: Fingerprint) -> Settings:
    """Take a paper's network, patch and training, with the labels of other data and, for volumes, their scale."""
    if fingerprint.pictures != ("preprocessing#transforms#Resampled#antialias" in recipe):
        kind = "pictures" if fingerprint.pictures else "volumes"
        raise UserError(f"This recipe is not for {kind}. Choose another, or plan its network with `--network`.")
    description = f"The recipe of {recipe['about']['name']}, applied to other data."
    settings = recipe | {"dataset_source": "", "about": recipe["about"] | PLANNED | {"description": description}}
    if facts["labels"].items() >= recipe["labels"].items() and not fingerprint.pictures:  # the recipe's own data set
        return settings | {"dataset_dir": facts["dataset_dir"]}
    settings = restrict_movements(settings, fingerprint)
    coded_alike = facts["labels"].keys() == recipe["labels"].keys() and not facts.get("regions")
    if coded_alike and len(recipe.get("regions", [])) > 1:
        facts = facts | {"labels": recipe["labels"], "regions": recipe["regions"]}
    if not fingerprint.pictures:
        settings |= _rescaled(recipe, fingerprint)
    if recipe.get("regions"):
        return settings | _as_regions(facts) | _ratios(facts)
    return (combine(["regions"], {}, start=settings) if facts.get("regions") else settings) | facts


def _dims(asked: int | None, network: str, fingerprint: Fingerprint) -> int:
    if fingerprint.pictures and asked == 3:
        raise UserError("The data set holds pictures, so `dims` must be 2.")
    flat = all(case.shape[0] == 1 for case in fingerprint.cases)
    return asked or (2 if flat else max(find_architecture(network).sizes))


def _model_settings(plan: Plan, fingerprint: Fingerprint) -> Settings:
    from_data = plan.architecture.data_arguments(read_template("model")["network_def"])
    settings = {
        "about": PLANNED | {"modality": _modality(fingerprint), "references": plan.architecture.references},
        "intensity": fingerprint.intensity(),
        "patch_size": plan.patch,
        "batch_size": plan.batch,
        "learning_rate": plan.size.rate,
        "pretrained": SWIN_TINY if plan.arguments.get("embed_dim") == SWIN_TINY_WIDTH else None,
        "network_def": {"_target_": plan.architecture.target, **from_data, **plan.arguments},
    }
    if not plan.architecture.is_foreign:  # AdamW may have to train much more of a foreign network.
        settings["optimizer#adamw_factor"] = plan.size.adamw
    if plan.network is PDAUNet:
        settings["loss#decay"] = 1  # its heads are all of full size
    if plan.spacing:
        settings["spacing"] = [None] * (3 - len(plan.patch)) + plan.spacing
    return settings


def _modality(fingerprint: Fingerprint) -> str:
    """Name the first channel's modality. A data set may also call a channel by its sequence, or by anything else."""
    stated = fingerprint.modalities[0].upper() if fingerprint.modalities else ""
    return "CT" if fingerprint.is_ct[0] else stated if stated in ("MR", "MRI", "PET", "US") else "n/a"


def _volume_settings(plan: Plan, fingerprint: Fingerprint) -> Settings:
    assert plan.spacing
    dims = len(plan.patch)
    flat = dims == 2 or max(plan.patch) > ANISOTROPIC * plan.patch[0] or plan.spacing[0] > 2 * plan.spacing[1]
    is_wide = bool(plan.pyramid.block)
    any_way_up = is_wide and fingerprint.only_lesions  # Unlike an organ, a lesion has no usual pose.
    tilt = 30 if plan.regularised else 15 if plan.deformed else 10
    degrees = [180 if any_way_up else 30 if flat else tilt]
    if not flat and (plan.deformed or not is_wide):  # Tilting a wide patch takes time that a brief run lacks.
        degrees += [tilt, tilt]
    settings = {
        "mirror_axes": list(range(dims)) if plan.mirrored or any_way_up else [],
        COARSEST_FIRST: fingerprint.coarsest_first,
        "train#spatial#degrees": degrees,
        "train#spatial#turn_prob": 0.15 if fingerprint.oblique else 0,
    }
    return settings | (WIDE if is_wide else {}) | (DEFORMED if plan.deformed else {})


def _coarse_settings(coarse: Plan, trust: Trust, facts: Settings, fingerprint: Fingerprint) -> Settings:
    """Return the bundle of the coarse stage, and the steps by which the fine one uses it."""
    about = {"name": "Coarse stage", "description": "It finds the organs for the bundle around it."}
    stage: Settings = _model_settings(coarse, fingerprint) | _volume_settings(coarse, fingerprint) | PRESENT_ONLY
    stage |= {"about": stage["about"] | about, "minutes": facts["minutes"], "skip_air": False}
    outputs = [0, *facts["labels"]]
    organs, unbroken = ([outputs.index(value) for value in values] for values in (trust.organs, trust.unbroken))
    guide = {"_target_": "phtrans_monai.GuideByStaged", "stage": "@coarse", "organs": organs, "unbroken": unbroken}
    return {
        "stages": {"coarse": {"parts": ["planned", "short"], **stage}},
        CROP_MARGIN: trust.margin,
        CROPPED_ORGANS: organs,
        "postprocessing#transforms": [guide, *read_template("inference")["postprocessing"]["transforms"]],
    }


def _rescaled(recipe: Settings, fingerprint: Fingerprint) -> Settings:
    """Return the intensities, spacing and axes of other volumes than the recipe's own."""
    spacing = target_spacing(fingerprint, 3, math.prod(recipe["patch_size"])).tolist()
    return {
        "intensity": fingerprint.intensity(),
        "spacing": [new if old else None for old, new in zip(recipe["spacing"], spacing, strict=True)],
        "network_def#in_channels": "$len(@intensity)",
        "preprocessing#transforms#LoadImaged#as_background": [],
        COARSEST_FIRST: fingerprint.coarsest_first,
    }


def _describe(plan: Plan, settings: Settings, device: torch.device) -> list[str]:
    scale = f"at a spacing of {format_shape(plan.spacing)}" if plan.spacing else "of whole pictures"
    lines = [
        f"Planned a {len(plan.patch)}D {plan.network.__name__} for {settings['minutes']:g} min on {device}: "
        f"{len(settings['labels'])} label(s), batches of {plan.batch}, patches of {format_shape(plan.patch)} "
        f"{f'from crops of {plan.crop} pixels' if plan.crop else scale}."
    ]
    if coarse := settings.get("stages", {}).get("coarse"):
        lines.append(
            f"The labels outgrow that patch, so a coarse stage at {format_shape(coarse['spacing'])} finds them "
            f"first. The fine stage works within {format_shape(settings[CROP_MARGIN])} mm of what that finds."
        )
    if plan.network is PDAUNet and not plan.crop:
        lines.append("The labels are not one small object in a picture, so the crop and the polar form are left out.")
    return lines


def _as_regions(facts: Settings) -> Settings:
    """For sigmoid outputs, labels that do not overlap are regions of one value each."""
    return {"regions": [[value] for value in facts["labels"]]} | facts


def _ratios(facts: Settings) -> Settings:
    """Two-stage bundles write cup-to-disc ratios, which mean something only for those labels."""
    return {"cup_to_disc": is_fundus(facts["labels"])}
