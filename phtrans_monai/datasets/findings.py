"""The rules that a data set is checked by. Each turns the facts of its cases into findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..base.progress import listing
from ..images.files import is_picture
from ..images.geometry import IGNORED, format_shape
from ..images.intensity import AIR as AIR
from ..images.intensity import NOT_CT, Percentiles, Units, judge_units, mixes_units
from .cases import Case, DataSet
from .facts import Facts
from .known import SYNAPSE

Measured = Sequence[tuple[Case, Facts]]

WHITES = {1, 255, 65535}  # what programs write for the foreground of a binary mask
OUTLYING = 5  # times the median spacing, either way


@dataclass(frozen=True)
class Finding:
    """`text` says what is wrong and how to fix it, for each of `subjects` if there are any."""

    text: str
    subjects: Sequence[object] = ()
    blocks: bool = True

    def told(self, most: int) -> str:
        return self.text + (f"\n  {listing(self.subjects, most)}" if self.subjects else "")


def findings(dataset: DataSet, measured: Measured) -> list[Finding]:
    faults = [*dataset.faults, *(error for _, facts in measured for error in facts.errors)]
    sound = [(case, facts) for case, facts in measured if not facts.errors]
    rules = (_kinds, _labels, _conventions, _names, _copies, _intensities, _spacings, _headers) if sound else ()
    notes = [Finding(note, blocks=False) for note in dataset.notes]
    found = [finding for rule in rules for finding in rule(dataset, sound)]
    return [*notes, *map(Finding, dict.fromkeys(faults)), *found]


def _about(subjects: Sequence[object], text: str, blocks: bool = False) -> list[Finding]:
    return [Finding(text, subjects, blocks)] if subjects else []


def _kinds(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    kinds = {
        case.images[0]: f"{'pictures' if is_picture(case.images[0]) else 'volumes'} of {len(facts.lowest)} channel(s)"
        for case, facts in measured
    }
    [(usual, _)] = Counter(kinds.values()).most_common(1)
    for kind in sorted(set(kinds.values()) - {usual}):
        text = f"Most cases are {usual}, but these are {kind}. Give every case the same channels."
        yield Finding(text, [path for path in kinds if kinds[path] == kind])


def _labels(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    declared = {*dataset.label_names, dataset.ignore}
    odd = [(case, facts) for case, facts in measured if not declared.issuperset(facts.values)]
    images = [case.label for case, facts in odd if facts.resembles == "image"]
    instances = [case.label for case, facts in odd if facts.resembles == "instances"]
    text = "These label files hold images: their many values are scattered. Put the masks in their place."
    yield from _about(images, text, blocks=True)
    text = (
        "These are instance masks, with a value for each object, but a value must mean one class in every case. "
        "Save every mask as `mask > 0` or, if the values are classes, name them in dataset.json."
    )
    yield from _about(instances, text, blocks=True)
    if images or instances:
        return

    values = {case: set(facts.values) - {dataset.ignore} for case, facts in measured}
    trained = set().union(*(values[case] for case in values if case.role != "test"))
    if not 0 < len(trained) < IGNORED:
        yield Finding(
            f"The label files in {measured[0][0].label.parent} hold {len(trained)} values besides 0, but training "
            f"needs from 1 to {IGNORED - 1}. Are they empty, or are they images?"
        )
        return
    if dataset.layout != SYNAPSE:  # many of its slices lie beyond the organs
        empty = [case.label for case in values if not values[case]]
        yield from _about(empty, "These cases have no foreground. That is fine unless their labels were lost.")
    absent = [name for value, name in dataset.label_names.items() if value not in trained]
    yield from _about(absent, "No training case has these labels, so the model cannot learn them. Add cases that do.")
    known = set(dataset.label_names) or trained
    if stray := set().union(*values.values()) - known:
        text = f"These files have the value(s) {listing(sorted(stray))}, beyond the labels {listing(sorted(known))}."
        files = [case.label for case in values if values[case] & stray]
        yield Finding(f"{text} Correct them, or name the values in dataset.json.", files, bool(dataset.regions))


def _conventions(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    """Programs differ in what they write for background and foreground."""
    inverted = [case.label for case, facts in measured if facts.surround not in (0, dataset.ignore)]
    yield from _about(inverted, "These masks have a label in every corner. If that is their background, make it 0.")
    marks = {frozenset(facts.values) - {dataset.ignore}: case.label for case, facts in measured if facts.values}
    examples = {value: f"{value} in {path}" for values, path in marks.items() for value in values}
    is_binary = all(len(values) < 2 and values <= WHITES for values in marks)
    if is_binary and len(examples) > 1 and examples.keys() - dataset.label_names.keys():
        yield Finding(
            "Binary masks mark their foreground with different values, which would become different classes. "
            "Save all with one value or, if they are classes, name them in dataset.json.",
            list(examples.values()),
        )


def _names(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    """Slicer numbers segments in the order in which they were drawn, so files can disagree."""
    by_value: dict[int, dict[str, str]] = defaultdict(dict)
    by_name: dict[str, dict[int, str]] = defaultdict(dict)
    for case, facts in measured:
        for name, value in facts.names.items():
            example = f"'{name}' is {value} in {case.label}"
            by_value[value].setdefault(name.strip().casefold(), example)
            by_name[name.strip().casefold()].setdefault(value, example)
    for value, name in dataset.label_names.items():
        by_name.get(name.strip().casefold(), {}).setdefault(value, f"'{name}' is {value} in dataset.json")
    meanings: list[dict] = [*by_value.values(), *by_name.values()]
    clashes = [text for texts in meanings if len(texts) > 1 for text in texts.values()]
    text = "Label files disagree on what a value means. Give each structure one name and one value in all of them."
    text += " Or say which names make each class, as in `--class liver=liver,Leber`."
    yield from _about(list(dict.fromkeys(clashes)), text, blocks=True)


def _copies(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    alike = defaultdict(list)
    for case, facts in measured:
        alike[facts.voxel_digest].append(case)
    blank = [case.images[0] for case in alike.pop("", []) if dataset.layout != SYNAPSE]
    yield from _about(blank, "These images are blank. Export them again, or move them away.")
    leaks: list[str] = []
    copies: list[str] = []
    for cases in alike.values():
        if len({case.patient for case in cases}) > 1:
            tested = {case.role == "test" for case in cases}
            (leaks if len(tested) > 1 else copies).append(" = ".join(f"{c.images[0]} ({c.role})" for c in cases))
    text = "Identical images lie on both sides of the split, so test scores would be too high. Remove the copies."
    yield from _about(leaks, text, blocks=True)
    yield from _about(
        copies, "Identical images can flatter validation. Remove the copies, or group them by `patients`."
    )


def _intensities(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    if dataset.layout == SYNAPSE:
        yield Finding("These files have no spacing, so score them with `--convention transunet`.", blocks=False)
        return
    for channel in range(min(len(facts.percentiles) for _, facts in measured)):
        scans = {
            case.images[min(channel, len(case.images) - 1)]: facts.percentiles[channel]
            for case, facts in measured
            if facts.voxel_digest and facts.spacing
        }
        yield from _units(scans, name="".join(dataset.modalities[channel : channel + 1]))


def _units(scans: Mapping[Path, Percentiles], name: str) -> Iterator[Finding]:
    """Find the scans of one channel that are not in Hounsfield units, where others are or its name says CT."""
    units = {path: judge_units(values) for path, values in scans.items()}
    raised = [path for path in units if units[path] is Units.RAISED]
    others = [path for path in units if units[path] in (Units.SCALED, Units.ARBITRARY)]
    if mixes_units(list(scans.values())) and not NOT_CT.match(name):
        text = f"Other scans are in Hounsfield units, but these are {Units.RAISED}. Subtract it, or export them again."
        yield from _about(raised, text, blocks=True)
        text = (
            "Other scans are CT in Hounsfield units, but these are not: they may be MRI, or rescaled. One CT window "
            "cannot suit both, so a plan standardises each scan by itself. If they are CT, export them unscaled."
        )
        yield from _about(others, text)
    elif name.upper() == "CT":
        text = (
            "These CT scans are not in Hounsfield units, so the model will suit only their like. Export them unscaled."
        )
        yield from _about(raised + others, text)


def _spacings(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    if spacings := {case.images[0]: np.array(facts.spacing) for case, facts in measured if facts.spacing}:
        usual = np.median(list(spacings.values()), axis=0)
        far = [
            f"{path} ({format_shape(spacing)} mm)"
            for path, spacing in spacings.items()
            if np.maximum(spacing / usual, usual / spacing).max() > OUTLYING
        ]
        yield from _about(
            far, f"These spacings are far from the usual {format_shape(usual)} mm. Check their headers' units."
        )


def _headers(dataset: DataSet, measured: Measured) -> Iterator[Finding]:
    """Pass on what the readers have noted, once for all the files that it concerns."""
    files = defaultdict(list)
    for case, facts in measured:
        for index, note in facts.notes:
            files[note].append([*case.images, case.label][index])
    for note, paths in files.items():
        yield Finding(note, paths, blocks=False)
