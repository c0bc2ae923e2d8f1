"""Scores of subgroups, such as the cases of one diagnosis or scanner."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing, say
from ..datasets.cases import Case
from ..datasets.tables import by_case_id, read_rows
from .summary import Summary, patients_of, spread_over_patients

Subgroups = dict[str, dict[str, str]]  # for each column, the value of each case id

KEYS = ("case", "patient")
MOST_GROUPS = 20
UNSTATED = "not stated"


def read_subgroups(cases: Sequence[Case], table: str | Path | None) -> Subgroups:
    """The cases' groups in each column of a CSV `table`, and those in ACDC's `Info.cfg` files."""
    diagnoses = {case.id: group for case in cases if (group := _acdc_group(case))}
    return ({"Group": diagnoses} if diagnoses else {}) | (_from_table(cases, Path(table)) if table else {})


def by_subgroup(summary: Summary, subgroups: Subgroups, case_ids: Mapping[str, str]) -> Summary:
    """The summary's "subgroups", if there are any. `case_ids` gives the case of each scored mask or frame."""
    columns = {}
    for column, values in subgroups.items():
        members = defaultdict(list)
        for name, case in case_ids.items():
            members[values.get(case, UNSTATED)].append(name)
        columns[column] = {
            value: {"cases": names, "patients": len(set(patients_of(summary, names)))}
            | spread_over_patients(summary, names, list(summary["labels"]))
            for value, names in sorted(members.items(), key=lambda item: (item[0] == UNSTATED, item[0].casefold()))
        }
    return {"subgroups": columns} if columns else {}


def _acdc_group(case: Case) -> str | None:
    info = case.label.with_name("Info.cfg")
    text = info.read_text("utf-8-sig", errors="replace") if info.is_file() else ""
    return found[1] if (found := re.search(r"^Group: *(\S+)", text, re.MULTILINE)) else None


def _from_table(cases: Sequence[Case], path: Path) -> Subgroups:
    rows = read_rows(path, keys=KEYS)
    known = defaultdict(list)
    for case in cases:
        known[case.patient].append(case.id)
    ids = dict(known) | {case.id: [case.id] for case in cases}

    subgroups = {}
    for column in dict.fromkeys(title for row in rows for title in row if title and title not in KEYS):
        cells = [(row.get("case") or row.get("patient", ""), row[column]) for row in rows if row.get(column)]
        spelling = {value.casefold(): value for _, value in reversed(cells)}  # Siemens and SIEMENS are one
        values = by_case_id([(name, spelling[value.casefold()]) for name, value in cells], ids, path, exact=False)
        if (count := len(set(values.values()))) > MOST_GROUPS:
            say(f"The column '{column}' of {path} is left out: it has {count} values. Sort them into a few groups.")
        elif values:
            subgroups[column] = values
    if not subgroups:
        raise UserError(
            f"{path} gives no subgroup for the scored cases, which are {listing([case.id for case in cases])}. It "
            f"needs their names in a column 'case' or 'patient', and another with at most {MOST_GROUPS} values."
        )
    return subgroups
