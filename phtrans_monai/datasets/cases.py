"""What a data set consists of, and how its files are found and named."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

from ..base.errors import UserError
from ..base.progress import listing
from ..images.dicom import is_dicom, is_series
from ..images.files import is_picture, is_scan, read_grid, read_image, split_ending
from ..images.geometry import Grid, Volume
from ..images.masks import Mask, read_masks
from .facts import Facts, digest_of, measure
from .patients import patient_in

Role = Literal["train", "validation", "test", "unused"]

CHANNEL = re.compile(r"_\d{4}$")
LABEL_ENDING = re.compile(r"[._-](gt|seg|segmentation|mask|labels?)$", re.IGNORECASE)
BCV_START = re.compile(r"^(img|label)(?=\d+$)")


@dataclass(frozen=True)
class Case:
    """A scan, as one file for each channel or one for all, and its labels."""

    id: str
    images: tuple[Path, ...]
    label: Path
    role: Role = "train"
    group: str = ""  # its patient or video, where the name does not tell
    masks: tuple[Mask, ...] | None = None  # what the label map is made from, unless that is `label` as it stands
    measured: Facts | None = field(default=None, compare=False, repr=False)

    @cached_property
    def facts(self) -> Facts:
        """What `validate_dataset` has found or, for a case that has not been through it, what is measured now."""
        return self.measured or measure(self)

    @property
    def content(self) -> str:
        """A digest of the image and the labels, wherever their files lie."""
        return digest_of([self.facts.image_digest, self.facts.label_digest])

    @property
    def patient(self) -> str:
        """The patient that the layout or the user has given or, failing that, the one that the name implies."""
        return self.group or patient_in(self.id)

    def read(self) -> tuple[Volume, Volume]:
        """Read the image, and the labels on its grid."""
        image = read_image(self.images)
        return image, self.read_labels(image.grid)

    def read_labels(self, grid: Grid) -> Volume:
        """Read the label map on the `grid` of the image."""
        masks = [Mask(self.label)] if self.masks is None else self.masks
        return read_masks(masks, grid, self.images[0] if self.images else self.label)

    def as_sample(self) -> dict[str, object]:
        """Return the case as an item of a MONAI data set. A validated case also gives its "content"."""
        sample: dict[str, object] = {"image": [str(path) for path in self.images], "label": str(self.label)}
        if self.masks is not None:
            sample["masks"] = [(str(path), values) for path, values in self.masks]
        return sample | {"content": self.content} if self.measured else sample


@dataclass(frozen=True)
class DataSet:
    """Labelled cases, with the names of label values and of channels where the layout gives them.

    `regions` makes labels overlap: for each of `label_names` in turn, outermost first, it lists the values it covers.
    """

    layout: str
    cases: Sequence[Case]
    label_names: dict[int, str] = field(default_factory=dict)
    modalities: Sequence[str] = ()
    regions: list[list[int]] | None = None
    ignore: int | None = None  # the label value of voxels that nobody labelled
    faults: Sequence[str] = ()  # of the layout, such as a file without its partner
    licence: str = ""
    reference: str = ""

    def having(self, *roles: Role) -> list[Case]:
        return [case for case in self.cases if case.role in roles]

    def digest(self) -> str:
        """Tell one set of training cases from another by their content, whatever their files are called."""
        return digest_of(sorted(case.content for case in self.having("train")))

    def names_digest(self) -> str:
        """Return the digest that records of format 1 hold, which goes by names and shapes."""
        cases = sorted(self.having("train"), key=lambda case: case.id)
        facts = [case.id for case in cases], [read_grid(case.images[0]).shape for case in cases[:5]]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def held_out(self) -> list[Case]:
        """The test cases or, failing those, the validation cases."""
        if cases := self.having("test") or self.having("validation"):
            return cases
        raise UserError("The data set has neither test nor validation cases, so there is nothing to score.")


def named(values: Iterable[int], names: Mapping[int, str]) -> dict[int, str]:
    """Label values in order, each with its name or, failing that, its number."""
    return {value: names.get(value, f"label {value}") for value in sorted(values)}


def case_id(path: Path) -> str:
    """The part of a name that an image and its label share: 0001 for img0001 and label0001, x for x and x_gt."""
    if path.is_dir() and is_picture(path):  # the masks of one picture
        return path.parent.name
    return BCV_START.sub("", LABEL_ENDING.sub("", normalize("NFC", split_ending(path)[0])))


def image_files(folder: Path, pattern: str = "*") -> list[Path]:
    """The images that match `pattern`, without the hidden files that archives and editors leave.

    The slices of a DICOM series are given as their folder, which may be `folder` itself. Pictures that lie among
    volumes are screenshots and the like, and are left out.
    """
    found = [
        path
        for path in folder.glob(pattern)
        if not path.stem.endswith("_superpixels")  # they come with ISIC's pictures
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        and is_scan(path)
    ]
    series = set(filter(is_series, {path.parent for path in found if is_dicom(path)}))
    files = sorted({path.parent if path.parent in series and is_dicom(path) else path for path in found})
    return [path for path in files if not is_picture(path)] or files


def by_case(paths: Iterable[Path]) -> dict[str, Path]:
    first, faults = _by_case(paths)
    if faults:
        raise UserError("\n".join(faults))
    return first


def pair(images: Iterable[Path], labels: Iterable[Path], role: Role = "train") -> DataSet:
    """The cases that have both an image and a label, and a fault for every other file."""
    (image_of, faults), (label_of, more) = _by_case(images), _by_case(labels)
    channels = defaultdict(list)
    for name, path in image_of.items():
        channels[name if name in label_of else CHANNEL.sub("", name)].append(path)
    alone = {
        "An image without a label": [path for name in channels if name not in label_of for path in channels[name]],
        "A label without an image": [path for name, path in label_of.items() if name not in channels],
    }
    more += [f"{kind}: {path}. Add its partner, or move it away." for kind, paths in alone.items() for path in paths]
    cases = [Case(name, tuple(channels[name]), label, role) for name, label in label_of.items() if name in channels]
    more += [
        f"The images of {case.label} are {listing(case.images)}. Number channels _0000, _0001, … without gaps."
        for case in cases
        if list(map(case_id, case.images)) not in ([case.id], [f"{case.id}_{n:04}" for n in range(len(case.images))])
    ]
    return DataSet("", cases, faults=faults + more)


def joined(layout: str, parts: Sequence[DataSet], **description: Any) -> DataSet:
    """The parts as one data set, in which no case may come twice."""
    cases = [case for part in parts for case in part.cases]
    faults = [fault for part in parts for fault in part.faults] + _by_case(case.label for case in cases)[1]
    return DataSet(layout, cases, faults=list(dict.fromkeys(faults)), **description)


def _by_case(paths: Iterable[Path]) -> tuple[dict[str, Path], list[str]]:
    """The first file of each case, and a fault for each further one."""
    first: dict[str, Path] = {}
    faults = []
    for path in paths:
        if (name := case_id(path)) in first:
            faults.append(f"{first[name]} and {path} are the same case, '{name}'. Rename or remove one.")
        first.setdefault(name, path)
    return first, faults
