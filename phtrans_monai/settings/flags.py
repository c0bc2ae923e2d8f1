"""Checking the values in a config. MONAI accepts any flag, and takes `false` for a string; this does neither."""

import inspect
import re
from collections.abc import Collection
from pathlib import Path
from pydoc import locate
from typing import Any

from ..base.configs import Config, as_text, components, copied, references
from ..base.errors import UserError, suggest
from .table import PATH, SETTINGS, has_trait

WORDS = {"true": True, "false": False, "null": None, "none": None}
SECTIONS = {"train", "validate"}


def checked(config: Config, known: Config, also_used: Collection[str] = ()) -> Config:
    """Return `config` with its words and paths tidied, once every id and value is known to mean something.

    Args:
        config: The running config.
        known: The bundle's config files, merged.
        also_used: Ids that MONAI reads itself, such as the one that it runs.
    """
    _refuse_unused_ids(config, known, also_used)
    config = {key: _checked_value(key, value) for key, value in copied(config).items()}
    for component in components(config):
        _check_arguments(component)
    _check_axes(config["mirror_axes"], config["patch_size"])
    return config


def help_text(config: Config) -> str:
    lines = [f"  --{key:<20}{setting.help}" for key, setting in SETTINGS.items() if key in config]
    return "\n".join(["Flags:", *lines, "Any other config id is a flag too, such as --loss#loss#batch."])


def path_text(value: str | Path) -> str:
    """Return a config value that comes out as this path. MONAI has turned any # in a typed one into `::`."""
    return as_text(str(Path(str(value).replace("::", "#")).expanduser()))


def _refuse_unused_ids(config: Config, known: Config, also_used: Collection[str]) -> None:
    for key in config.keys() - {*known, *references(config), *also_used}:
        raise UserError(f"This bundle has no setting '{key}'. {suggest(key, known)}")
    for section in config.keys() & known.keys() & SECTIONS:
        for key in config[section].keys() - known[section].keys():
            if not re.search(rf"@{section}(#|::){re.escape(key)}\b", repr(config)):
                raise UserError(f"This bundle has no setting '{section}#{key}'. {suggest(key, known[section])}")


def _checked_value(key: str, value: Any) -> Any:
    if isinstance(value, str):
        if value.startswith(("$", "@")):
            return value
        value = WORDS.get(value.lower(), value)
    if has_trait(key, PATH):
        if isinstance(value, list | tuple):
            return [_checked_value(key, path) for path in value]
        return path_text(value) if isinstance(value, Path) or type(value) in (str, int, float) else value
    if key in SETTINGS and not SETTINGS[key].rule.accepts(value):
        raise UserError(f"`{key}` is {value!r}, but must be {SETTINGS[key].rule.description}.")
    return value


def _check_axes(axes: list[int] | str, patch: list[int] | str) -> None:
    is_literal = not isinstance(axes, str) and not isinstance(patch, str)
    if is_literal and len(set(axes) & set(range(len(patch)))) < len(axes):
        raise UserError(f"`mirror_axes` is {axes}, but must list axes of the patch, 0 to {len(patch) - 1}, once each.")


def _check_arguments(component: Config) -> None:
    """Refuse an argument that the target does not take, and turn `true` and `false` into booleans in place."""
    target = locate(str(component["_target_"]))
    if not callable(target):  # It is one of MONAI's short names.
        return
    parameters = inspect.signature(target).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key, value in component.items():
        if key not in parameters and not key.startswith("_"):
            raise UserError(f"{component['_target_']} has no argument '{key}'. {suggest(key, parameters)}")
        if isinstance(value, str) and value in ("true", "false"):
            component[key] = WORDS[value]
