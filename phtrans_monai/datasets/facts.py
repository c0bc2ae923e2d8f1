"""What is known of each case's content. It is measured once, and then remembered."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json, write_json
from ..base.progress import in_parallel
from ..images.files import is_picture, read_image, read_labels, read_names, read_notes, source_files
from ..images.geometry import Volume, label_values
from ..images.intensity import percentiles
from ..images.pieces import count_labels

if TYPE_CHECKING:
    from .cases import Case

STORE = "checks-4.json"  # raise the number when `Facts` or a reader's result changes
MANY_VALUES = 32  # from here on, a label map is examined for what else it may be
SPECK = 4  # pixels
SCATTERED = 16  # pieces for each value; anatomy has about one


@dataclass
class Facts:
    """The facts of one case. Those of a file that could not be read stay empty.

    No digest depends on where a file lies, on its format, or on the order in which it stores its axes.
    """

    errors: list[str] = field(default_factory=list)
    image_digest: str = ""  # of the voxels and their geometry
    label_digest: str = ""
    voxel_digest: str = ""  # of the image's voxels alone; empty for a blank image
    spacing: list[float] = field(default_factory=list)  # in mm, finest first; pictures have none
    lowest: list[float] = field(default_factory=list)  # intensity of each channel
    percentiles: list[list[float]] = field(default_factory=list)  # of each channel, at `images.intensity.LEVELS`
    values: list[int] = field(default_factory=list)  # of the labels, without 0
    volumes: dict[int, float] = field(default_factory=dict)  # by label value, in mm³ or, for a picture, in pixels
    pieces: dict[int, int] = field(default_factory=dict)  # by label value; voxels that touch at a corner are one piece
    foreground_pieces: int = 0  # of all label values taken as one
    surround: int = 0  # the label value in every corner, if it is one
    names: dict[str, int] = field(default_factory=dict)  # the values of what the label file itself names
    resembles: str = ""  # "image" or "instances", for a label map that looks like either
    notes: list[tuple[int, str]] = field(default_factory=list)  # on headers, by file: the images, and then the label


def digest_of(value: Any) -> str:
    """Return a short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def gather_facts(cases: Sequence["Case"], cache_dir: Path | None = None) -> list[Facts]:
    """Measure the cases. Sound ones are remembered in `cache_dir` until one of their files is touched."""
    stored = _read_store(cache_dir / STORE) if cache_dir else {}
    keys = [_file_state(case) for case in cases]
    missing = {key: case for key, case in zip(keys, cases, strict=True) if key not in stored}
    known = stored | dict(zip(missing, in_parallel(measure, list(missing.values()), "Checking"), strict=True))
    sound = {key: facts for key, facts in known.items() if not facts.errors}
    if cache_dir and len(sound) > len(stored):
        write_json(cache_dir / STORE, {key: asdict(facts) for key, facts in sound.items()})
    return [known[key] for key in keys]


def measure(case: "Case") -> Facts:
    """Read a case's files. What is wrong with them goes into the result's `errors`."""
    facts, image = Facts(), None
    try:
        image = read_image(case.images)
        _measure_image(facts, image, has_spacing=not is_picture(case.images[0]))
        facts.notes = [(index, note) for index, path in enumerate(case.images) for note in read_notes(path)]
    except UserError as error:
        facts.errors.append(str(error))
    try:
        if image is None and (case.masks or case.label.is_dir()):  # only a scan's grid makes these one map
            return facts
        _measure_labels(facts, case.read_labels(image.grid) if image else read_labels(case.label))
        facts.notes += [(-1, note) for note in read_notes(case.label, image.grid if image else None)]
        facts.names = {} if case.masks else {name: value for value, name in read_names(case.label).items()}
    except UserError as error:
        facts.errors.append(str(error))
    return facts


def voxel_digest(case: "Case") -> str:
    """Return that fact without reading the labels. It is empty for an image that is blank, missing or damaged."""
    if case.measured:
        return case.measured.voxel_digest
    facts = Facts()
    if case.images:
        with suppress(UserError):
            _measure_image(facts, read_image(case.images), has_spacing=False)
    return facts.voxel_digest


def _read_store(path: Path) -> dict[str, Facts]:
    """Return the remembered facts. A store that is missing or damaged holds none, and is written anew."""
    with suppress(UserError, AttributeError, TypeError, ValueError):
        stored = {key: Facts(**fields) for key, fields in read_json(path).items()}
        for facts in stored.values():  # JSON's keys are text
            facts.volumes = {int(value): volume for value, volume in facts.volumes.items()}
            facts.pieces = {int(value): count for value, count in facts.pieces.items()}
        return stored
    return {}


def _file_state(case: "Case") -> str:
    """Return a key that changes with the case's files, even if two of one size and time have swapped names."""
    paths = [path.resolve() for path in (*case.images, case.label, *(mask.path for mask in case.masks or ()))]
    try:
        stats = [file.stat() for path in paths for file in source_files(path)]
    except (OSError, UserError):
        stats = []  # measuring says what is wrong
    states = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    return digest_of([list(map(str, paths)), states, [mask.values for mask in case.masks or ()]])


def _measure_image(facts: Facts, image: Volume, *, has_spacing: bool) -> None:
    facts.spacing = sorted(image.grid.spacing.tolist()) if has_spacing else []
    facts.lowest = image.data.min(axis=(1, 2, 3)).tolist()
    facts.percentiles = [percentiles(channel) for channel in image.data]
    voxels, facts.image_digest = _digests(image)
    is_blank = all(row[0] == row[-1] for row in facts.percentiles) and image.data.max() == min(facts.lowest)
    facts.voxel_digest = "" if is_blank else voxels


def _measure_labels(facts: Facts, labels: Volume) -> None:
    facts.label_digest = _digests(labels)[1]
    facts.values = sorted(label_values(labels))
    facts.surround = _surround(labels)
    facts.resembles = _resemblance(labels, len(facts.values)) if len(facts.values) >= MANY_VALUES else ""
    if facts.resembles != "image":  # which has about as many pieces as voxels
        counts, voxel = count_labels(labels.data[0]), abs(float(np.linalg.det(labels.affine)))
        facts.volumes = {value: count * voxel for value, count in counts.voxels.items()}
        facts.pieces, facts.foreground_pieces = counts.pieces, counts.foreground_pieces


def _digests(volume: Volume) -> tuple[str, str]:
    """Return a digest of the voxels alone, and one of the voxels with their geometry."""
    oriented, voxels = volume.oriented("SAL"), hashlib.sha1(usedforsecurity=False)
    for channel in oriented.data:
        for plane in channel:
            voxels.update(np.ascontiguousarray(plane).data)
    geometry = [oriented.data.shape, (oriented.affine.round(4) + 0.0).tolist()]  # adding 0 turns -0 into 0
    return voxels.hexdigest(), digest_of([voxels.hexdigest(), geometry])


def _surround(labels: Volume) -> int:
    corners = labels.data[0][np.ix_(*[[0, -1]] * 3)]
    return 0 if np.ptp(corners) else int(corners.max())


def _resemblance(labels: Volume, values: int) -> str:
    """In a plane, an image falls into specks of equal value, and an instance mask into one piece for each value."""
    planes = np.moveaxis(labels.data[0], np.argmin(labels.grid.shape), 0)
    plane = max(planes, key=np.count_nonzero)
    pieces = sum(count_labels(plane[None]).pieces.values())
    if np.count_nonzero(plane) < SPECK * pieces or pieces > SCATTERED * values:
        return "image"
    return "instances" if len(planes) == 1 and pieces < 1.1 * values else ""
