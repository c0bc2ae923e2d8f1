"""Proving on the labels of a training that prediction may crop the air. Each case is read once for that."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import read_json, write_json
from ..base.progress import in_parallel
from ..datasets.cases import Case
from ..images.geometry import Volume
from ..planning.fingerprint import AXES, Fingerprint
from ..transforms.air import labels_in_body

STORE = "air-2.json"  # raise the number when `labels_in_body` changes


def may_crop_air(
    intensity: Sequence[Mapping[str, Any]], cases: Sequence[Case], ignore: int | None, cache_dir: Path
) -> bool:
    """Tell whether `intensity` allows cropping, as the plan's data did, and the labels of `cases` do so too."""
    if not all(rule.get("labels_in_body") for rule in intensity):
        return False
    known, keyed = _known(cache_dir), {_key(case, ignore): case for case in cases}
    if new := [key for key in keyed if key not in known]:
        verdicts = in_parallel(lambda key: _is_in_body(keyed[key], ignore), new, "Measuring")
        known |= dict(zip(new, verdicts, strict=True))
        write_json(cache_dir / STORE, known)
    return all(known[key] for key in keyed)


def remember_air(cases: Sequence[Case], prints: Fingerprint, ignore: int | None, cache_dir: Path) -> None:
    """Keep what measuring `cases` has proved already."""
    if proved := {_key(case, ignore): True for case, one in zip(cases, prints.cases, strict=True) if one.in_body}:
        write_json(cache_dir / STORE, _known(cache_dir) | proved)


def _known(cache_dir: Path) -> dict[str, bool]:
    """Return the stored verdicts. A store that is missing or damaged holds none, and is written anew."""
    with suppress(UserError):
        return read_json(cache_dir / STORE)
    return {}


def _key(case: Case, ignore: int | None) -> str:
    return f"{case.content} {ignore}"


def _is_in_body(case: Case, ignore: int | None) -> bool:
    image, labels = (volume.oriented(AXES) for volume in case.read())
    return labels_in_body(image, Volume(labels.data * (labels.data != (ignore or 0)), labels.affine))
