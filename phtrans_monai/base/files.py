"""Files that are either whole or absent."""

import csv
import errno
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import DamagedFile, UserError

FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name with the same ending beside `path`, which replaces `path` once it is written in full."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a UserError."""
    try:
        yield
    except OSError as error:
        advice = " Free some space, and run the same command again." if error.errno in FULL else ""
        raise UserError(f"Cannot write {path}: {error.strerror or error}.{advice}") from error


def remove_partials(folder: Path) -> None:
    """Delete what a killed process left of `atomic` writes. No other process may be writing to `folder`."""
    for partial in folder.glob(f".{'[0-9a-f]' * 8}.*"):
        partial.unlink()


def verify_archive(path: Path) -> None:
    """Check each member of a zip file against its CRC. `torch.save` stores these, but `torch.load` ignores them."""
    try:
        with zipfile.ZipFile(path) as archive:
            problem = archive.testzip() and "its content does not match its checksums"
    except Exception as error:  # damaged headers raise all kinds
        problem = str(error)
    if problem:
        raise DamagedFile(f"{path} is damaged: {problem}. Restore it from a copy.")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows([literal(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write_text(path, text.getvalue())


def literal(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as JSON: {error}") from error
