"""Reading a data set, whatever its layout."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..images import dicom
from ..images.files import is_segmentation, read_grid
from .cases import Case, DataSet, repeated_cases
from .description import read_description
from .dicom_trees import dicom_tree, list_series
from .guessing import guess
from .known import described, known_layouts
from .labels import relabelled
from .layout import Layout, LayoutSetting
from .lists import is_list, read_list
from .pairing import Pairing, pair
from .trees import Tree, summarise

MOST_FAULTS = 10
DESCRIPTION = "dataset.json"
PATTERNS = """Say where the files are with patterns, as in
  --images '{case}/ct.nii.gz' --labels '{case}/segmentations/{label}.nii.gz'
or list them in a CSV table with the columns image and label. Layouts such as imagesTr/ with labelsTr/, or images/ with
masks/, need neither."""


def read_dataset(data: str | Path, source: str = "", *, layout: LayoutSetting = None) -> DataSet:
    """Read a data set's cases and labels. No image is read in full, unless the layout has to be worked out from it.

    Args:
        data: A folder, a CSV table or a Decathlon datalist.
        source: Where to get the data, for the error when there are none.
        layout: What is known about the layout; see `Layout`.
    """
    return _faultless(survey(Path(data), source, layout=layout))


def recognise(data: Path, *, layout: LayoutSetting = None) -> DataSet | None:
    """Read a data set as `read_dataset` does, but return None for a folder that holds none."""
    return _faultless(dataset) if (dataset := _read(data, Layout.of(layout))) else None


def survey(data: Path, source: str = "", *, layout: LayoutSetting = None) -> DataSet:
    """Read a data set as `read_dataset` does, but list the faults of its layout in the result rather than raise."""
    if dataset := _read(data, Layout.of(layout)):
        return dataset
    if data.is_dir():
        found = listing(sorted(path.name for path in data.iterdir())) or "nothing"
        tree = Tree(data)
        images = f"\nFound, but could not pair as images and labels: {summarise(tree.files)}." if tree.files else ""
        images += f"\nThese DICOM series have no DICOM-SEG or RTSTRUCT:\n{list_series(data)}" if tree.dicom else ""
        problem = f"No labelled scans in {data}, which holds {found}.{images}\n{PATTERNS}"
    else:
        problem = f"There is no data folder at {data}."
    raise UserError(
        "\n".join(filter(None, [problem, source, "To try the whole job without data, run `phtrans demo`."]))
    )


def remembered_layout(dataset: DataSet, layout: LayoutSetting) -> dict[str, Any] | None:
    """Return the `layout` for a bundle, so that it reads these data alike when files have been added or removed."""
    setting = {**(layout or {}), "images": "", "labels": "", **dataset.setting}
    if len(dataset.modalities) > 1 and not setting.get("series"):
        setting["channels"] = list(dataset.modalities)
    if any(case.masks or is_segmentation(case.label) for case in dataset.cases):
        values = {name: value for value, name in dataset.label_names.items()}
        setting["values"] = {**setting.get("values", {}), **values}
    else:  # the files hold the right values, so the data's labels may be renamed freely
        setting["values"] = {}
    remembered = Layout.of(setting).as_setting()
    return remembered and remembered | {"planned": True}


def _faultless(dataset: DataSet) -> DataSet:
    if faults := dataset.faults:
        more = [f"`phtrans check` lists {len(faults) - MOST_FAULTS} more."] * (len(faults) > MOST_FAULTS)
        raise UserError("\n".join([*faults[:MOST_FAULTS], *more]))
    return dataset


def _read(data: Path, layout: Layout) -> DataSet | None:
    dataset = _from_file(data) if data.is_file() else _from_folder(Tree(data), layout) if data.is_dir() else None
    if dataset is None:
        return None
    dataset = replace(dataset, faults=list(dict.fromkeys([*dataset.faults, *repeated_cases(dataset.cases)])))
    cases = _with_dicom_patients(list(dataset.cases))
    return relabelled(_with_channels(replace(dataset, cases=cases), layout), layout) if cases else dataset


def _from_file(path: Path) -> DataSet:
    if not is_list(path):
        raise UserError(f"{path} is not a data set. Give a folder, a .csv table or a Decathlon datalist in .json.")
    describes_itself = path.suffix.lower() == ".json" and "labels" in (read_json(path) or ())
    return _with_description(read_list(path), [path] * describes_itself + [path.with_name(DESCRIPTION)])


def _from_folder(tree: Tree, layout: Layout) -> DataSet | None:
    """Try the given patterns, the known layouts, what the files themselves say, and then working patterns out."""
    tree = Tree(tree.root.parent) if _is_inside_bcv(tree) else tree
    levels = [tree]
    while inner := levels[-1].inside():
        levels.append(inner)
    descriptions = [level.root / DESCRIPTION for level in reversed(levels)]
    if (layout.images or layout.labels) and (given := _as_given(tree, layout)):
        return _with_description(_from_patterns(tree, given, layout), descriptions)
    known = None if layout.series else next((found for level in levels for found in known_layouts(level)), None)
    if known and not (known[1].lone_images or known[1].lone_labels or repeated_cases(known[1].cases)):
        return _with_description(described(*known), descriptions)
    if dataset := _self_described(tree, layout, [] if known else descriptions):
        return dataset
    readings = [reading for reading in guess(tree, layout.channels) if not known or _is_better(reading, known[1])]
    if not readings:
        return _with_description(described(*known), descriptions) if known else None
    if len(readings) > 1:
        commands = [f"  phtrans check {shlex.quote(str(tree.root))} {_flags(reading)}" for reading in readings]
        problem = f"{tree.root} can be read in more than one way. Choose one; every command takes these flags."
        raise UserError("\n".join([problem, *commands[:MOST_FAULTS]]))
    say(f"Worked out the layout of {tree.root}: {_flags(readings[0])}")
    return _with_description(_from_patterns(tree, readings[0], layout), descriptions)


def _is_inside_bcv(tree: Tree) -> bool:
    is_one_of_two = tree.root.name in ("img", "label") and all(
        tree.root.with_name(n).is_dir() for n in ("img", "label")
    )
    return is_one_of_two and any(re.fullmatch(tree.root.name + r"\d+", file.stem) for file in tree.files)


def _is_better(reading: Pairing, known: Pairing) -> bool:
    """Test whether a reading is sound, and uses the files that a known layout could not pair."""
    is_whole = not (reading.lone_labels or reading.faults or repeated_cases(reading.cases))
    used = reading.files | {path.parent for path in reading.files}
    return is_whole and set(known.lone_images) | set(known.lone_labels) <= used


def _as_given(tree: Tree, layout: Layout) -> Pairing | None:
    """Pair the files by the layout's patterns. Return None if those are a plan's, and these are other data."""
    if not (layout.images and layout.labels):
        raise UserError("Give both `--images` and `--labels`, or neither to have them worked out.")
    pairing = pair(tree, layout.images, layout.labels, layout.channels)
    if pairing.cases or layout.planned:
        return pairing if pairing.cases else None
    raise UserError(
        f"In {tree.root}, {_flags(pairing)} pair no files: they match {len(pairing.lone_images)} image(s) and "
        f"{len(pairing.lone_labels)} label(s). The folder holds {summarise(tree.files) or 'no images'}."
    )


def _self_described(tree: Tree, layout: Layout, descriptions: list[Path]) -> DataSet | None:
    """Read a folder whose dataset.json lists its files, or a DICOM tree whose labels refer to their series."""
    for path in filter(Path.is_file, descriptions):
        with suppress(UserError):
            if (dataset := _from_file(path)).cases[0].label.exists():
                return dataset
    if tree.dicom and ((dataset := dicom_tree(tree.root, layout.series)).cases or dataset.faults):
        return dataset
    return None


def _from_patterns(tree: Tree, pairing: Pairing, layout: Layout) -> DataSet:
    if pairing.channels and not layout.channels:
        pairing = pair(tree, pairing.images, pairing.labels, _label_grid_first(pairing))
    if not pairing.lone_labels:  # or else a slip in a name is likelier than a scan that was never labelled
        pairing = replace(pairing, lone_images=[])
    used = pairing.files | {*pairing.lone_images, *pairing.lone_labels}
    rest = [file for file in tree.files if not {file.path, file.path.parent} & used]
    return replace(
        pairing.as_dataset("patterns"),
        notes=[f"Passed over {len(rest)} file(s) that belong to no labelled case: {summarise(rest)}."] * bool(rest),
        setting={"images": pairing.images, "labels": pairing.labels, "channels": pairing.channels},
    )


def _label_grid_first(pairing: Pairing) -> list[str]:
    """Order the channels so that the first lies on the grid of the labels, since the others are resampled onto it."""
    with suppress(UserError, ValueError):  # the checks name a damaged or missing file
        case = pairing.cases[0]
        shape = sorted(read_grid(case.label).shape)
        files = zip(pairing.channels, case.images, strict=True)
        differs = {name: sorted(read_grid(path).shape) != shape for name, path in files}
        first = min(differs, key=differs.__getitem__)
        return sorted(pairing.channels, key=lambda name: name != first)
    return pairing.channels


def _flags(pairing: Pairing) -> str:
    return f"--images {shlex.quote(pairing.images)} --labels {shlex.quote(pairing.labels)}"


def _with_description(dataset: DataSet, paths: list[Path]) -> DataSet:
    """Add what the first dataset.json among `paths` says, but for labels and channels that the files' names tell."""
    if not (path := next(filter(Path.is_file, paths), None)):
        return dataset
    try:
        fields = read_description(path)
    except UserError as error:
        return replace(dataset, faults=[*dataset.faults, str(error)])
    has_named_masks = dataset.label_names and any(case.masks for case in dataset.cases)
    told = {"label_names", "regions", "ignore"} if has_named_masks else set()
    told |= {"modalities"} if dataset.modalities and not dataset.modalities[0].isdecimal() else set()
    return replace(dataset, **{name: value for name, value in fields.items() if name not in told})


def _with_channels(dataset: DataSet, layout: Layout) -> DataSet:
    """Choose and order channels by their names, where each has a file of its own."""
    names, chosen = ([name.casefold() for name in some] for some in (dataset.modalities, layout.channels))
    if not chosen or chosen == names:
        return dataset
    if set(chosen) <= set(names) and all(len(case.images) == len(names) for case in dataset.cases):
        order = list(map(names.index, chosen))
        cases = [replace(case, images=tuple(case.images[index] for index in order)) for case in dataset.cases]
        return replace(dataset, cases=cases, modalities=[dataset.modalities[index] for index in order])
    if layout.planned:
        return dataset
    raise UserError(
        f"Cannot choose {listing(layout.channels)} among channels {listing(dataset.modalities) or 'without names'}. "
        "Each needs a file of its own, and a name from {channel} or from dataset.json."
    )


def _with_dicom_patients(cases: list[Case]) -> list[Case]:
    """Join the cases that share DICOM's patient id, unless an anonymiser has given all of them the same."""
    ids = {case: dicom.patient_id(case.images[0]) for case in cases if not case.group}
    if len(set(ids.values()) - {""}) < 2:
        return cases
    from scipy.cluster.hierarchy import DisjointSet

    patients = DisjointSet([*ids.values(), *((case.patient,) for case in ids)])
    for case in filter(ids.get, ids):  # what the names join stays joined
        patients.merge(ids[case], (case.patient,))
    first = {patients[name]: name for name in sorted(filter(None, ids.values()), reverse=True)}
    return [replace(c, group=first.get(patients[(c.patient,)], "")) if c in ids else c for c in cases]
