"""A bundle's settings for one data set, from a plan or from a paper's recipe.

`facts` are the settings that the data decide either way: their folder, labels, regions and split.
"""

import math

from ..base.errors import UserError
from ..inference.ratios import is_fundus
from ..networks import SWIN_TINY, PDAUNet
from ..planning.architectures import SWIN_TINY_WIDTH
from ..planning.fingerprint import Fingerprint
from ..planning.grids import target_spacing
from ..planning.planner import Plan
from ..transforms.resample import ANISOTROPIC
from .recipes import Settings, combine

PLANNED = {"name": "Planned segmentation model", "notes": ""}


def plan_settings(plan: Plan, facts: Settings, prints: Fingerprint) -> Settings:
    dims, intensity, thorough = len(plan.patch), prints.intensity(), plan.size.thorough
    # Mirroring left and right would confuse paired organs. That is the last axis, or any where slices turn.
    turning = prints.coarsest_first or prints.pictures
    mirror_axes = list(range(dims if len(prints.values) == 1 else 0 if turning else dims - 1))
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
            "preprocessing#transforms#Reorientd#coarsest_first": prints.coarsest_first,
            "train#spatial#degrees": [30] if flat else [30 if thorough else 10] * 3,
            "train#spatial#turn_prob": 0.15 if prints.coarsest_first else 0,  # an oblique slice has no fixed up
        }
    if plan.crop:
        return combine(
            [*parts, "regions", "two_stage"], settings | _as_regions(facts) | _ratios(facts) | {"crop_size": plan.crop}
        )
    return combine([*parts, "regions"] if facts.get("regions") else parts, settings | facts)


def recipe_settings(recipe: Settings, facts: Settings, prints: Fingerprint) -> Settings:
    """A paper's network, patch and training, with the labels of other data and, for volumes, their scale."""
    if prints.pictures != ("preprocessing#transforms#Resampled#antialias" in recipe):
        kind = "pictures" if prints.pictures else "volumes"
        raise UserError(f"This recipe is not for {kind}. Choose another, or plan its network with `--network`.")
    description = f"The recipe of {recipe['about']['name']}, applied to other data."
    settings = recipe | {"dataset_source": "", "about": recipe["about"] | PLANNED | {"description": description}}
    if facts["labels"].items() >= recipe["labels"].items() and not prints.pictures:  # the recipe's own data set
        return settings | {"dataset_dir": facts["dataset_dir"]}
    coded_alike = facts["labels"].keys() == recipe["labels"].keys() and not facts.get("regions")
    if coded_alike and len(recipe.get("regions", [])) > 1:
        facts = facts | {"labels": recipe["labels"], "regions": recipe["regions"]}
    if not prints.pictures:
        spacing = target_spacing(prints, 3, math.prod(recipe["patch_size"])).tolist()
        settings |= {
            "intensity": prints.intensity(),
            "spacing": [new if old else None for old, new in zip(recipe["spacing"], spacing, strict=True)],
            "network_def#in_channels": "$len(@intensity)",
            "preprocessing#transforms#LoadImaged#as_background": [],
            "preprocessing#transforms#Reorientd#coarsest_first": prints.coarsest_first,
        }
    if recipe.get("regions"):
        return settings | _as_regions(facts) | _ratios(facts)
    return (combine(["regions"], {}, start=settings) if facts.get("regions") else settings) | facts


def _as_regions(facts: Settings) -> Settings:
    """For sigmoid outputs, labels that do not overlap are regions of one value each."""
    return {"regions": [[value] for value in facts["labels"]]} | facts


def _ratios(facts: Settings) -> Settings:
    """Two-stage bundles write cup-to-disc ratios, which mean something only for those labels."""
    return {"cup_to_disc": is_fundus(facts["labels"])}
