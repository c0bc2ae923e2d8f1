"""Finding every problem of a data set in one pass, before any time is spent on it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import say
from .cases import SIDES, DataSet
from .facts import gather_facts
from .findings import Finding, findings

MOST_TOLD = 10  # findings, and files in each, that planning and training print


def validate_dataset(dataset: DataSet, cache_dir: Path | None = None) -> DataSet:
    """Run every check, and return the data set with the facts of each case. Raise if a problem blocks training.

    Files that were sound are not read again while `cache_dir` knows them.
    """
    dataset = with_facts(dataset, cache_dir)
    report_findings(dataset, MOST_TOLD)
    return dataset


def with_facts(dataset: DataSet, cache_dir: Path | None = None) -> DataSet:
    """Measure the cases that are in use."""
    cases = dataset.having(*SIDES)
    facts = dict(zip(cases, gather_facts(cases, cache_dir), strict=True))
    return replace(dataset, cases=[replace(case, measured=facts.get(case)) for case in dataset.cases])


def report_findings(dataset: DataSet, most: int) -> None:
    """Print the notes on a measured data set, and raise with the `most` first problems that block training."""
    found: Sequence[Finding] = findings(dataset, [(case, case.facts) for case in dataset.having(*SIDES)])
    for finding in found:
        if not finding.blocks:
            say(f"Note: {finding.told(most)}")
    if blocking := [finding.told(most) for finding in found if finding.blocks]:
        listed = ["- " + text.replace("\n", "\n  ").replace("\n    ", "\n  ") for text in blocking[:most]]
        rest = ["`phtrans check` lists them all."] * (len(blocking) > most)
        raise UserError("\n".join([f"{len(blocking)} problem(s) block training:", *listed, *rest]))
