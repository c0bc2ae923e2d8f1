"""A bundle's settings from an nnU-Net v2 model's plans.json and dataset.json, so that it prepares scans as they do."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..base.configs import class_name
from ..base.errors import UserError
from ..networks.nnunet import unet_arguments
from ..transforms.resample import ANISOTROPIC
from .recipes import Settings, combine
from .writer import read_template

Json = Mapping[str, Any]

PICTURE_READER = "NaturalImage2DIO"
READER_AXES = {  # Most readers keep the file's axes. The others turn it to RAS, and all list the last axis first.
    **dict.fromkeys(["SimpleITKIO", "NibabelIO", "Tiff3DIO", PICTURE_READER]),
    **dict.fromkeys(["SimpleITKIOWithReorient", "NibabelIOWithReorient"], "SAR"),
}
STOCK = {
    "preprocessor_name": "DefaultPreprocessor",
    "label_manager": "LabelManager",
    "resampling_fn_data": "resample_data_or_seg_to_shape",
    "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
    "resampling_fn_data_kwargs": {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None},
    "resampling_fn_probabilities_kwargs": {"is_seg": False, "order": 1, "order_z": 0, "force_separate_z": None},
}


def nnunet_settings(plans: Json, description: Json, name: str, mirror_axes: Sequence[int]) -> Settings:
    """Return the settings for `write_bundle`, or refuse what they cannot reproduce.

    Args:
        plans: The content of plans.json.
        description: The content of dataset.json.
        name: The configuration that was trained, such as "3d_fullres".
        mirror_axes: The axes that its trainer flipped.
    """
    configuration = _configuration(plans, name)
    _require_stock(plans, configuration)
    # Only numbers pass into the configs, since MONAI would evaluate text.
    patch, spacing = list(map(int, configuration["patch_size"])), list(map(float, configuration["spacing"]))
    labels, title = _labels(description), re.sub(r"[^\w ]", "_", f"{name} of {plans['dataset_name']}")
    intensity = [
        _intensity(plans, configuration, index) for index in range(len(configuration["normalization_schemes"]))
    ]
    channels = description.get("channel_names") or description.get("modality") or {}
    is_flat = len(patch) == 2 or max(patch) > ANISOTROPIC * patch[0]
    settings = {
        "about": {
            "description": f"nnU-Net's model {title}, with its own preprocessing.",
            "modality": "CT" if intensity[0]["scheme"] == "ct" else "n/a",
            "channels": [str(channels[key]) for key in sorted(channels, key=int)],
        },
        **labels,
        "intensity": intensity,
        "spacing": [None] * (3 - len(spacing)) + spacing,
        "patch_size": patch,
        "batch_size": int(configuration["batch_size"]),
        "mirror_axes": list(map(int, mirror_axes)),
        "train#spatial#degrees": [30] if is_flat else [30] * 3,
        **{f"network_def#{key}": value for key, value in unet_arguments(configuration).items()},
        "preprocessing#transforms": _normalising_first(read_template("model")["preprocessing"]["transforms"]),
        "preprocessing#transforms#Reorientd#axes": READER_AXES[plans["image_reader_writer"]],
        "preprocessing#transforms#Reorientd#transpose": list(map(int, plans["transpose_forward"])),
        "preprocessing#transforms#Resampled#like_nnunet": True,
    }
    return combine(["nnunet", "regions"] if "regions" in labels else ["nnunet"], settings)


def _configuration(plans: Json, name: str) -> dict[str, Any]:
    """Return a configuration with all that it inherits."""
    remaining, merged = dict(plans["configurations"]), dict[str, Any]()
    while name:
        own = remaining.pop(name)
        merged, name = own | merged, own.get("inherits_from")
    return merged


def _require_stock(plans: Json, configuration: Json) -> None:
    if previous := configuration.get("previous_stage"):
        raise UserError(f"It is a cascade, which needs the masks of {previous}. Import that, or 3d_fullres, instead.")
    if (reader := plans["image_reader_writer"]) not in READER_AXES:
        raise UserError(f"Its reader is {reader}, but only {', '.join(READER_AXES)} can be reproduced.")
    for key, stock in STOCK.items():
        if (value := configuration.get(key, plans.get(key, stock))) != stock:
            raise UserError(f"Its `{key}` is {value}, but only nnU-Net's default, {stock}, can be reproduced.")


def _normalising_first(steps: Sequence[Json]) -> list[Json]:
    """nnU-Net normalises a scan before it resamples it."""
    [resample] = [step for step in steps if class_name(step) == "Resampled"]
    return [*(step for step in steps if step is not resample), resample]


def _intensity(plans: Json, configuration: Json, channel: int) -> dict[str, Any]:
    found = plans["foreground_intensity_properties_per_channel"].get(str(channel), {})
    # Pictures of 16 bits are read here as 0 to 255, and by nnU-Net as stored.
    unit = 255 / 65535 if plans["image_reader_writer"] == PICTURE_READER and found.get("max", 0) > 255 else 1
    match configuration["normalization_schemes"][channel]:
        case "ZScoreNormalization":
            return {"scheme": "masked_zscore" if configuration["use_mask_for_norm"][channel] else "zscore"}
        case "CTNormalization":
            keys = ("percentile_00_5", "percentile_99_5", "mean", "std", "min")
            low, high, mean, std, lowest = (unit * float(found[key]) for key in keys)
            return {"scheme": "ct", "clip": [low, high], "mean": mean, "std": std, "lowest": lowest}
        case "RescaleTo01Normalization":
            return {"scheme": "minmax"}
        case "RGBTo01Normalization":
            return {"scheme": "fixed", "mean": 0, "std": 255}
        case "NoNormalization":
            return {"scheme": "fixed", "mean": 0, "std": unit}
        case other:
            raise UserError(f"Its channel {channel} is normalised by {other}, which is none of nnU-Net's own schemes.")


def _labels(description: Json) -> Settings:
    """Return `labels` in the order of the network's outputs, and any `regions` and `ignore_label`."""
    given = dict(description["labels"])
    ignore = {"ignore_label": int(given.pop("ignore"))} if "ignore" in given else {}
    covered = {name: list(map(int, value if isinstance(value, list) else [value])) for name, value in given.items()}
    covered = {name: values for name, values in covered.items() if any(values)}
    if all(len(values) == 1 for values in covered.values()):
        return {"labels": dict(sorted((value, name) for name, [value] in covered.items())), **ignore}
    order = list(map(int, description["regions_class_order"]))
    if len(set(order) - {0}) < len(covered):
        raise UserError(f"Its `regions_class_order` is {order}, but each region needs a value of its own above 0.")
    return {"labels": dict(zip(order, covered, strict=True)), "regions": list(covered.values()), **ignore}
