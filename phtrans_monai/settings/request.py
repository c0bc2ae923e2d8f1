"""What a user asks of a bundle, as a frozen value that resolving works on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..base.configs import Config, differences, root_id, updated
from ..base.errors import UserError
from ..base.files import read_json
from ..models.migrations import migrate_config


@dataclass(frozen=True)
class Request:
    """A bundle's config, with the knowledge of which values the user gave.

    Args:
        files: The config as it stands on disk.
        given: The values that the user gave, by id. A value counts even if it equals the file's.
        config: The config to run: `files` with `given`, and with whatever resolving has changed since.
        notes: A sentence for the user on each of those changes.
    """

    files: Config
    given: Mapping[str, Any]
    config: Config
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, files: Config, given: Config) -> Self:
        return cls(files, given, updated(files, given))

    def __getitem__(self, key: str) -> Any:
        return self.config[key]

    def given_in(self, key: str) -> Config:
        """Return the given values of the top-level id `key` and of the ids inside it."""
        return {name: value for name, value in self.given.items() if root_id(name) == key}

    def changed(self, values: Config, reason: str | None = None) -> Self:
        """Return the request with other `values`. With a `reason`, the user is told of each that really differs."""
        config = updated(self.config, values)
        shown = [f"`{key}` = {_brief(value)}" for key, value in differences(config, self.config).items()]
        note = [f"Using {', '.join(shown)}: {reason}."] if reason and shown else []
        return replace(self, config=config, notes=(*self.notes, *note))


def config_path(bundle: str | Path, name: str) -> Path:
    path = Path(bundle, "configs", f"{name}.json")
    if not path.is_file():
        raise UserError(f"{bundle} is not a bundle: it has no configs/{name}.json. Make one with `phtrans plan`.")
    read_json(path)  # A slip in a hand-edited file is then reported with its line.
    return path


def read_config(bundle: str | Path, name: str) -> Config:
    """Read one of a bundle's configs, such as "train", in today's format."""
    return migrate_config(read_json(config_path(bundle, name)))


def _brief(value: Any, most: int = 160) -> str:
    text = repr(value)
    return text if len(text) <= most else f"{text[:most]}…"
