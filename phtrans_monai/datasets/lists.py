"""Data sets whose files are listed: in a Decathlon datalist, in a CSV table, or by a program."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing
from ..images.masks import Mask
from .cases import CHANNEL, Case, DataSet, Role, case_id, repeated_cases
from .tables import ROLES, read_role, read_rows
from .templates import common_start

LABEL_TITLES = ("label", "mask", "segmentation")


def from_lists(lists: Mapping[Role, Sequence[Any]], base: Path = Path()) -> DataSet:
    """Make a data set from MONAI's lists of {"image": PATH, "label": PATH}, by role.

    "image" may be a list, with a file for each channel. Relative paths begin at `base`.
    """
    dataset = _listed(lists, base)
    if faults := repeated_cases(dataset.cases):
        raise UserError("\n".join(faults))
    return dataset


def is_list(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".csv", ".tsv")


def read_list(path: Path, *, labelled: bool = True) -> DataSet:
    """Read a datalist or a table. Test scans without labels are passed over.

    Unless `labelled`, every scan that it lists is a case, whose label means nothing.
    """
    return (_read_datalist if path.suffix.lower() == ".json" else _read_table)(path, labelled)


def _read_datalist(path: Path, labelled: bool) -> DataSet:
    """Read the cases of a Decathlon datalist.

    Without a list for validation, the entries with "fold": 0 are for that, as in MONAI's Auto3DSeg.
    """
    content = read_json(path)
    content = {"training": content} if isinstance(content, list) else content
    lists: dict[Role, list[Any]] = {"train": [], "validation": [], "test": []}
    for key, entries in content.items() if isinstance(content, dict) else ():
        if (role := ROLES.get(key.strip().lower())) and isinstance(entries, list):
            entries = entries if labelled else list(map(_as_own_label, entries))
            lists[role] += [entry for entry in entries if role != "test" or _is_labelled(entry)]
    if not any(lists.values()):
        raise UserError(f'{path} should list its cases as in {{"training": [{{"image": PATH, "label": PATH}}]}}.')
    first_fold = [entry for entry in lists["train"] if _is_labelled(entry) and entry.get("fold") in (0, "0")]
    if not lists["validation"] and len(first_fold) < len(lists["train"]):
        lists |= {"train": [entry for entry in lists["train"] if entry not in first_fold], "validation": first_fold}
    return replace(_listed(lists, path.parent), layout="a Decathlon datalist")


def _read_table(path: Path, labelled: bool) -> DataSet:
    """Read a table with a row for each case.

    Its columns are `image` or one `image_NAME` for each channel, `label` or one `label_NAME` for each label, and
    optionally `case`, `patient` and `split`.
    """
    rows = read_rows(path, ["image"], others=["case", "patient", "split", *LABEL_TITLES], prefix="image", tidy=False)
    if not rows:
        raise UserError(f"{path} has no rows below its header. Give one for each case.")
    titles = list(rows[0])
    channels, labels = _file_columns(titles, ["image"]), _file_columns(titles, LABEL_TITLES)
    labels = labels if labelled else dict.fromkeys([""], next(iter(channels.values()), ""))
    if not channels or not labels or any("" in names and len(names) > 1 for names in (channels, labels)):
        raise UserError(
            f"{path} has the columns {listing(titles, 10)}. It needs either `image`, or one such as "
            "`image_T1` for each channel; and either `label`, or one such as `label_liver` for each label."
        )
    cases = []
    for number, row in enumerate(rows, start=1):
        where = f"Row {number} of {path}"
        role = read_role(row["split"], where) if "split" in row else "train"
        masks = {value: row[title] for value, title in enumerate(labels.values(), start=1) if row[title]}
        if not masks and role == "test":
            continue
        if not masks or not all(row[title] for title in channels.values()):
            raise UserError(f"{where} lacks a file. Give every channel and at least one label, or remove the row.")
        images = tuple(_path(row[title], path.parent) for title in channels.values())
        parts = tuple(Mask(_path(file, path.parent), value) for value, file in masks.items())
        case = Case(row.get("case", ""), images, parts[0].path, role, row.get("patient", "").casefold())
        cases.append(case if "" in labels else replace(case, masks=parts))
    names = dict(enumerate(filter(None, labels), start=1))
    return DataSet("a table", _with_ids(cases), names, list(filter(None, channels)))


def _file_columns(titles: Sequence[str], words: Sequence[str]) -> dict[str, str]:
    """Map the name in each title such as label_liver to that title. `label` and `label_path` have an empty name."""
    form = re.compile(rf"(?:{'|'.join(words)})s?(?:[ _:]+(?:path|file|(.+)))?", re.IGNORECASE)
    return {match[1] or "": title for title in titles if (match := form.fullmatch(title))}


def _listed(lists: Mapping[Role, Sequence[Any]], base: Path) -> DataSet:
    return DataSet("a list", _with_ids([_case(entry, role, base) for role in lists for entry in lists[role]]))


def _as_own_label(entry: Any) -> dict[str, Any]:
    image = entry.get("image") if isinstance(entry, Mapping) else entry
    return {"image": image, "label": image[0] if image and isinstance(image, list) else image}


def _is_labelled(entry: Any) -> bool:
    return isinstance(entry, Mapping) and bool(entry.get("image") and entry.get("label"))


def _case(entry: Any, role: Role, base: Path) -> Case:
    image, label = (entry["image"], entry["label"]) if _is_labelled(entry) else (None, None)
    files: list[Any] = [*image, label] if isinstance(image, list | tuple) else [image, label]
    if not all(isinstance(file, str | os.PathLike) for file in files):
        raise UserError(f'The list of cases holds {entry!r}, but each entry must be {{"image": PATH, "label": PATH}}.')
    *channels, label = (_path(os.fspath(file), base) for file in files)
    return Case("", tuple(channels), label, role)


def _path(text: str, base: Path) -> Path:
    """A list that was written on Windows has backslashes."""
    path = base / Path(text).expanduser()
    return path if path.exists() else base / Path(text.replace("\\", "/")).expanduser()


def _with_ids(cases: list[Case]) -> list[Case]:
    """Name cases by their images or, where those share a name, by the folders that tell them apart."""
    names = [_name(case) for case in cases]
    firsts = [case.images[0].absolute() for case in cases]
    if len(set(names)) < len(set(firsts)) or not all(names):
        common = os.path.commonpath([path.parent for path in firsts])
        tails = names if len(set(names)) > 1 else [""] * len(names)
        folders = (path.parent.relative_to(common).parts for path in firsts)
        names = ["_".join(filter(None, [*parts, tail])) for parts, tail in zip(folders, tails, strict=True)]
        names = [name or case_id(path) for name, path in zip(names, firsts, strict=True)]
    return [replace(case, id=case.id or name) for case, name in zip(cases, names, strict=True)]


def _name(case: Case) -> str:
    """Return the name of the image or, for several channels, the words that their names begin with."""
    names = [case_id(path) for path in case.images]
    if case_id(case.label) in (names[0], CHANNEL.sub("", names[0])):
        return case_id(case.label)
    return names[0] if len(names) == 1 else common_start(names).rstrip(" _.-")
