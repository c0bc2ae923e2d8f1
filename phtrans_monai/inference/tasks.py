"""Deciding what a scan still needs, from what its folder of results already holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ..base.errors import UserError
from ..base.progress import listing
from ..images import dicom
from ..images.files import read_stamp
from ..images.geometry import Volume
from .corrections import read_back
from .extras import FRAME_FILES, extra_path
from .results import Result, ResultsFolder, require_marked
from .stamps import has_same_content, is_current, is_of_another_scan, make_stamp


@dataclass(frozen=True)
class Task:
    """The work on one scan.

    Args:
        scan: Its files.
        mask: The path of its mask.
        action: "segment" runs the network, "derive" makes further results from the labels on disk, and "keep" is done.
        kinds: The further results to write.
        result: Its entry in the journal, as far as that is known beforehand.
        adds: Whether the earlier further results still hold.
        lacks_probabilities: Whether they were asked for, but cannot follow a correction.
    """

    scan: Sequence[Path]
    mask: Path
    action: Literal["segment", "derive", "keep"]
    kinds: Sequence[str]
    result: Result
    adds: bool = True
    lacks_probabilities: bool = False

    def read_labels(self, names: Mapping[int, str]) -> Volume:
        corrected = [self.mask.parent / name for name in self.result.corrections]
        try:
            return read_back(self.mask, self.scan[0], list(self.result.frames), corrected, names)
        except UserError as error:
            if not corrected:
                raise
            raise UserError(
                f"{listing(corrected)} has been changed, and is kept, but no further result can follow it. {error} "
                "To get the model's mask instead, remove the changed file and the mask."
            ) from error

    def remarks(self) -> list[str]:
        if not self.result.corrections:
            return []
        but = ", but probabilities cannot" if self.lacks_probabilities else ""
        return [
            f"The corrections in {listing(list(self.result.corrections))} are kept. Other results follow them{but}."
        ]


def plan_task(
    folder: ResultsFolder,
    scan: Sequence[Path],
    mask: Path,
    kinds: Sequence[str],
    *,
    model: str,
    redo: bool,
    saves_mask: bool,
) -> Task:
    """Return the least work that gives a scan its mask and its further results, or raise why it cannot have them.

    Args:
        folder: The folder of results.
        scan: The scan's files.
        mask: The path of its mask.
        kinds: The further results that are asked for.
        model: The stamp of the model and its settings. Without one, no mask is up to date.
        redo: Whether to segment the scan even if its mask is up to date, or is that of another scan.
        saves_mask: Whether the mask is ours to write. A config may leave that to another transform.
    """
    if {"dicom_seg", "rtstruct"}.intersection(kinds):
        dicom.require_source(scan[0], contours="rtstruct" in kinds)
    source, stamp, earlier = str(scan[0]), make_stamp(scan, model), folder.result(mask)
    if earlier and (corrections := folder.corrections(mask)):
        return _following(corrections, scan, mask, kinds, replace(earlier, source=source), stamp)
    if saves_mask and not (earlier and mask.name in earlier.files):
        require_marked(mask)
    if not redo and is_of_another_scan(read_stamp(mask) or "", stamp):
        raise UserError(
            f"{mask} is the mask of another scan than {source}. Choose another folder, or replace it with `redo`."
        )
    if not model or earlier is None or not _is_up_to_date(earlier, mask, stamp):
        return Task(scan, mask, "segment", kinds, Result(source, stamp, list(kinds)), adds=False)

    result = replace(earlier, source=source, extras=sorted({*earlier.extras, *kinds}))
    missing = _missing_files(earlier, mask, kinds)
    if redo or "probabilities" in missing:
        return Task(scan, mask, "segment", kinds, result)
    return Task(scan, mask, "derive" if missing else "keep", missing, result)


def _following(
    corrections: dict[str, str], scan: Sequence[Path], mask: Path, kinds: Sequence[str], earlier: Result, stamp: str
) -> Task:
    """Plan for corrected labels. Every further result that the mask already has is brought into line with them."""
    if not has_same_content(earlier.stamp, stamp):
        raise UserError(
            f"{listing([mask.parent / name for name in corrections])} holds corrections for another scan than "
            f"{scan[0]} is now. Move it, or choose another folder."
        )
    extras = sorted({*earlier.extras, *set(kinds) - {"probabilities"}})
    result = replace(earlier, extras=extras, corrections=corrections, quality={}, replaced=None)
    is_followed = earlier.corrections == corrections and _is_whole(earlier, mask)
    needed = [
        kind for kind in (_missing_files(earlier, mask, kinds) if is_followed else extras) if kind != "probabilities"
    ]
    action: Literal["derive", "keep"] = "keep" if is_followed and not needed else "derive"
    return Task(scan, mask, action, needed, result, lacks_probabilities="probabilities" in {*kinds, *extras})


def _is_up_to_date(result: Result, mask: Path, stamp: str) -> bool:
    """Results that followed a correction are not, once that has been undone."""
    return is_current(result.stamp, stamp) and _is_whole(result, mask) and not result.corrections


def _is_whole(result: Result, mask: Path) -> bool:
    return result.replaced is None and mask.name in result.files and mask.exists() and mask.stat().st_size > 0


def _missing_files(result: Result, mask: Path, kinds: Sequence[str]) -> list[str]:
    def is_there(kind: str) -> bool:
        return kind in result.extras and all(extra_path(mask, kind, frame).exists() for frame in result.frames)

    return [kind for kind in kinds if kind in FRAME_FILES and not is_there(kind)]
