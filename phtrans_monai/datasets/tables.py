"""The user's own word on a data set: which cases are one patient, and which lie on which side of the split."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from unicodedata import normalize

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from .cases import CHANNEL, DataSet, Role, case_id

Value = TypeVar("Value")
Split = list[tuple[str, Role]]  # names of cases or patients, each with its side

ROLES: dict[str, Role] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def is_table(patients: str | Path) -> bool:
    return str(patients).lower().endswith((".csv", ".tsv"))


def by_patient(dataset: DataSet, patients: str, exact: bool = True) -> DataSet:
    """Group cases by a CSV table, or by what a regular expression (or its first group) finds in their names.

    Unless `exact`, the table may list other cases too, and cases that get no patient keep their own.
    """
    ids = [case.id for case in dataset.cases]
    if is_table(patients):
        rows = _columns(Path(patients), ["patient"])
        groups = by_case_id(rows, {name: [name] for name in ids}, Path(patients), exact)
    else:
        try:
            pattern = re.compile(patients)
        except re.error as error:
            raise UserError(f"`patients` is {patients}: neither a .csv file nor a pattern ({error}).") from error
        groups = {name: found[min(pattern.groups, 1)] for name in ids if (found := pattern.search(name))}
    if missing := [name for name in ids if not groups.get(name)]:
        gap = f"`patients` is {patients}, which gives no patient for {listing(missing)}."
        if exact:
            raise UserError(f"{gap} Cover every case.")
        say(f"{gap} These are grouped by their names.")
        groups |= {case.id: case.patient for case in dataset.cases if not groups.get(case.id)}
    spelling = {group.casefold(): group for group in sorted(groups.values(), reverse=True)}  # Anna and anna are one
    return replace(dataset, cases=[replace(case, group=spelling[groups[case.id].casefold()]) for case in dataset.cases])


def read_splits(path: Path) -> dict[int | None, Split]:
    """The splits by fold, from nnU-Net's splits_final.json or a CSV table. A file without folds has the fold None."""
    if path.suffix.lower() != ".json":
        return _table_splits(path)
    content = read_json(path)
    try:
        splits = {
            fold: [(str(name), read_role(side, str(path))) for side, names in sides.items() for name in _listed(names)]
            for fold, sides in (enumerate(content) if isinstance(content, list) else [(None, content)])
        }
    except (AttributeError, TypeError):
        splits = {}
    if not splits or not all(splits.values()):
        raise UserError(f'{path} should hold {{"train": ["a", "b"], "val": ["c"]}}, or a list with one for each fold.')
    return splits


def with_roles(dataset: DataSet, split: Split, path: Path) -> DataSet:
    """Cases that the split leaves out are not used, except that the data set's test cases stay so."""
    known: dict[str, list[str]] = {}
    for case in dataset.cases:
        known.setdefault(case.patient, []).append(case.id)
    roles = by_case_id(split, known | {case.id: [case.id] for case in dataset.cases}, path)
    if "train" not in roles.values():
        raise UserError(f"{path} names no training case.")
    if unused := [case.id for case in dataset.having("train", "validation") if case.id not in roles]:
        say(f"{path} leaves out {listing(unused)}, which will not be used.")
    for case in dataset.having("test"):
        roles.setdefault(case.id, "test")
    return replace(dataset, cases=[replace(case, role=roles.get(case.id, "unused")) for case in dataset.cases])


def _table_splits(path: Path) -> dict[int | None, Split]:
    """Each case has a side, or the number of the fold in which it is for validation."""
    rows = [(name, value.removesuffix(".0")) for name, value in _columns(path, ["split", "fold"])]  # as pandas writes
    folds = sorted({int(value) for _, value in rows if value.isdecimal()})

    def side(name: str, value: str, fold: int | None) -> Role:
        if value.isdecimal():
            return "validation" if int(value) == fold else "train"
        return read_role(value, f"The row '{name}' of {path}")

    if folds != list(range(len(folds))):
        raise UserError(f"{path} has the folds {listing(folds)}. Number them 0, 1, 2, … without gaps.")
    keys: Sequence[int | None] = folds or [None]
    return {fold: [(name, side(name, value, fold)) for name, value in rows] for fold in keys}


def read_rows(
    path: Path,
    keys: Sequence[str] = ("case", "patient"),
    *,
    others: Sequence[str] = (),
    prefix: str | None = None,
    tidy: bool = True,
) -> list[dict[str, str]]:
    """Read the rows of a CSV table below its header, which is the first row that has one of the columns `keys`.

    Args:
        path: A table in UTF-8, with commas, semicolons or tabs.
        keys: Column titles in lower case. A table may spell "case" as "Case ID", or as "case_id".
        others: Further titles to recognise in that way. All other columns keep the titles that they have.
        prefix: The start of other titles that mark the header as `keys` do.
        tidy: Whether to even out white space and accents, which must not be done to paths.
    """
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        tables = [list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in ",;\t"]
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"Cannot read {path} as a CSV table in UTF-8: {error}") from error

    def is_key(title: str) -> bool:
        return title in keys or (prefix is not None and title.lower().startswith(prefix))

    headers = [
        (titles, rows[index + 1 :])
        for rows in tables
        for index, row in enumerate(rows)
        if any(map(is_key, titles := [_title(cell, [*keys, *others]) for cell in row]))
    ]
    if not headers:
        raise UserError(f"{path} needs a header with the column {' or '.join(map(repr, keys))}.")
    titles, rows = max(headers, key=lambda header: (len({*keys, *others} & set(header[0])), len(set(header[0]) - {""})))
    if repeated := sorted({title for title in titles if title and titles.count(title) > 1}):
        raise UserError(f"{path} has several columns called {listing(repeated)}. Keep one of each.")
    cells = [[_tidy(cell) if tidy else cell.strip() for cell in row] + [""] * len(titles) for row in rows]
    return [{title: cell for title, cell in zip(titles, row, strict=False) if title} for row in cells if any(row)]


def by_case_id(
    rows: Iterable[tuple[str, Value]], known: dict[str, list[str]], path: Path, exact: bool = True
) -> dict[str, Value]:
    """Give each row's value to the case ids that its name stands for in `known`. A name may be that of a file.

    If `exact`, a name that stands for no case is an error about the table at `path`.
    """
    values: dict[str, Value] = {}
    unknown = []
    for name, value in rows:
        stem = case_id(Path(_tidy(name).removeprefix("'"))) if name.strip() else ""  # see `base.files.literal`
        ids = known.get(name) or known.get(stem) or known.get(CHANNEL.sub("", stem), [])
        unknown += [] if ids else [f"'{name}'"]
        for case in ids:
            if values.setdefault(case, value) != value:
                raise UserError(f"{path} lists {case} as both '{values[case]}' and '{value}'. Keep one.")
    if unknown and exact:
        raise UserError(f"{path} names {listing(unknown)}, but the data set's cases are {listing(list(known))}.")
    return values


def _columns(path: Path, titles: Sequence[str]) -> list[tuple[str, str]]:
    """Read the column "case" beside the one that has any of `titles`."""
    rows = read_rows(path, ["case"], others=titles)
    found = [title for title in titles if rows and title in rows[0]]
    if len(found) > 1:
        raise UserError(f"{path} has the columns {listing(found)}. Merge them into one.")
    if not found:
        raise UserError(f"{path} needs a header with the columns 'case' and '{titles[0]}', and a row for each case.")
    return [(row["case"], row[found[0]]) for row in rows]


def _title(cell: str, known: Sequence[str]) -> str:
    plain = re.sub(r"[ _]?id$", "", _tidy(cell).lower())
    return plain if plain in known else _tidy(cell)


def read_role(text: str, where: str) -> Role:
    """Return the side of the split that `text` names. `where` begins the error if it names none."""
    if role := ROLES.get(_tidy(text).lower()):
        return role
    raise UserError(f"{where} has '{text}' where it should say train, val or test.")


def _listed(names: object) -> list[object]:
    if not isinstance(names, list):
        raise TypeError(names)
    return names


def _tidy(text: str) -> str:
    return " ".join(normalize("NFC", text).split())
