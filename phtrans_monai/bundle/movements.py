"""Keeping the flips and turns of augmentation to those that leave the labels true, and telling the user."""

from ..base.progress import listing
from ..planning.fingerprint import Fingerprint
from .recipes import Settings, combine
from .writer import read_template

DEGREES, TURNS = "train#spatial#degrees", "train#spatial#turn_prob"
NARROW = 30  # degrees of rotation, which leave each side where it is


def restrict_movements(settings: Settings, fingerprint: Fingerprint) -> Settings:
    """Take the flips, quarter-turns and wide rotations that the labels forbid out of a bundle's settings."""
    restricted = settings | _allowed(settings, fingerprint)
    if stages := settings.get("stages"):
        restricted["stages"] = {
            name: stage | _allowed(combine(stage["parts"], stage), fingerprint) for name, stage in stages.items()
        }
    return restricted


def describe_movements(settings: Settings, fingerprint: Fingerprint) -> str:
    """Say where the labels lie, and how training will mirror and turn its patches."""
    symmetry, dims = fingerprint.symmetry, len(settings["patch_size"])
    axes, one_sided = _axis_names(fingerprint)[-dims:], symmetry.one_sided[-dims:]
    if sided_axes := [name for name, values in zip(axes, one_sided, strict=True) if values]:
        names = _label_names(settings, sorted({value for values in one_sided for value in values}))
        finding = f"Labels that keep to one side {' or '.join(sided_axes)}: {names}."
    elif symmetry.aligned:
        finding = f"Labels that keep to the middle row or column: {_label_names(settings, symmetry.aligned)}."
    else:
        finding = "No label keeps to one side."
    mirrored = " and ".join(axes[axis] for axis in settings.get("mirror_axes", []))
    mirroring = f"mirrors {mirrored}" if mirrored else "does not mirror"
    turning = "makes quarter-turns" if settings.get(TURNS) else "makes no quarter-turns"
    return f"{finding} Training {mirroring}, rotates by up to {max(_degrees(settings)):g}°, and {turning}."


def _allowed(settings: Settings, fingerprint: Fingerprint) -> Settings:
    symmetry, dims = fingerprint.symmetry, len(settings["patch_size"])
    flips = {"mirror_axes": [axis for axis in settings.get("mirror_axes", []) if symmetry.may_mirror(axis - dims)]}
    if symmetry.may_turn:
        return flips
    return flips | {DEGREES: [min(angle, NARROW) for angle in _degrees(settings)], TURNS: 0}


def _degrees(settings: Settings) -> list[float]:
    return settings.get(DEGREES) or read_template("train")["train"]["spatial"]["degrees"]


def _axis_names(fingerprint: Fingerprint) -> list[str]:
    if fingerprint.pictures:
        return ["", "from top to bottom", "from left to right"]
    if fingerprint.coarsest_first or all(case.shape[0] == 1 for case in fingerprint.cases):
        return ["across the slices", "across the rows", "across the columns"]
    return ["from head to foot", "from front to back", "from left to right"]


def _label_names(settings: Settings, values: list[int]) -> str:
    return listing([settings["labels"].get(value, f"label {value}") for value in values])
