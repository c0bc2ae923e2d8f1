"""Sorting files into series, however they are named and wherever they lie."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from os.path import commonpath
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...base.errors import UserError
from .geometry import Slice, are_parallel
from .headers import SECONDARY_CAPTURE, Header, Kind
from .pixels import read_pixels

SERIES_PREFIX = "series="
LOCALISER = re.compile(r"locali[sz]er|scout|survey|surview|topogram", re.IGNORECASE)

Item = TypeVar("Item")
Group = list[Header]


@dataclass(frozen=True, eq=False)
class Series:
    """The files of one scan or picture.

    Attributes:
        path: Its one file; or the folder in which it is the only series; or else FOLDER/series=UID.dcm, which is no
            file, but names the series somewhere below FOLDER.
        headers: Of its files, without copies.
        damaged: Files that may belong to it and cannot be read.
    """

    path: Path
    headers: Sequence[Header]
    damaged: Sequence[Header] = ()

    @property
    def first(self) -> Header:
        return self.headers[0]

    def __str__(self) -> str:
        first, count = self.first, sum(len(header.frames) for header in self.headers)
        description = f"'{first.description}'" * bool(first.description)
        return " ".join(filter(None, [first.modality, first.series_number, description, f"({count} image(s))"]))


@dataclass
class Contents:
    """What some DICOM files hold: scans, DICOM-SEG and RTSTRUCT files, and the rest, each with what it is."""

    series: list[Series] = field(default_factory=list)
    labels: list[Header] = field(default_factory=list)
    passed_over: list[tuple[Path, str]] = field(default_factory=list)


def sort_headers(headers: Iterable[Header]) -> Contents:
    """Sort files by patient, study and series, in time that is linear in their number."""
    kinds = _grouped(headers, lambda header: header.kind)
    contents = Contents(labels=kinds[Kind.LABELS])
    contents.passed_over += [(header.path, "not an image") for header in kinds[Kind.OTHER]]
    stacks, localisers, copies = _stacks(kinds[Kind.SLICE])
    contents.passed_over += [(header.path, "a copy of a slice") for header in copies]
    whole = kinds[Kind.VOLUME] + kinds[Kind.PICTURE] + kinds[Kind.CLIP]
    if stacks or kinds[Kind.VOLUME]:
        contents.passed_over += [(header.path, "a localiser") for group in localisers for header in group]
        contents.passed_over += [(header.path, "a screenshot") for header in whole if _is_screenshot(header)]
        whole = [header for header in whole if not _is_screenshot(header)]
    else:
        stacks = localisers
    contents.series = _located(stacks, whole, copies, kinds[Kind.DAMAGED])
    return contents


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> defaultdict[Hashable, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _folder(header: Header) -> Path:
    return header.path.parent


def _is_screenshot(header: Header) -> bool:
    return header.kind is not Kind.VOLUME and header.sop_class.startswith(SECONDARY_CAPTURE) and not header.problem


def _stacks(slices: Group) -> tuple[list[Group], list[Group], Group]:
    """The stacks of parallel slices that are scans, those that are localisers, and the copies of slices."""
    scans: list[Group] = []
    localisers: list[Group] = []
    copies: Group = []
    for series in _grouped(slices, lambda header: (header.patient, header.study, header.series)).values():
        for originals, repeated in _acquisitions(series):
            copies += repeated
            stacks = _parallel_stacks(originals)
            for stack in stacks:
                (localisers if _is_localiser(stack, stacks) else scans).append(stack)
    return _joined(scans), localisers, copies


def _acquisitions(series: Group) -> list[tuple[Group, Group]]:
    """The slices of one series UID as one scan or, if each folder numbers its own, as one for each, with copies."""
    folders = sorted(_grouped(series, _folder).values(), key=len, reverse=True)
    is_numbered = len({header.instance for header in series}) > 1 or not series[0].study

    def number(header: Header) -> Hashable:
        return header.instance if is_numbered else header.frames

    if len({frozenset(map(number, folder)) for folder in folders}) > 1:
        originals, copies = _without_copies([header for folder in folders for header in folder])
        places = {(number(header), _folder(header)) for header in originals}
        if len(places) == len(set(map(number, originals))):
            return [(originals, copies)]
    return [_without_copies(folder) for folder in folders]


def _without_copies(slices: Group) -> tuple[Group, Group]:
    first: dict[Hashable, Header] = {}
    originals: Group = []
    copies: Group = []
    for header in slices:
        original = first.setdefault(header.frames, header)
        (copies if original is not header and _have_same_pixels(original, header) else originals).append(header)
    return originals, copies


def _have_same_pixels(first: Header, second: Header) -> bool:
    try:
        return np.array_equal(read_pixels(first), read_pixels(second))
    except UserError:  # reading the series will name the damaged file
        return False


def _parallel_stacks(slices: Group) -> list[Group]:
    """Slices of one size and orientation each, the largest stack first."""
    stacks: list[Group] = []
    for header in slices:
        alike = (stack for stack in stacks if _are_alike(stack[0], header))
        if stack := next(alike, None):
            stack.append(header)
        else:
            stacks.append([header])
    return sorted(stacks, key=len, reverse=True)


def _are_alike(first: Header, second: Header) -> bool:
    if ("LOCALIZER" in first.image_type) != ("LOCALIZER" in second.image_type):
        return False
    return first.is_coloured == second.is_coloured and are_parallel(Slice(first, 0), Slice(second, 0))


def _is_localiser(stack: Group, siblings: Sequence[Group]) -> bool:
    """Whether a stack is a localiser by its type or name, by its series' three planes, or as a lone other view."""
    first = stack[0]
    is_named = LOCALISER.search(first.description) and (first.modality == "MR" or len(stack) <= 2)
    if "LOCALIZER" in first.image_type or is_named:
        return True
    if len(siblings) == 1:
        return False
    is_other_view = abs(_normal(stack) @ _normal(siblings[0])) < 0.99
    return (len(stack) == 1 and is_other_view) or len({np.abs(_normal(other)).argmax() for other in siblings}) == 3


def _normal(stack: Group) -> np.ndarray:
    orientation = stack[0].frames[0].orientation
    return np.cross(orientation[:3], orientation[3:])


def _joined(stacks: Sequence[Group]) -> list[Group]:
    """Join series of one plane each into a volume. Some anonymisers, and Siemens' cine, give each slice its own UID."""

    def family(stack: Group) -> Hashable:
        first = stack[0]
        if len({frame.position for header in stack for frame in header.frames}) > 1:
            return id(stack)
        is_cine = len(stack) > 1 or len(first.frames) > 1
        place = len(stack) if is_cine else (first.series_number, _folder(first))
        return first.patient, first.study, first.modality, first.description, place

    joined = []
    for members in _grouped(stacks, family).values():
        together = [header for stack in members for header in stack]
        joined += [together] if len(members) > 2 and _is_one_scan(together) else members
    return joined


def _is_one_scan(slices: Group) -> bool:
    """Whether parallel slices lie at several positions. Gaps among them are refused when they are read."""
    positions = Counter(header.frames[0].position for header in slices)
    if len(positions) < 3 or len(set(positions.values())) > 1:
        return False
    return all(_are_alike(slices[0], header) for header in slices)


def _located(stacks: Sequence[Group], whole: Group, copies: Group, damaged: Group) -> list[Series]:
    """Give each scan its path, and the damaged files that may be its slices. Others stand alone, and fail when read."""
    suspects = _grouped(damaged, lambda header: header.series or _folder(header))
    series = []
    for path, stack in zip(_paths(stacks, whole, copies), stacks, strict=True):
        keys = {key for header in stack for key in (header.series, _folder(header))} if damaged else set()
        series.append(Series(path, stack, [header for key in keys for header in suspects.get(key, ())]))
    claimed = {header for one in series for header in one.damaged}
    series += [Series(header.path, [header]) for header in whole + damaged if header not in claimed]
    return sorted(series, key=lambda one: one.path)


def _paths(stacks: Sequence[Group], whole: Group, copies: Group) -> Iterator[Path]:
    folders = [set(map(_folder, stack)) for stack in stacks]
    occupants = Counter(folder for own in folders for folder in own) + Counter(map(_folder, whole))
    copied = _grouped(copies, _folder)
    namesakes: Counter[tuple[Path, str]] = Counter()
    for stack, own in zip(stacks, folders, strict=True):
        folder, uids = Path(commonpath(list(own))), {header.series for header in stack}
        if len(own) == 1 and occupants[folder] == 1 and all(copy.series in uids for copy in copied[folder]):
            yield folder
        elif len(stack) == 1:
            yield stack[0].path
        else:
            uid = re.sub(r"[^\w.]", "_", min(uids))
            namesakes[folder, uid] += 1
            count = namesakes[folder, uid]
            yield folder / f"{SERIES_PREFIX}{uid}{f'+{count}' * (count > 1)}.dcm"
