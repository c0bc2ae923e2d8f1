"""A dictionary on disk that survives a kill, and that several processes can fill at once."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..base.files import write_text, writing


class Journal:
    """JSON values by key. Each change appends one line to the file at `path`, so its cost does not grow with the file.

    `entries` holds what the file had when it was last read, and this process's changes since.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, FileLock(path.with_suffix(".lock"))
        self.entries = self._read()

    def set(self, key: str, value: Any) -> None:
        """Store a value or, with None, remove the key."""
        if self.entries.get(key) == value:
            return
        with writing(self.path), self._lock, self.path.open("a", encoding="ascii") as file:
            file.write(_line(key, value))
        self.entries[key] = value
        if value is None:
            del self.entries[key]

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other processes out, take up their changes, and at the end drop the lines that have been superseded."""
        with writing(self.path), self._lock:
            self.entries = self._read()
            yield
            write_text(self.path, "".join(_line(*entry) for entry in self.entries.items()))

    def _read(self) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            with suppress(TypeError, ValueError):  # A kill or a full disk has cut this line short.
                entries.update(json.loads(line))
        return {key: value for key, value in entries.items() if value is not None}


def _line(key: str, value: Any) -> str:
    """The line break comes first, so that a line that was cut short cannot spoil the next."""
    return "\n" + json.dumps({key: value})
