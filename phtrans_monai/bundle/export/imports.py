"""What a Python file or a config imports, read from its text without running it."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from typing import Any

OWN_NAME = re.compile(r"\b(?:phtrans_monai|scripts)(?:\.\w+)+")


@cache
def imported_names(source: bytes | str, package: str) -> frozenset[str]:
    """Return the absolute dotted name of all that a module of `package` imports, inside its functions too."""
    return frozenset(_imports_under(ast.parse(source), package))


def names_in_config(config: Any) -> Iterator[str]:
    """Yield the dotted names that a config builds, imports or calls."""
    if isinstance(config, dict | list):
        if isinstance(config, dict) and re.fullmatch(r"\w+(\.\w+)+", str(config.get("_target_"))):
            yield config["_target_"]
        for child in config.values() if isinstance(config, dict) else config:
            yield from names_in_config(child)
    elif isinstance(config, str) and config.startswith(("$import ", "$from ")):
        yield from imported_names(config[1:], "")
    elif isinstance(config, str) and config.startswith("$"):
        yield from OWN_NAME.findall(config)


def _imports_under(node: ast.AST, package: str) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            parent = resolve_name("." * level + (module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in names)
        case ast.Constant(value=str(text)) if OWN_NAME.fullmatch(text):  # The code puts this target into a config.
            yield text
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=children):
            yield from (name for child in children for name in _imports_under(child, package))
        case _:
            yield from (name for child in ast.iter_child_nodes(node) for name in _imports_under(child, package))
