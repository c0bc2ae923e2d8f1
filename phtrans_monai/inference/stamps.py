"""The stamp in a mask's header, which tells whether the mask is up to date, and of which scan it is."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..images.files import source_files

PLACE, CONTENT = slice(0, 4), slice(4, 10)


def make_stamp(scan: Sequence[Path], model: str) -> str:
    """Join digests of where the scan lies, of what it holds, and of the `model` that segments it."""
    place = hashlib.sha256(bytes(scan[0].resolve())).hexdigest()
    return place[:4] + digest(file for path in scan for file in source_files(path))[:6] + model[:6]


def is_current(earlier: str, stamp: str) -> bool:
    """Whether the scan's content and the model are the same, wherever the scan lies now."""
    return earlier[PLACE.stop :] == stamp[PLACE.stop :]


def has_same_content(earlier: str, stamp: str) -> bool:
    return earlier[CONTENT] == stamp[CONTENT]


def is_of_another_scan(earlier: str, stamp: str) -> bool:
    """A scan that was only moved, or only changed, is still the same scan."""
    return bool(earlier) and earlier[PLACE] != stamp[PLACE] and not has_same_content(earlier, stamp)


def digest(files: Iterable[Path], text: str = "") -> str:
    """Return the SHA-256 of a text and of those of the files that exist."""
    result = hashlib.sha256(text.encode(errors="replace"))
    for path in filter(Path.is_file, files):
        with path.open("rb") as file:
            result.update(hashlib.file_digest(file, "sha256").digest())
    return result.hexdigest()
