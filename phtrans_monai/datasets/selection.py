"""Choosing the scans among the files of a folder, and saying why the others are left out."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.progress import in_parallel, say
from ..images import dicom
from .cases import CHANNEL
from .content import count_mask_words, holds_mask
from .dicom_trees import find_series
from .guessing import guess
from .layout import Layout
from .pairing import channel_names, name_scans
from .patterns import Hit, Pattern
from .trees import Entry, Tree, summarise

SAMPLES = 8  # files that are read of a folder whose name says that it holds masks
MOST_LISTED = 20


@dataclass
class Selection:
    """Scans whose channels are settled, and files that are yet to be gathered into scans."""

    scans: list[tuple[str, Sequence[Path]]] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)  # each with its case, where a pattern tells that
    channels: Sequence[str] = ()  # the names that a pattern of the user's has found

    def add(self, other: "Selection") -> None:
        self.scans += other.scans
        self.files |= other.files
        self.channels = self.channels or other.channels


def select_scans(folder: Path, output: Path, layout: Layout) -> Selection:
    """Find the scans anywhere below a folder. Results in `output` are passed over, and all else left out is named."""
    results = output.resolve() if folder.resolve() in output.resolve().parents else None
    paths = [file.path for file in Tree(folder).files]
    tree = Tree(folder, [path for path in paths if not (results and results in path.resolve().parents)])
    is_given = bool(layout.images) and not layout.planned
    hits = Pattern(layout.images).hits(tree.files) if layout.images else []
    if is_given and not hits:
        raise UserError(
            f"No file in {folder} matches '{layout.images}'. It holds {summarise(tree.files) or 'no images'}."
        )
    is_dicom_tree = layout.series or any(map(dicom.is_segmentation, tree.dicom))
    readings = [] if is_given or is_dicom_tree else guess(tree)
    labels = {path for reading in readings for path in reading.files - reading.image_files}
    labels |= {hit.path for hit in Pattern(layout.labels).hits(tree.files)} if layout.labels else set()

    files = _without(tree.files, _unwanted(tree, hits, layout) - labels, f"the scans are {layout.images}")
    files = _without(
        files, _masks([file for file in files if not dicom.is_segmentation(file.path)], labels), "they are masks"
    )
    if any(file.path not in tree.pictures for file in files):
        files = _without(files, tree.pictures, "they are pictures among volumes")
    files = _without(files, _cines(files), "their frames lie beside them")
    remaining = {file.path for file in files}
    hits = [hit for hit in hits if hit.path in remaining]
    channels = channel_names(hits, layout.channels) if is_given else ()
    hits = hits or [hit for reading in readings[:1] for hit in Pattern(reading.images).hits(files)]
    names = name_scans(hits)
    found = Selection([], {file.path: names.get(file.path, "") for file in files}, channels)
    return _with_series(found, tree, layout, results) if tree.dicom and not is_given else found


def _with_series(found: Selection, tree: Tree, layout: Layout, results: Path | None) -> Selection:
    """Put the series that the headers of the DICOM files make in place of those files."""
    series, reasons = find_series(tree.root, layout.series), defaultdict(list)
    for path, reason in series.passed_over:
        if not (results and results in path.resolve().parents):
            reasons[reason].append(tree.entry(path))
    for reason, files in reasons.items():
        say(f"Left out {len(files)} DICOM file(s) or series ({reason}): {summarise(files)}.")
    left_out = tree.dicom - found.files.keys()
    chosen = Selection(files={path: case for path, case in found.files.items() if path not in tree.dicom})
    for name, paths in series.scans.items():
        if paths[0] in left_out:
            continue
        if len(paths) == 1 and paths[0] in found.files and (found.files[paths[0]] or CHANNEL.search(name)):
            chosen.files[paths[0]] = found.files[paths[0]]
        else:
            chosen.scans.append((name, paths))
    if layout.series and chosen.scans:
        others = [file for file in tree.files if file.path in chosen.files]
        _without(others, chosen.files, "`--series` asks for DICOM")
        chosen.files = {}
    return chosen


def _without(files: list[Entry], paths: Iterable[Path], reason: str) -> list[Entry]:
    unwanted = set(paths)
    if left_out := [file for file in files if file.path in unwanted]:
        say(f"Left out {len(left_out)} file(s), since {reason}: {summarise(left_out, MOST_LISTED)}.")
    return [file for file in files if file.path not in unwanted]


def _unwanted(tree: Tree, hits: list[Hit], layout: Layout) -> set[Path]:
    """Return what the user's pattern does not match. A plan's pattern only chooses among the files of one case."""
    channels = {name.casefold() for name in layout.channels}
    wanted = {hit.path for hit in hits if not channels or hit.fields.get("channel", "").casefold() in {"", *channels}}
    if not wanted:
        return set()
    cases = {hit.fields["case"] for hit in hits}
    others = [file for file in tree.files if not layout.planned or cases & set(file.name.split("/")[:-1])]
    scans = {file.path for file in others if not (layout.planned and count_mask_words(file.name))}
    return (scans | {hit.path for hit in hits}) - wanted


def _masks(files: list[Entry], labels: set[Path]) -> list[Path]:
    """Return the files that hold masks, among those that their names or the layout make likely to."""
    likely = defaultdict(list)
    for file in files:
        if file.path in labels or count_mask_words(file.name):
            likely[file.path.parent].append(file.path)
    masks = []
    for folder, paths in likely.items():
        if count_mask_words(folder.name) and len(paths) > SAMPLES:
            samples = (paths[index] for index in np.linspace(0, len(paths) - 1, SAMPLES, dtype=int))
            masks += paths if all(map(holds_mask, samples)) else []
    doubtful = sorted({path for paths in likely.values() for path in paths} - set(masks))
    verdicts = in_parallel(holds_mask, doubtful, "Looking for scans")
    return masks + [path for path, verdict in zip(doubtful, verdicts, strict=True) if verdict is not False]


def _cines(files: list[Entry]) -> list[Path]:
    """Return ACDC's NAME_4d wherever it has a NAME_frame01 beside it."""
    with_frames = {file.stem.rpartition("_frame")[0] for file in files}
    return [file.path for file in files if file.stem.endswith("_4d") and file.stem[: -len("_4d")] in with_frames]
