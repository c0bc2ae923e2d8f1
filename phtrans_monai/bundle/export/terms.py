"""The terms of the data that exported weights have learnt from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...base.configs import from_text
from ...base.errors import UserError
from ...base.files import read_json, write_text
from ...models.migrations import NAMES_DIGEST
from ...models.record import Record
from ...settings.request import read_config
from ..writer import render

TERMS = "docs/data_license.txt"


@dataclass(frozen=True)
class DataTerms:
    """What is known of a model's training data.

    Args:
        source: Where the data come from, as the bundle's config has it.
        statements: The `licence` and `reference` of each data set that gives either.
        is_looked_up: Whether the data were consulted at all. If not, no statement does not mean that they make none.
        is_fine_tuned: Whether the weights have also learnt from the data of an earlier model.
    """

    source: str
    statements: list[dict[str, str]]
    is_looked_up: bool
    is_fine_tuned: bool


def data_terms(bundle: Path, records: Sequence[Record]) -> DataTerms:
    """Gather the terms that training recorded or, for weights that came without, those in the data's folder."""
    train = read_config(bundle, "train")
    found = [statement for record in records for statement in record.data_terms]
    is_looked_up = bool(found) or all(record.cases and not record.cases.startswith(NAMES_DIGEST) for record in records)
    if not is_looked_up and (statement := _stated_in(train["dataset_dir"])) is not None:
        found, is_looked_up = [statement] if statement else [], True
    statements = [statement for index, statement in enumerate(found) if statement not in found[:index]]
    source = from_text(train["dataset_source"] or "")
    return DataTerms(source, statements, is_looked_up, any(record.fine_tuned for record in records))


def write_terms(folder: Path, source: Path, terms: DataTerms) -> None:
    """Write the statement of the bundle `source`, if it has one, and whatever of `terms` that leaves out."""
    own = (source / TERMS).read_text("utf-8", errors="replace") if (source / TERMS).exists() else ""
    further = [entry for entry in terms.statements if any(text.strip() not in own for text in entry.values())]
    write_text(folder / TERMS, render("data_license.txt", own=own, terms=terms, statements=further))


def _stated_in(dataset_dir: object) -> dict[str, str] | None:
    """Return the licence and reference in a data folder's `dataset.json`, or None if that cannot be read."""
    try:
        description = read_json(Path(from_text(str(dataset_dir)), "dataset.json"))
    except UserError:
        return None
    licence, reference = description.get("licence") or description.get("license"), description.get("reference")
    return {key: str(text) for key, text in {"licence": licence, "reference": reference}.items() if text}
