"""Finding every problem of a data set in one pass, before any time is spent on it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import say
from .cases import DataSet, named
from .facts import gather_facts
from .findings import Finding, Measured, findings
from .layouts import survey
from .sheet import draw_sheet
from .splits import VAL_FRACTION, split_as_asked

SHEET = "overlays.png"
MOST_TOLD = 10  # findings, and files in each, that planning and training print


def check(
    data: str | Path,
    output: str | Path = Path("check"),
    split_file: str | Path | None = None,
    patients: str | Path | None = None,
) -> None:
    """List every problem of the data set in `data`, and draw its labels in `output`. Raises if any blocks training."""
    dataset = survey(Path(data))
    try:
        dataset = split_as_asked(dataset, VAL_FRACTION, None, 0, split_file, patients) if dataset.cases else dataset
    except UserError as error:
        dataset = replace(dataset, faults=[*dataset.faults, str(error)])
    measured = _measured(dataset, None)
    counts = ", ".join(f"{len(dataset.having(role))} {role}" for role in ("train", "validation", "test"))
    people = len({case.patient for case, _ in measured})
    say(f"Checked {len(measured)} case(s) of {people} patient(s), laid out as {dataset.layout}: {counts}.")
    if sound := [(case, facts) for case, facts in measured if not facts.errors]:
        values = {value for _, facts in sound for value in facts.values}
        names = dataset.label_names | ({dataset.ignore: "ignore"} if dataset.ignore else {})
        shown = draw_sheet([case for case, _ in sound], named(values, names), Path(output, SHEET))
        say(f"Drew {shown} of them in {Path(output, SHEET)}. See that the labels lie on their structures.")
    _report(findings(dataset, measured), sys.maxsize)
    say("Nothing blocks training.")


def validate_dataset(dataset: DataSet, cache_dir: Path | None = None) -> DataSet:
    """Run every check, and return the data set with the facts of each case. Raise if a problem blocks training.

    Files that were sound are not read again while `cache_dir` knows them.
    """
    facts = dict(measured := _measured(dataset, cache_dir))
    _report(findings(dataset, measured), MOST_TOLD)
    return replace(dataset, cases=[replace(case, measured=facts.get(case)) for case in dataset.cases])


def _measured(dataset: DataSet, cache_dir: Path | None) -> Measured:
    cases = dataset.having("train", "validation", "test")
    return list(zip(cases, gather_facts(cases, cache_dir), strict=True))


def _report(found: Sequence[Finding], most: int) -> None:
    for finding in found:
        if not finding.blocks:
            say(f"Note: {finding.told(most)}")
    if blocking := [finding.told(most) for finding in found if finding.blocks]:
        listed = ["- " + text.replace("\n", "\n  ").replace("\n    ", "\n  ") for text in blocking[:most]]
        rest = ["`phtrans check` lists them all."] * (len(blocking) > most)
        raise UserError("\n".join([f"{len(blocking)} problem(s) block training:", *listed, *rest]))
