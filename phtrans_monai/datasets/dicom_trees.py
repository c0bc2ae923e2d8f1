"""The scans in a tree of DICOM files, and the cases that its DICOM-SEG and RTSTRUCT files make of them."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from os.path import commonpath
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing, say
from ..images import dicom
from ..images.dicom import Header, Series
from ..images.files import split_ending
from ..images.masks import Mask
from .cases import Case, DataSet, Role
from .dicom_labels import match_labels
from .patterns import SPLITS

LAYOUT = "DICOM series with DICOM-SEG or RTSTRUCT"
MODALITIES = {"CT", "MR", "PT", "NM", "US", "CR", "DX", "MG", "XA"}
USUAL_NAMES = {"PT": "PET", "MR": "MRI"}
MOST_LISTED = 12

Channels = tuple[Series, ...]


@dataclass(frozen=True)
class Found:
    """The scans of a tree by name, each with a path for each channel, and what was passed over, with the reason."""

    scans: dict[str, tuple[Path, ...]]
    passed_over: list[tuple[Path, str]]


def find_series(folder: Path, series: Sequence[str] = ()) -> Found:
    """Find the DICOM scans anywhere below a folder.

    Args:
        folder: The tree. A scan has the same name here as its case has in `dicom_tree`.
        series: For each channel a modality, such as CT, or words of a series description. By default every series is
            a scan of its own.
    """
    contents = dicom.sort_tree(folder)
    names = _names(contents.series)
    scans, incomplete = _chosen(contents.series, series)
    if series and contents.series and not scans and not incomplete:
        raise UserError(_no_match(folder, series, contents.series))
    used = {one for channels in scans for one in channels}
    others = [(one.path, incomplete.get(one, "not chosen by --series")) for one in contents.series if one not in used]
    labels = [(header.path, "labels") for header in contents.labels]
    paths = {names[channels[0]]: tuple(one.path for one in channels) for channels in scans}
    return Found(paths, [*others, *labels, *contents.passed_over])


def dicom_tree(folder: Path, series: Sequence[str] = ()) -> DataSet:
    """Make a case of each chosen scan that has a DICOM-SEG or an RTSTRUCT. The arguments are those of `find_series`.

    The labels are the names of all their segments, numbered in alphabetical order.
    """
    contents = dicom.sort_tree(folder)
    if not contents.labels:
        return DataSet(LAYOUT, [])
    scans, incomplete = _chosen(contents.series, series)
    labels, faults = match_labels(contents, preferred={one for channels in scans for one in channels})
    say(f"Found in {folder}:\n{_summary(contents.series, labels)}")
    faults += [f"{one.path} is {reason}." for one, reason in incomplete.items() if one in labels]
    labelled = {scan: found for scan in scans if (found := next(filter(None, map(labels.get, scan)), None))}
    modalities = Counter(tuple(_modality(one) for one in channels) for channels in labelled)
    if len(modalities) > 1:
        choices = [f"--series {shlex.quote(' '.join([first, *series[:1]]))}" for first, *_ in modalities]
        faults.append(f"{folder} has labelled scans of several modalities. Choose {' or '.join(choices)}.")
    elif series and not labelled and not faults:
        faults.append(_no_match(folder, series, list(labels), "labelled "))
    if unlabelled := [channels[0].path for channels in scans if channels not in labelled]:
        say(f"Passed over {len(unlabelled)} series without labels: {listing(unlabelled, 3)}.")
    names, patients = _names(contents.series), _patients([channels[0] for channels in labelled])
    cases = [_case(names[scan[0]], scan, files, patients[scan[0]]) for scan, files in labelled.items()]
    kinds = next(iter(modalities), ())
    return DataSet(
        LAYOUT,
        [replace(case, role=_role(case, folder)) for case in cases],
        label_names=_label_names([header for files in labelled.values() for header in files]),
        modalities=kinds if len(set(kinds)) == len(kinds) else tuple(series),
        faults=faults,
    )


def list_series(folder: Path) -> str:
    """Describe the series below a folder in a few lines, or in none if it has no DICOM images."""
    return _summary(dicom.sort_tree(folder).series, {})


def _case(name: str, channels: Channels, labels: Sequence[Header], patient: str) -> Case:
    masks = tuple(Mask(header.path) for header in labels)
    return Case(name, tuple(one.path for one in channels), labels[0].path, group=patient, masks=masks)


def _role(case: Case, root: Path) -> Role:
    """Take a case's side of the split from a folder below `root` that is called train, val or test."""
    folders = Path(os.path.relpath(case.images[0].parent, root)).parts
    return next((SPLITS[name.lower()] for name in folders if name.lower() in SPLITS), "train")


def _patients(series: Sequence[Series]) -> dict[Series, str]:
    """Go by PatientID or, where an anonymiser has emptied it or given everyone the same, by study."""
    if len({one.first.patient for one in series} - {""}) > 1:
        return {one: one.first.patient or one.first.study for one in series}
    return {one: one.first.study for one in series}


def _label_names(labels: Sequence[Header]) -> dict[int, str]:
    """Names that differ only in case are one label, spelt in the commonest way."""
    spellings = Counter(name for header in labels for name in header.segments.values())
    names = {name.casefold(): name for name, _ in reversed(spellings.most_common())}
    return dict(enumerate((names[key] for key in sorted(names)), start=1))


def _modality(series: Series) -> str:
    return USUAL_NAMES.get(series.first.modality, series.first.modality)


def _matches(series: Series, text: str) -> bool:
    """Whether each word of `text` is the series' modality or, if it is no modality, is part of its description."""
    description, modality = series.first.description.upper(), (series.first.modality, _modality(series))
    modalities = {*MODALITIES, *USUAL_NAMES.values(), *modality}
    words = text.upper().split()
    is_exact = words == description.split() and len(words) > 1
    return is_exact or all(word in (modality if word in modalities else description) for word in words)


def _chosen(series: Sequence[Series], texts: Sequence[str]) -> tuple[list[Channels], dict[Series, str]]:
    """The scans that `texts` choose, and why some series of the first channel make none."""
    if len(texts) <= 1:
        return [(one,) for one in series if all(_matches(one, text) for text in texts)], {}
    studies = defaultdict(list)
    for one in series:
        studies[one.first.patient, one.first.study].append(one)
    scans, incomplete = [], {}
    for study in studies.values():
        for first in _candidates(study, texts[0], texts):
            space = first.first.frame_of_reference
            aligned = [one for one in study if one is not first and one.first.frame_of_reference == space]
            others = {text: _candidates(aligned, text, texts) for text in texts[1:]}
            if faulty := [f"{len(found)} series for '{text}'" for text, found in others.items() if len(found) != 1]:
                incomplete[first] = f"a first channel with {' and '.join(faulty)} in its study and frame of reference"
            else:
                scans.append((first, *(found[0] for found in others.values())))
    return scans, incomplete


def _candidates(study: Sequence[Series], text: str, texts: Sequence[str]) -> list[Series]:
    """The series for one channel. Of the channels "t1" and "t1 post", the first leaves the second's series to it."""
    narrower = [other for other in texts if len(other) > len(text) and text.upper() in other.upper()]
    return [one for one in study if _matches(one, text) and not any(_matches(one, other) for other in narrower)]


def _no_match(folder: Path, texts: Sequence[str], series: Sequence[Series], kind: str = "") -> str:
    return (
        f"No {kind}series in {folder} matches --series '{texts[0]}'. Give a modality or words of a description from "
        f"these:\n{_summary(series, {})}"
    )


def _summary(series: Sequence[Series], labels: Mapping[Series, Sequence[Header]]) -> str:
    """A line for each series if they are few, and otherwise for each modality, with its commonest descriptions."""
    if len(series) <= MOST_LISTED:
        return "\n".join(f"  {one}{', labelled' * (one in labels)}: {one.path}" for one in series)
    lines = []
    for modality, count in Counter(map(_modality, series)).most_common():
        own = [one for one in series if _modality(one) == modality]
        descriptions = Counter(one.first.description for one in own).most_common()
        are_unique = descriptions[0][1] == 1 and len(own) > MOST_LISTED
        described = [f"'{text}'" + f" ({times})" * (times > 1) for text, times in descriptions]
        labelled = f", {sum(one in labels for one in own)} labelled" * bool(labels)
        shown = listing(described, 2 if are_unique else MOST_LISTED)
        lines.append(f"  {modality or 'No modality'}: {count} series{labelled}, described as {shown}")
    return "\n".join(lines)


def _names(series: Sequence[Series]) -> dict[Series, str]:
    """Name each series. Namesakes take in the folders that tell them apart or, failing that, a digest of their UID."""
    names = {one: _own_name(one) for one in series}
    for namesakes in _namesakes(names):
        shared = commonpath([one.path.absolute().parent for one in namesakes])
        for one in namesakes:
            names[one] = "_".join([*one.path.absolute().parent.relative_to(shared).parts, names[one]])
    for namesakes in _namesakes(names):
        for one in namesakes:
            names[one] += "_" + sha256(f"{one.first.series} {one.path.name}".encode()).hexdigest()[:6]
    return names


def _own_name(series: Series) -> str:
    """The name of a series' own folder or file or, if it has neither, its patient, modality, number and description."""
    if series.path.exists():
        return series.path.resolve().name if series.path.name in ("", "..") else split_ending(series.path)[0]
    first = series.first
    return "_".join(re.findall(r"[\w-]+", f"{first.patient} {first.modality}{first.series_number} {first.description}"))


def _namesakes(names: Mapping[Series, str]) -> list[list[Series]]:
    groups = defaultdict(list)
    for series, name in names.items():
        groups[name.casefold()].append(series)
    return [group for group in groups.values() if len(group) > 1]
