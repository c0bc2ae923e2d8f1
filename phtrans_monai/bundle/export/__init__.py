"""The parts of an exported bundle: its configs, code, documents and network formats."""

from importlib import import_module
from typing import Any


def export(*arguments: Any, **options: Any) -> Any:
    return import_module("...jobs.export", __name__).export(*arguments, **options)
