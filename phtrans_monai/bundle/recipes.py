"""Recipes: what a paper fixes, as values for the config ids of the templates."""

from pathlib import Path
from typing import Any

import yaml

from ..datasets.published import ACDC_LABELS, BCV_LABELS, BCV_SCORED

Settings = dict[str, Any]

FOLDER = Path(__file__).with_name("recipes")
LABELS = {"BCV": BCV_LABELS, "BCV scored": {value: BCV_LABELS[value] for value in BCV_SCORED}, "ACDC": ACDC_LABELS}


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read_recipe(name: str) -> Settings:
    """The recipe's `parts` in order, then its own settings."""
    own = yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes())
    settings = combine(own.pop("parts"), own)
    return settings | {"labels": LABELS[settings["labels"]]}


def combine(parts: list[str], own: Settings) -> Settings:
    """Later values replace earlier ones. `about` is merged, and its references add up."""
    settings: Settings = {}
    about: Settings = {"references": []}
    for layer in [*(yaml.safe_load((FOLDER / "parts" / f"{part}.yaml").read_bytes()) for part in parts), own]:
        more = layer.get("about", {})
        about |= more | {"references": about["references"] + more.get("references", [])}
        settings |= layer
    return settings | {"about": about}
