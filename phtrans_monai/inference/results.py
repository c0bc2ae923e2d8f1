"""A folder of results, in which only what prediction wrote, and nobody has changed since, is ever replaced.

A hidden journal holds a digest of each file as it was written, and each scan's rows of the tables. Results are written
to a staging folder, entered in the journal, and only then moved into place, the mask last.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..base.errors import UserError, user_error_in
from ..base.files import writing
from ..base.progress import say
from ..images.files import read_label_frames, read_stamp, source_files
from .extras import FRAME_FILES, extra_path
from .journal import Journal
from .stamps import digest

JOURNAL = ".phtrans-monai.jsonl"
RESULT, FAILURE, SUMMARY = "result ", "failure ", "summary "  # These start the keys of the journal.


@dataclass
class Result:
    """What the journal holds of one mask. Files are named relative to the folder.

    Args:
        source: The path of the scan.
        stamp: The stamp of the scan and the model; see `make_stamp`.
        extras: The kinds of further results that the mask has.
        frames: For each frame's name, its rows of the tables by kind.
        quality: The fields of its `Assessment`.
        corrections: The digest of each corrected file that the further results follow.
        files: The digest of each file as it was written.
        replaced: Until all those files are in place, the digests of their predecessors. Afterwards None.
    """

    source: str
    stamp: str = ""
    extras: list[str] = field(default_factory=list)
    frames: dict[str, dict[str, Any]] = field(default_factory=dict)
    quality: dict[str, Any] = field(default_factory=dict)
    corrections: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    replaced: dict[str, str] | None = None


class ResultsFolder:
    """The masks in `path`, their further results, and the summaries of them all, such as tables."""

    def __init__(self, path: Path) -> None:
        self.path, self.journal = path, Journal(path / JOURNAL)
        self._has_summaries = True

    def result(self, mask: Path) -> Result | None:
        fields = self.journal.entries.get(RESULT + mask.name)
        return Result(**fields) if fields else None

    def results(self) -> dict[Path, Result]:
        """Return each whole result by its mask, unless the user has removed that."""
        results = {self.path / name: Result(**fields) for name, fields in self._entries(RESULT).items()}
        return {
            mask: result
            for mask, result in results.items()
            if result.replaced is None and (mask.exists() or mask.name not in result.files)
        }

    def failures(self) -> dict[str, list[str]]:
        """Return the case name and the cause for each scan, by its path, that failed when it was last tried."""
        return {source: failure for source, failure in self._entries(FAILURE).items() if _is_there(Path(source))}

    def set_result(self, mask: Path, result: Result) -> None:
        self.journal.set(RESULT + mask.name, asdict(result))
        self.journal.set(FAILURE + result.source, None)

    def set_failure(self, source: str, case: str, cause: str) -> None:
        self.journal.set(FAILURE + source, [case, cause])

    def corrections(self, mask: Path) -> dict[str, str]:
        """Return the digests of the mask and its Slicer files, as far as somebody has changed them.

        A mask that was made from a corrected Slicer file stands in for that file once it is gone.
        """
        if (result := self.result(mask)) is None:
            return {}
        paths = [mask, *(extra_path(mask, "slicer", frame) for frame in result.frames)]
        found = {name: _digest(path) for path in paths if (name := self._name(path)) in result.files and _holds(path)}
        changed = {name: now for name, now in found.items() if not _is_written(result, name, now)}
        return changed or ({mask.name: found[mask.name]} if result.corrections and mask.name in found else {})

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield an empty hidden folder in which to write results under their final names. Errors name those."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            staging = TemporaryDirectory(prefix=".unfinished-", dir=self.path)
        with staging as name:
            try:
                yield Path(name)
            except Exception as error:
                if (cause := user_error_in(error)) and name in str(cause):
                    raise UserError(str(cause).replace(name, str(self.path))) from error
                raise

    def commit(self, staging: Path, mask: Path, result: Result, *, adds: bool = False, redo: bool = False) -> None:
        """Move one scan's files from `staging` into place. If any file is in the way, none is moved.

        Args:
            staging: The folder from `staging`.
            mask: The final path of the mask.
            result: What to enter in the journal. Its `corrections` stay as they are.
            adds: Whether the earlier further results still hold. Otherwise they are removed.
            redo: Whether to replace a mask that has our mark, but of which the journal knows nothing.
        """
        earlier = self.result(mask) or Result(result.source)
        staged = {path.relative_to(staging).as_posix(): path for path in staging.rglob("[!.]*") if path.is_file()}
        staged = {name: staged[name] for name in sorted(staged, key=mask.name.__eq__) if name not in result.corrections}
        usual = [self._name(extra_path(mask, kind, frame)) for kind in FRAME_FILES for frame in result.frames]
        obsolete = set() if adds else {*earlier.files, *usual} - {*staged, *result.corrections}
        ours = self._replaceable([*staged, *obsolete], earlier, staging, redo=redo)
        if in_the_way := [name for name in staged if name not in ours and _holds(self.path / name)]:
            raise UserError(_refusal(self.path / in_the_way[0], was_ours=in_the_way[0] in earlier.files))

        files = earlier.files | {name: _digest(path) for name, path in staged.items()}
        self.set_result(mask, replace(result, files=files, replaced=ours))
        if earlier.frames not in ({}, result.frames):
            self._withdraw_summaries()
        for name in obsolete & ours.keys():
            with writing(self.path / name):
                (self.path / name).unlink()
        for name, path in staged.items():
            _move(path, self.path / name)
        self.set_result(mask, replace(result, files={name: files[name] for name in files if _holds(self.path / name)}))

    @contextmanager
    def summarising(self) -> Iterator[Path]:
        """Yield a staging folder for the files that sum up all results, those of other processes included."""
        with self.staging() as staging, self.journal.exclusive():
            yield staging
            staged = {path.name: path for path in staging.iterdir()}
            self._remove_summaries(self._entries(SUMMARY).keys() - staged.keys())
            for name, path in staged.items():
                self._remove_summaries([name])
                if (self.path / name).exists():
                    _set_aside(self.path / name)
                self.journal.set(SUMMARY + name, _digest(path))
                _move(path, self.path / name)
        self._has_summaries = True

    def _replaceable(self, names: list[str], earlier: Result, staging: Path, *, redo: bool) -> dict[str, str]:
        """Return the digests of those files whose loss would cost nobody any work."""
        found = {name: _digest(self.path / name) for name in names if _holds(self.path / name)}
        return {
            name: now
            for name, now in found.items()
            if _is_written(earlier, name, now)
            or (name not in earlier.files and _seems_untouched(self.path, name, staging, redo=redo))
        }

    def _withdraw_summaries(self) -> None:
        """A run that is killed must not leave tables that describe the masks before it."""
        if self._has_summaries:
            with self.journal.exclusive():
                self._remove_summaries(self._entries(SUMMARY))
        self._has_summaries = False

    def _remove_summaries(self, names: Collection[str]) -> None:
        for name in names:
            if self.journal.entries.get(SUMMARY + name) == _digest(self.path / name):
                (self.path / name).unlink()

    def _entries(self, prefix: str) -> dict[str, Any]:
        entries = self.journal.entries.items()
        return {key.removeprefix(prefix): value for key, value in entries if key.startswith(prefix)}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def require_marked(mask: Path) -> None:
    """Refuse to put a mask in the place of a file without our mark."""
    if _holds(mask) and read_stamp(mask) is None:
        raise UserError(_refusal(mask, was_ours=False))


def _refusal(path: Path, *, was_ours: bool) -> str:
    if was_ours or read_stamp(path) is None:
        what = "has been changed since it was written" if was_ours else "is no earlier prediction"
        return f"A result would overwrite {path}, which {what}. Move it, or choose another folder."
    return (
        f"{path} differs from the new mask, and may hold corrections: it comes from an earlier release, or was copied "
        f"without the folder's {JOURNAL}. Move it, choose another folder, or replace it with `redo`."
    )


def _is_written(result: Result, name: str, now: str) -> bool:
    return now in (result.files.get(name), (result.replaced or {}).get(name))


def _seems_untouched(folder: Path, name: str, staging: Path, *, redo: bool) -> bool:
    """Judge a file of which the journal knows nothing. It needs our mark, and labels must equal the new ones."""
    if read_stamp(folder / name) is None:
        return False
    if Path(name).parent.name not in ("", "slicer"):
        return True
    if not (staging / name).exists():
        return False
    return redo or np.array_equal(read_label_frames(folder / name).data, read_label_frames(staging / name).data)


def _holds(path: Path) -> bool:
    """An empty file, as a full disk leaves it, holds nobody's work."""
    return path.exists() and path.stat().st_size > 0


def _is_there(scan: Path) -> bool:
    try:
        return any(file.exists() for file in source_files(scan))
    except UserError:
        return scan.exists()


def _digest(path: Path) -> str:
    return digest([path])[:16]


def _move(path: Path, target: Path) -> None:
    with writing(target):
        target.parent.mkdir(exist_ok=True)
        path.replace(target)


def _set_aside(path: Path) -> None:
    free = next(name for number in count(1) if not (name := path.with_stem(f"{path.stem}_kept{number}")).exists())
    _move(path, free)
    say(f"{path} was not as prediction left it, and has been kept as {free.name}.")
