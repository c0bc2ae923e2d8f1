"""The packages that an exported bundle needs."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions, requires, version

from ..metadata import DISTRIBUTION
from .code import PACKAGE, Code, imports_of

_providers = cache(packages_distributions)  # It reads the file list of every installed package.


def find_requirements(code: Code) -> dict[str, str]:
    """Return the name of each package that `code` needs, with its line for `requirements.txt`.

    One of our own requirements is left out if only modules that stay behind import it. Those that no module imports,
    such as `fire`, are what MONAI and the file readers need. The lines give ranges, so that they suit a host's own.
    """
    declared = {_name(line): line for line in requires(DISTRIBUTION) or [] if "extra ==" not in line}
    ours = {name.partition(".")[0] for path in PACKAGE.rglob("*.py") for name in imports_of(path, PACKAGE.parent)}
    needed = _distributions(code.libraries) | declared.keys() - _distributions(ours)
    return {name: declared.get(name) or f"{name}>={installed_version(name)}" for name in sorted(needed)}


def installed_version(name: str) -> str:
    """Return the version of an installed package, without a build's suffix such as +cpu."""
    return version(name).partition("+")[0]


def _distributions(modules: Iterable[str]) -> set[str]:
    return {_name(provider) for module in modules for provider in _providers().get(module, ())}


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")
