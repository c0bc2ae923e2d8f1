"""Giving each label one value across a data set, and choosing, merging and renaming labels."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

import numpy as np

from ..base.errors import UserError, suggest
from ..base.label_names import name_key
from ..base.progress import in_parallel, listing
from ..images import dicom
from ..images.files import is_picture, is_segmentation, read_names
from ..images.masks import Mask
from .cases import Case, DataSet
from .dicom_trees import LAYOUT as DICOM_TREE
from .layout import Layout

PROBES = 16  # picture masks that are read to see whether a data set has masks of several colours


def relabelled(dataset: DataSet, layout: Layout) -> DataSet:
    """Number the labels by their names where files name them, and then apply the layout's `classes` and `values`."""
    dataset = _numbered_by_name(dataset, layout)
    ignore = dataset.ignore or layout.ignore
    if layout.classes:
        if dataset.regions:
            raise UserError("The labels are regions, so classes cannot be chosen. Edit the regions in dataset.json.")
        sources = {name: _sources(parts, dataset.label_names) for name, parts in layout.classes.items()}
        _refuse_shared(sources)
        _refuse_misnumbered(layout.classes, sources, dataset.label_names)
    elif layout.values and dataset.label_names:
        sources = {name: [value] for value, name in dataset.label_names.items()}
    else:
        return dataset
    wishes = {name: 0 if layout.classes else olds[0] for name, olds in sources.items()}
    values = _numbered(wishes, layout.values, reserved=ignore)
    mapping = {old: values[name] for name, olds in sources.items() for old in olds}
    if not layout.classes and all(old == new for old, new in mapping.items()):
        return dataset
    names = {values[name]: name for name in sources}
    return replace(
        dataset,
        cases=[_mapped(case, mapping | ({ignore: ignore} if ignore else {})) for case in dataset.cases],
        label_names=names if dataset.regions else dict(sorted(names.items())),
        regions=dataset.regions and [[mapping[value] for value in region] for region in dataset.regions],
    )


def _numbered(wishes: Mapping[str, int], fixed: Mapping[str, int], reserved: int) -> dict[str, int]:
    """Give each name its `fixed` value, or else the one it wishes if that is free, or else the next after all."""
    others = {name_key(name): value for name, value in fixed.items() if name not in wishes}
    values = {name: fixed.get(name) or others.pop(name_key(name), 0) for name in wishes}
    taken = {0, reserved, *fixed.values()}
    values = {name: value or (0 if wishes[name] in taken else wishes[name]) for name, value in values.items()}
    free = (value for value in count(max([0, *fixed.values(), *values.values()]) + 1) if value != reserved)
    return {name: value or next(free) for name, value in values.items()}


def _sources(parts: Sequence[str | int], names: Mapping[int, str]) -> list[int]:
    """Return the values of the labels that `parts` give by name, by a name with * in it, or by value."""
    values = []
    for part in map(str, parts):
        if "*" in part:
            found = [value for value, name in names.items() if fnmatchcase(name.casefold(), part.casefold())]
        else:
            found = [value for value, name in names.items() if name_key(name) == name_key(part)]
        if not found and not (part.isdecimal() and int(part)):
            advice = suggest(part, names.values()) if names else "Its labels have no names, so write as in liver=1."
            raise UserError(f"The data set has no label '{part}'. {advice}")
        values += found or [int(part)]
    return values


def _refuse_shared(sources: Mapping[str, list[int]]) -> None:
    owners: dict[int, str] = {}
    for name, values in sources.items():
        for value in values:
            if owners.setdefault(value, name) != name:
                raise UserError(f"The classes '{owners[value]}' and '{name}' both take the label {value}. Choose one.")


def _refuse_misnumbered(
    classes: Mapping[str, Sequence[str | int]], sources: Mapping[str, list[int]], names: Mapping[int, str]
) -> None:
    """Refuse classes by value that were meant for another numbering, as those of a bundle may be."""
    for name, parts in classes.items():
        own = [value for value, other in names.items() if name_key(other) == name_key(name)]
        if own and own[0] not in sources[name] and all(str(part).isdecimal() for part in parts):
            raise UserError(
                f"The class '{name}' is made of the value(s) {listing(sources[name])}, but in these data that label "
                f"is {own[0]}. Give the classes by the data's names, as in --class '{name}={names[own[0]]}'."
            )


def _mapped(case: Case, mapping: Mapping[int, int]) -> Case:
    masks = []
    for path, values in [Mask(case.label)] if case.masks is None else case.masks:
        if values is None:
            masks.append(Mask(path, tuple(mapping.items())))
        elif not isinstance(values, int):
            masks.append(Mask(path, tuple((source, mapping.get(value, 0)) for source, value in values)))
        elif values in mapping:
            masks.append(Mask(path, mapping[values]))
    return replace(case, masks=tuple(masks))


def _numbered_by_name(dataset: DataSet, layout: Layout) -> DataSet:
    """Number segments and colours by their names, since each file numbers its own in the order of their drawing."""
    if dataset.layout == DICOM_TREE:
        return _bound(dataset, dataset.label_names.values(), {case.label for case in dataset.cases})
    cases = sorted(dataset.cases, key=lambda case: case.role == "test")
    files = _naming_files([case.label for case in cases if case.masks is None], everything=bool(layout.classes))
    if not (tables := [names for names in in_parallel(_names, files, "Reading labels") if names]):
        return dataset
    spellings = list(dict.fromkeys(name for names in tables for name in names.values()))
    are_colours = is_picture(files[0])
    if _agree(tables, dataset.label_names) and not dicom.is_segmentation(files[0]):
        names = {value: name for names in reversed(tables) for value, name in names.items()}
        keeps_own = dataset.label_names or (are_colours and not layout.classes)
        return dataset if keeps_own else replace(dataset, label_names=dict(sorted(names.items())))
    # Names or colours that never stand together may all mean one label. The checks then ask.
    everything = set(map(name_key, spellings))
    are_distinct = any(everything <= set(map(name_key, names.values())) for names in (dataset.label_names, *tables))
    are_distinct |= are_colours and max(map(len, tables)) > 1
    if not (are_distinct or layout.classes or dicom.is_segmentation(files[0])):
        return dataset
    declared = {name: value for value, name in dataset.label_names.items()}
    values = _numbered(dict.fromkeys(map(name_key, spellings), 0), declared, dataset.ignore or layout.ignore)
    names = {values[name_key(name)]: name for name in reversed(spellings)} | dataset.label_names
    return _bound(replace(dataset, label_names=dict(sorted(names.items()))), spellings, set(files))


def _agree(tables: Sequence[Mapping[int, str]], declared: Mapping[int, str]) -> bool:
    """Test whether all files give each name one value, which is the declared one if there is any, and the reverse."""
    pairs = {(value, name_key(name)) for names in tables for value, name in names.items()}
    values = {name_key(name): value for value, name in declared.items()}
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
    return is_one_to_one and all(values.get(name, value) == value for value, name in pairs)


def _bound(dataset: DataSet, spellings: Iterable[str], files: set[Path]) -> DataSet:
    """Have each of `files` read with the data set's value for each name in it."""
    values = {name: value for value, name in dataset.label_names.items()}
    by_key = {name_key(name): value for name, value in values.items()}
    table = tuple((name, values.get(name) or by_key[name_key(name)]) for name in spellings)

    def bound(case: Case) -> Case:
        return replace(case, masks=tuple(Mask(mask.path, table) for mask in case.masks or [Mask(case.label)]))

    return replace(dataset, cases=[bound(case) if case.label in files else case for case in dataset.cases])


def _naming_files(paths: list[Path], *, everything: bool) -> list[Path]:
    """Return the files whose names for their values matter. Those of pictures cost a decoding, so a few go first."""
    if segmentations := [path for path in paths if is_segmentation(path) or dicom.is_segmentation(path)]:
        return segmentations
    pictures = [path for path in paths if is_picture(path) and not path.is_dir()]
    probes = {pictures[index] for index in np.linspace(0, len(pictures) - 1, PROBES, dtype=int)} if pictures else ()
    colours = {name for path in probes for name in _names(path).values()}
    return pictures if len(colours) > 1 or (colours and everything) else []


def _names(path: Path) -> dict[int, str]:
    with suppress(UserError):  # the checks name a damaged file
        return read_names(path)
    return {}
