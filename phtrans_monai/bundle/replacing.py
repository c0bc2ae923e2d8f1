"""Replacing an earlier plan only if nothing of the user's would be lost."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import UserError
from ..base.files import read_json, write_json
from ..base.progress import listing

MANIFEST = ".plan.json"  # a digest of each file that the plan wrote
WRITTEN = ("*.csv", "LICENSE", ".gitignore", "configs/*", "docs/*")
ELSEWHERE = "Choose another output folder"


def require_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier plan as it was written."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, but a bundle is a folder. {ELSEWHERE}.")
    if any(folder.glob("models/**/*.pt")):
        raise UserError(f"{folder} holds a trained model. {ELSEWHERE}.")
    if not (folder / MANIFEST).is_file():
        if any(path.name != "cache" for path in folder.glob("*")):  # a plan that was refused leaves its checks there
            raise UserError(f"{folder} is neither empty nor an earlier plan that is known to be unedited. {ELSEWHERE}.")
        return
    now = _digests(folder)
    if edited := [name for name, digest in read_json(folder / MANIFEST).items() if now.get(name, digest) != digest]:
        raise UserError(
            f"{listing(edited)} in {folder} changed after it was planned, and a new plan would undo that. "
            f"{ELSEWHERE}, or delete this one."
        )


@contextmanager
def writing_plan(folder: Path) -> Iterator[None]:
    """Remove the files of an earlier plan, and afterwards note those of the new one, even if it was cut short."""
    earlier = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
    for name in _digests(folder).keys() & earlier:
        (folder / name).unlink()
    foreign = _digests(folder)
    try:
        yield
    finally:
        write_json(folder / MANIFEST, dict(sorted(_digests(folder).items() - foreign.items())))


def _digests(folder: Path) -> dict[str, str]:
    """Digest the files that a plan may have written, in a bundle and in those of its earlier stages."""
    files = [path for stage in ("", "*/") for name in WRITTEN for path in folder.glob(stage + name) if path.is_file()]
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in files}
