"""MONAI configs as plain data: addressing their parts, following their references, and comparing them."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .errors import UserError

Config = dict[str, Any]


def split_id(config_id: str) -> list[str]:
    """Split an id such as `train#trainer#seed` into its parts. MONAI also writes the separator as `::`."""
    return re.split("#|::", config_id)


def root_id(config_id: str) -> str:
    return split_id(config_id)[0]


def class_name(component: Any) -> str:
    """Return the last part of a component's `_target_`, or nothing for a value that is no component."""
    return str(component.get("_target_", "")).rpartition(".")[2] if isinstance(component, dict) else ""


def look_up(config: Any, config_id: str) -> Any:
    """Return the value at an id, or raise a KeyError. An entry of a list goes by its index or its class's name."""
    for part in split_id(config_id):
        config = config[_key(config, part)]
    return config


def has_id(config: Config, config_id: str) -> bool:
    try:
        look_up(config, config_id)
    except LookupError:
        return False
    return True


def updated(config: Config, values: Config) -> Config:
    """Return a copy of `config` with each of `values` at its id."""
    config = copied(config)
    for config_id, value in values.items():
        *path, last = split_id(config_id)
        parent = look_up(config, "#".join(path)) if path else config
        parent[_key(parent, last)] = copied(value)
    return config


def copied(config: Any, change: Callable[[Any], Any] = lambda value: value) -> Any:
    """Copy the dictionaries and lists of a config, and pass everything else in them through `change`."""
    if isinstance(config, dict):
        return {key: copied(value, change) for key, value in config.items()}
    return [copied(value, change) for value in config] if isinstance(config, list) else change(config)


def components(config: Any) -> Iterator[Config]:
    """Yield every dictionary with a `_target_`, at any depth."""
    if class_name(config):
        yield config
    for child in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from components(child)


def references(value: Any) -> set[str]:
    """Return the top-level ids that a part of a config refers to."""
    if isinstance(value, dict | list):
        return set().union(*map(references, value.values() if isinstance(value, dict) else value))
    return set(re.findall(r"@(\w+)", value)) if isinstance(value, str) else set()


def with_references(config: Config, ids: Iterable[str], follow: Callable[[str], bool]) -> list[str]:
    """List those of `ids` that the config has, and all that they lead to through the ids that `follow` accepts."""
    found = [key for key in ids if key in config]
    for key in found:  # The list grows on the way.
        found += sorted(filter(follow, references(config[key]) & config.keys() - set(found)))
    return found


def differences(new: Any, old: Any, config_id: str = "") -> Config:
    """Return the fewest values, by id, that turn `old` into `new`. Top-level ids that `new` lacks are passed over."""
    if isinstance(new, dict) and isinstance(old, dict) and (not config_id or _is_extended(new, old)):
        parts = {str(key): (value, old.get(key, ...)) for key, value in new.items()}
    elif isinstance(new, list) and isinstance(old, list) and len(new) == len(old) and any(map(class_name, old)):
        parts = {str(index): pair for index, pair in enumerate(zip(new, old, strict=True))}
    else:
        return {} if same(new, old) else {config_id: new}
    prefix = f"{config_id}#" if config_id else ""
    return {key: value for name, pair in parts.items() for key, value in differences(*pair, prefix + name).items()}


def same(first: Any, second: Any) -> bool:
    """Tell whether two values mean the same to MONAI, which takes tuples for lists and `#` for `::`."""
    return first is second or _comparable(first) == _comparable(second)


def as_text(text: str) -> str:
    """Return a config value that comes out as `text`. MONAI would act on a leading $, @ or %, and rewrite any #."""
    if text.startswith(("$", "@", "%")) or "#" in text:
        return "$" + repr(text).replace("@", r"\x40").replace("#", r"\x23")
    return text


def from_text(value: str) -> str:
    """Undo `as_text`."""
    try:
        return ast.literal_eval(value[1:]) if value.startswith("$") else value
    except (SyntaxError, ValueError) as error:
        raise UserError(f"The bundle's {value} is an expression. Write it as plain text in the config.") from error


def _key(parent: Any, part: str) -> str | int:
    if isinstance(parent, dict):
        return part
    names = list(map(class_name, parent)) if isinstance(parent, list) else []
    if part in names:
        return names.index(part)
    if part.isdecimal() and int(part) < len(names):
        return int(part)
    raise KeyError(part)


def _is_extended(new: Config, old: Config) -> bool:
    """Tell whether `new` has the target of `old`, and starts with the same keys."""
    return new.get("_target_") == old.get("_target_") and list(new)[: len(old)] == list(old)


def _comparable(value: Any) -> Any:
    return json.loads(json.dumps(value, default=id).replace("#", "::"))


def with_texts(config: Any, change: Callable[[str], str]) -> Any:
    """Copy a config with each of its strings changed."""
    return copied(config, lambda value: change(value) if isinstance(value, str) else value)
