"""Finding the series on which each DICOM-SEG and RTSTRUCT was drawn."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from os.path import commonpath
from pathlib import Path

from ..base.progress import listing, say
from ..images import dicom
from ..images.dicom import Contents, Header, Series

Index = dict[tuple[str, str], list[Series]]


def match_labels(contents: Contents, preferred: Container[Series]) -> tuple[dict[Series, list[Header]], list[str]]:
    """Return the label files of each series that has any, and a fault for each file that cannot be used.

    A file belongs to the series that it refers to or, if that is not here, to the one on whose slices it lies. Among
    several, the nearest in the tree wins, and then one of the `preferred`.
    """
    index = _index(contents.series)
    labels, by_position = defaultdict(list), []
    damaged = (header for one in contents.series for header in (*one.headers, *one.damaged) if not header.frames)
    faults = list(dict.fromkeys(header.problem for header in damaged))
    for header in _usable(contents.labels):
        referred = _referred(header, index)
        found = referred if len(referred) == 1 else _best(header, referred or _placed(header, index), preferred)
        if len(found) == 1:
            labels[found[0]].append(header)
            by_position += [header.path] * (not referred)
        elif found:
            faults.append(
                f"{header.path} fits {listing([one.path for one in found])} alike. Choose one with --series, or move "
                "the file into the folder of its series."
            )
        else:
            faults.append(f"A label without an image: {header.path}. Add its series, or move it away.")
    if by_position:
        say(f"Matched {len(by_position)} file(s) to their series by position: {listing(by_position, 3)}.")
    matched = {series: _without_repeats(files) for series, files in labels.items()}
    faults += [fault for series in matched if series in preferred for fault in _conflicts(series, matched[series])]
    return matched, faults


def _usable(labels: Sequence[Header]) -> Sequence[Header]:
    """Predictions that were written into a labelled tree are no truth."""
    others = [header for header in labels if not dicom.read_mark(header.path)]
    if not others:
        say("Note: all the labels here are predictions of this program.")
    elif len(others) < len(labels):
        say(f"Passed over {len(labels) - len(others)} prediction(s) of this program.")
    return others or labels


def _index(series: Sequence[Series]) -> Index:
    """The series under each UID that a label file may give, and under their patients."""
    index: Index = defaultdict(list)
    for one in series:
        keys = {key for header in one.headers for key in [("image", header.uid), ("series", header.series)]}
        for key in keys | {("patient", one.first.patient)}:
            index[key].append(one)
    return index


def _having(kind: str, uids: frozenset[str], index: Index) -> list[Series]:
    return sorted({one for uid in uids if uid for one in index.get((kind, uid), ())}, key=lambda one: one.path)


def _referred(header: Header, index: Index) -> list[Series]:
    return _having("image", header.references, index) or _having("series", header.references, index)


def _placed(header: Header, index: Index) -> list[Series]:
    """The patient's series in the file's frame of reference or else, on the same slices, in its study or beside it."""
    own = index.get(("patient", header.patient), [])
    spaces = {header.frame_of_reference, *header.references} - {""}
    same_space = [one for one in own if one.first.frame_of_reference in spaces]
    if covered := [one for one in same_space if dicom.fit(header, one)]:
        return covered
    near = [one for one in own if one.first.study == header.study or one.path.parent in header.path.parents[:2]]
    return [one for one in near if dicom.fit(header, one) is dicom.Fit.SAME_SLICES]


def _best(header: Header, candidates: list[Series], preferred: Container[Series]) -> list[Series]:
    ranks: list[Callable[[Series], int]] = [
        lambda one: dicom.fit(header, one),
        lambda one: len(Path(commonpath([one.path.absolute(), header.path.absolute()])).parts),
        lambda one: one in preferred,
    ]
    for rank in ranks:
        if len(candidates) > 1:
            scores = list(map(rank, candidates))
            candidates = [one for one, score in zip(candidates, scores, strict=True) if score == max(scores)]
    return candidates


def _without_repeats(labels: Sequence[Header]) -> list[Header]:
    """Leave out copies, and contours of segments that a DICOM-SEG also gives voxel by voxel."""
    distinct = {header.uid or header.path: header for header in reversed(labels)}.values()
    in_voxels = {name for header in distinct if header.frames for name in _names(header)}
    kept = [header for header in distinct if header.frames or not in_voxels or not _names(header) <= in_voxels]
    return sorted(kept, key=lambda header: header.path)


def _conflicts(series: Series, labels: Sequence[Header]) -> list[str]:
    counts = Counter(name for header in labels for name in _names(header))
    if not (repeated := {name for name, count in counts.items() if count > 1}):
        return []
    files = [header.path for header in labels if _names(header) & repeated]
    return [
        f"{series.path} has several versions of {listing(sorted(repeated))}, in {listing(files)}. Keep one of them."
    ]


def _names(header: Header) -> set[str]:
    return {name.casefold() for name in header.segments.values()}
