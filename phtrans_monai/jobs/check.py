"""Listing every problem of a data set, and drawing its labels."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing, say
from ..datasets.cases import SIDES, DataSet, named
from ..datasets.checks import report_findings, with_facts
from ..datasets.layout import Classes, given_layout
from ..datasets.layouts import survey
from ..datasets.sheet import draw_sheet
from ..datasets.splits import VAL_FRACTION, split_as_asked, write_split

SHEET = "overlays.png"
MOST_LABELS = 30  # that are named


def check(
    data: str | Path,
    output: str | Path = Path("check"),
    *,
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
    images: str | None = None,
    labels: str | None = None,
    series: Sequence[str] | None = None,
    channels: Sequence[str] | None = None,
    classes: Classes | None = None,
) -> None:
    """List every problem of a data set, draw its labels, and write which cases would be held out.

    Args:
        data: A folder of labelled scans, a CSV table or a Decathlon datalist.
        output: The folder for `overlays.png` and `split.csv`.
        split_file: A split of your own, or nnU-Net's `splits_final.json`.
        patients: A regular expression or a CSV table that tells each case's patient.
        images: A pattern for the scans, such as "{case}/ct.nii.gz". By default it is worked out.
        labels: A pattern for the labels, such as "{case}/segmentations/{label}.nii.gz".
        series: In a DICOM tree, a modality or words of a series description for each channel.
        channels: The names of {channel} to use, in order.
        classes: The labels to use, as in ["liver", "kidney=kidney_left,kidney_right"].

    Raises:
        UserError: If any problem blocks training. It lists them all.
    """
    layout = given_layout(images=images, labels=labels, series=series, channels=channels, classes=classes)
    dataset = survey(Path(data), layout=layout)
    try:
        dataset = split_as_asked(dataset, VAL_FRACTION, None, 0, split_file, patients) if dataset.cases else dataset
    except UserError as error:
        dataset = replace(dataset, faults=[*dataset.faults, str(error)])
    dataset = with_facts(dataset)
    cases = dataset.having(*SIDES)
    people = len({case.patient for case in cases})
    say(f"Checked {len(cases)} case(s) of {people} patient(s), laid out as {dataset.layout}.")
    if cases:
        say(write_split(dataset, Path(output), split_file))
        _show_labels(dataset, Path(output, SHEET))
    report_findings(dataset, sys.maxsize)
    say("Nothing blocks training.")


def _show_labels(dataset: DataSet, sheet: Path) -> None:
    if not (sound := [case for case in dataset.having(*SIDES) if not case.facts.errors]):
        return
    values = {value for case in sound for value in case.facts.values}
    names = named(values, dataset.label_names | ({dataset.ignore: "ignore"} if dataset.ignore else {}))
    if dataset.modalities:
        say(f"Channels: {listing(dataset.modalities, MOST_LABELS)}.")
    labels = [f"{value} {dataset.label_names.get(value, '')}".strip() for value in names]
    say(f"Labels: {listing(labels, MOST_LABELS) or 'none'}.")
    shown = draw_sheet(sound, names, sheet, channels=dataset.modalities)
    say(f"Drew {shown} case(s) in {sheet}. See that the labels lie on their structures.")
