"""Telling which cases a model has trained on, without keeping their names."""

import hashlib
from collections.abc import Collection, Iterable

from ..base.progress import in_parallel
from .cases import Case, case_id
from .facts import voxel_digest
from .patients import patient_in

IMAGE = "image:"  # begins the hash of an image's voxels


def name_hashes(cases: Iterable[Case], earlier: Iterable[str] = ()) -> list[str]:
    """Add to the `earlier` hashes those of each case's name, patient and image.

    The patient in its name counts too, since that is all that a folder of masks tells.
    """
    hashes = set(earlier)
    for case in cases:
        hashes |= {_hash(name) for name in (case.id, case.patient, patient_in(case.id))} | _image_hashes(case)
    return sorted(hashes)


def seen_among(cases: Iterable[Case], hashes: Collection[str], others: Iterable[Case] = ()) -> list[str]:
    """Return the ids of the cases whose name, image or patient is among `hashes`.

    One such case implicates all of its patient's. `others` are the data set's further cases, which can do so too:
    records of format 1 know the names of cases only.
    """
    cases, known = list(cases), set(hashes)
    seen = [case for case in (*cases, *others) if known & {_hash(name) for name in _names(case)}]
    if any(entry.startswith(IMAGE) for entry in known):
        named = {case.id for case in seen}
        rest = [case for case in cases if case.id not in named]
        images = in_parallel(_image_hashes, rest, "Checking")
        seen += [case for case, image in zip(rest, images, strict=True) if image & known]
    patients = {case.patient for case in seen}
    return [case.id for case in cases if case.patient in patients]


def _names(case: Case) -> set[str]:
    return {case.id, case_id(case.label), case.patient}


def _image_hashes(case: Case) -> set[str]:
    return {IMAGE + digest[:16]} if (digest := voxel_digest(case)) else set()


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
