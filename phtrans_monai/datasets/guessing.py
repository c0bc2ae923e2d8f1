"""Working a data set's patterns out from its files.

A few files are taken as samples. Each word in their paths may be a case's name, and the files that share it suggest
patterns. The patterns that give the most cases win.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from ..base.errors import UserError
from ..images.files import read_stamp, split_ending
from .content import are_alternatives, count_mask_words, holds_mask
from .pairing import Pairing, pair
from .patterns import Pattern
from .templates import FEW, possible_case_names, templates, whole_word
from .trees import Entry, Tree

Sorter = Callable[[list[Entry]], tuple[list[Entry], list[Entry]]]  # divides a case's files into scans and masks

SAMPLES = 5
MOST_READ = 40  # files that share a name, where only their content tells scans from masks
MOST_CLASSES = 5  # more folders of cases than this are patients, and not classes such as benign and malignant
PATIENT = re.compile(r"(p|pat|patient|sub|subj|subject|case)?[ _-]?\d+", re.IGNORECASE)
MOST_FAULTY = 0.25  # of the cases; a reading with more is wrong, and not just incomplete


def guess(tree: Tree, channels: Sequence[str] = ()) -> list[Pairing]:
    """Return the best readings of the tree. There is one, unless it is ambiguous or holds no labelled scans.

    Masks are told from scans by their names and, where that fails, by their content.
    """
    files = _with_slices_as_folders(tree)
    readings = _best(tree, _candidates(files, _by_name))
    extra_channels = [path for reading in readings if reading.channels for path in reading.cases[0].images]
    if not readings or any(map(holds_mask, extra_channels)):
        readings = _best(tree, _candidates(files, _by_content(most=min(MOST_READ, max(FEW, len(files) // 2)))))
    return [pair(tree, one.images, one.labels, channels) for one in readings] if channels else readings


def _with_slices_as_folders(tree: Tree) -> list[Entry]:
    """Among volumes, a picture counts only as a slice of a label map, which its folder stands for."""
    volumes = [file for file in tree.files if file.path not in tree.pictures]
    if not volumes or len(volumes) == 1 < len(tree.files):
        return tree.files
    return volumes + [folder for folder in tree.picture_folders if count_mask_words(folder.name)]


def _by_name(files: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    counts = {file: count_mask_words(file.name) for file in files}
    fewest = min(counts.values())
    return [file for file in files if counts[file] == fewest], [file for file in files if counts[file] > fewest]


def _by_content(most: int) -> Sorter:
    """Read one file for all those whose paths differ only in their numbers. Our own predictions count as neither."""
    examples: dict[str, Entry] = {}

    @cache
    def verdict(file: Entry) -> bool | None:
        return None if read_stamp(file.path) is not None else holds_mask(file.path)

    def sort(files: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        kinds = {file: re.sub(r"\d+", "", file.name) for file in files}
        if not 1 < len(set(kinds.values())) <= len(files) <= most:
            return [], []
        verdicts = {file: verdict(examples.setdefault(kinds[file], file)) for file in files}
        return [file for file in files if verdicts[file] is False], [file for file in files if verdicts[file]]

    return sort


def _candidates(files: list[Entry], sort: Sorter) -> set[tuple[str, str]]:
    likely = (sort is _by_name and _by_name(files)[1] if files else []) or files
    samples = {likely[index] for index in np.linspace(0, len(likely) - 1, SAMPLES, dtype=int)} if likely else set()
    found = set()
    for sample in samples:
        for name in possible_case_names(sample.stem):
            word = whole_word(name)
            scans, masks = sort([file for file in files if name in file.stem and word.search(file.stem)] or [sample])
            if scans and masks:
                found |= set(templates(name, scans, sorted(masks, key=lambda mask: mask != sample)))
    return found


def _best(tree: Tree, candidates: set[tuple[str, str]]) -> list[Pairing]:
    """Keep the readings with the most cases, less those whose files another reading includes."""
    readings = list(_readings(tree, candidates))
    most = max((len(reading.cases) for reading in readings), default=0)
    tidied = {_tidied(tree, reading) for reading in readings if len(reading.cases) == most}
    best = sorted(_readings(tree, tidied), key=_preference)
    kept: list[Pairing] = []
    combined = [reading for reading in best if _merges_alternatives(reading)]
    for reading in best:
        if reading not in combined and not any(reading.files <= other.files for other in kept):
            kept.append(reading)
    return kept + combined[:1]


def _readings(tree: Tree, candidates: set[tuple[str, str]]) -> Iterator[Pairing]:
    for images, labels in sorted(candidates):
        with suppress(UserError):  # a file's name may hold braces
            reading = pair(tree, images, labels)
            is_general = len(reading.cases) > 1 or (reading.cases and "{case}/" in images)  # any two files make one
            if images != labels and is_general and len(reading.faults) <= MOST_FAULTY * len(reading.cases):
                yield reading


def _preference(reading: Pairing) -> tuple[int, ...]:
    """Prefer more files, then simpler patterns, in which cases are the innermost folders and have the longest names."""
    labels = reading.labels
    are_nested = any(field in labels.partition("{case}")[2] for field in ("{group", "{patient}"))
    fields = len(Pattern(labels).fields) + len(Pattern(reading.images).fields)
    flaws = len(reading.faults), "{label}" in labels, "{part}" in labels, are_nested
    return -len(reading.files), *flaws, fields, len(labels)


def _merges_alternatives(reading: Pairing) -> bool:
    several = [case.masks for case in reading.cases if case.masks and 1 < len(case.masks) <= FEW]
    return any(are_alternatives(masks[0].path, masks[1].path) for masks in several[:SAMPLES])


def _tidied(tree: Tree, reading: Pairing) -> tuple[str, str]:
    """Give each field for a folder its meaning, and add the ending of the files where all have the same."""
    patterns, used = [reading.images, reading.labels], reading.files
    entries = [entry for entry in (*tree.files, *tree.picture_folders) if entry.path in used]
    hits = Pattern(reading.labels).hits(entries)
    values = defaultdict(set)
    for hit in hits:
        for name, text in hit.fields.items():
            values[name].add(text)
    free = ["{group}"]
    for name in (name for name in values if name.startswith("group")):
        if len(values[name]) == 1:
            meaning = next(iter(values[name]))
        elif _are_patients(values[name], len(reading.cases)) and "{patient}" not in patterns[1]:
            meaning = "{patient}"
        else:
            meaning = free.pop() if free else f"{{{name}}}"
        patterns = [pattern.replace(f"{{{name}}}", meaning) for pattern in patterns]
    images = reading.image_files
    endings = [{split_ending(path)[1] for path in paths} for paths in (images, used - images)]
    return patterns[0] + _only(endings[0]), patterns[1] + _only(endings[1])


def _are_patients(folders: set[str], cases: int) -> bool:
    return len(folders) < cases and (len(folders) > MOST_CLASSES or all(map(PATIENT.fullmatch, folders)))


def _only(endings: set[str]) -> str:
    return next(iter(endings)) if len(endings) == 1 else ""
