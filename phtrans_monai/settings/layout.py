"""A bundle's `layout`, with what a command's flags say in its place."""

from pathlib import Path
from typing import Any

from ..base.configs import Config, as_text, from_text, with_texts
from ..datasets.layout import given_layout
from .request import read_config


def layout_of(bundle: str | Path, **flags: Any) -> dict[str, Any] | None:
    """Return the layout by which a bundle reads its data. `flags` are those of `given_layout`."""
    return given_layout(**flags, base=with_texts(read_config(bundle, "inference").get("layout"), from_text))


def layout_override(bundle: str | Path, **flags: Any) -> Config:
    """Return the same as an override of the config id, or no override if no flag was given."""
    return {"layout": with_texts(layout_of(bundle, **flags), as_text)} if any(flags.values()) else {}
