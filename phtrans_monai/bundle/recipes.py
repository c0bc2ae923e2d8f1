"""Recipes: what a paper fixes, as values for the config ids of the templates."""

from pathlib import Path
from typing import Any

import yaml

from ..base.errors import UserError, suggest
from ..datasets.published import ACDC_LABELS, BCV_LABELS, BCV_SCORED, FUNDUS_LABELS

Settings = dict[str, Any]

FOLDER = Path(__file__).with_name("recipes")
LABELS = {
    "BCV": BCV_LABELS,
    "BCV scored": {value: BCV_LABELS[value] for value in BCV_SCORED},
    "ACDC": ACDC_LABELS,
    "fundus": FUNDUS_LABELS,
}


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def read_recipe(name: str) -> Settings:
    """The recipe's `parts` in order, then its own settings."""
    if name not in recipe_names():
        raise UserError(f"There is no recipe called '{name}'. {suggest(name, recipe_names())}")
    own = yaml.safe_load((FOLDER / f"{name}.yaml").read_bytes())
    settings = combine(own.pop("parts"), own)
    return settings | {"labels": LABELS[settings["labels"]]} if isinstance(settings["labels"], str) else settings


def combine(parts: list[str], own: Settings, start: Settings | None = None) -> Settings:
    """Later values replace earlier ones. `about` is merged, and its references add up."""
    settings: Settings = {}
    about: Settings = {"references": []}
    for layer in [
        start or {},
        *(yaml.safe_load((FOLDER / "parts" / f"{part}.yaml").read_bytes()) for part in parts),
        own,
    ]:
        more = layer.get("about", {})
        about |= more | {"references": about["references"] + more.get("references", [])}
        settings = {key: value for key, value in settings.items() if key not in layer} | layer  # order matters
    return settings | {"about": about}
