"""Telling which cases a model has trained on, without keeping their names."""

import hashlib
from collections.abc import Collection, Iterable

from .cases import Case, case_id


def name_hash(case: Case) -> str:
    """From the label's name, which is the same in a data set, a folder of masks and a host's list of paths."""
    return hashlib.sha256(case_id(case.label).encode(errors="replace")).hexdigest()[:16]


def name_hashes(cases: Iterable[Case], earlier: Iterable[str] = ()) -> list[str]:
    return sorted({*earlier, *map(name_hash, cases)})


def seen_among(cases: Iterable[Case], hashes: Collection[str]) -> list[str]:
    """The ids of the cases that have one of `hashes`."""
    known = set(hashes)
    return [case.id for case in cases if name_hash(case) in known]
