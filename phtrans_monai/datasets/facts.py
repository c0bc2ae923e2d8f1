"""What the checks need to know of each case, measured once and then remembered."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json, write_json
from ..base.progress import in_parallel
from ..images.files import is_picture, read_image, read_labels, read_labels_on, read_names, source_files
from ..images.geometry import Volume, label_values
from .cases import Case

STORE = "checks-2.json"  # raise the number when `Facts` or a reader's result changes
MANY_VALUES = 32  # from here on, a label map is examined for what else it may be
SPECK = 4  # pixels
SCATTERED = 16  # pieces for each value; anatomy has about one


@dataclass
class Facts:
    """Those of a file that could not be read stay empty."""

    errors: list[str] = field(default_factory=list)
    spacing: list[float] = field(default_factory=list)  # finest first
    lowest: list[float] = field(default_factory=list)  # intensity of each channel
    digest: str = ""  # of the voxels, whatever their format and axis order; empty for a blank image
    values: list[int] = field(default_factory=list)
    surround: int = 0  # the label value in every corner, if it is one
    names: dict[str, int] = field(default_factory=dict)  # the values of what the label file itself names
    resembles: str = ""  # "image" or "instances", for a label map that looks like either


def gather(cases: Sequence[Case], cache_dir: Path | None = None) -> list[Facts]:
    """Sound cases are remembered in `cache_dir` by the path, size and time of their files."""
    stored = read_json(cache_dir / STORE) if cache_dir and (cache_dir / STORE).exists() else {}
    keyed = [(_key(case), case) for case in cases]
    missing = {key: case for key, case in keyed if key not in stored}
    fresh = dict(zip(missing, in_parallel(_measure, list(missing.values()), "Checking"), strict=True))
    if cache_dir and (sound := {key: asdict(facts) for key, facts in fresh.items() if not facts.errors}):
        write_json(cache_dir / STORE, stored | sound)
    return [fresh[key] if key in fresh else Facts(**stored[key]) for key, _ in keyed]


def _key(case: Case) -> str:
    paths = [path.resolve() for path in (*case.images, case.label)]
    try:
        states = [(file.stat().st_size, file.stat().st_mtime_ns) for path in paths for file in source_files(path)]
    except (OSError, UserError):
        states = []  # measuring says what is wrong
    return hashlib.sha256(json.dumps([list(map(str, paths)), states]).encode()).hexdigest()[:24]


def _measure(case: Case) -> Facts:
    facts, image = Facts(), None
    try:
        image = read_image(case.images)
        facts.spacing = [] if is_picture(case.images[0]) else sorted(image.grid.spacing.tolist())
        facts.lowest = image.data.min(axis=(1, 2, 3)).tolist()
        facts.digest = _digest(image) if image.data.max() > min(facts.lowest) else ""
    except UserError as error:
        facts.errors.append(str(error))
    try:
        labels = read_labels_on(case.label, image.grid, case.images[0]) if image else read_labels(case.label)
        facts.values = sorted(label_values(labels))
        facts.surround = _surround(labels)
        facts.names = {name: value for value, name in read_names(case.label).items()}
        facts.resembles = _resemblance(labels, len(facts.values)) if len(facts.values) >= MANY_VALUES else ""
    except UserError as error:
        facts.errors.append(str(error))
    return facts


def _digest(image: Volume) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for channel in image.oriented("SAL").data:
        for plane in channel:
            digest.update(np.ascontiguousarray(plane).data)
    return digest.hexdigest()


def _surround(labels: Volume) -> int:
    corners = labels.data[0][np.ix_(*[[0, -1]] * 3)]
    return 0 if np.ptp(corners) else int(corners.max())


def _resemblance(labels: Volume, values: int) -> str:
    """In a plane, an image falls into specks of equal value, and an instance mask into one piece for each value."""
    from skimage.measure import label

    planes = np.moveaxis(labels.data[0], np.argmin(labels.grid.shape), 0)
    plane = max(planes, key=np.count_nonzero)
    pieces = label(plane).max()
    if np.count_nonzero(plane) < SPECK * pieces or pieces > SCATTERED * values:
        return "image"
    return "instances" if len(planes) == 1 and pieces < 1.1 * values else ""
