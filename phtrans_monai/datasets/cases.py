"""What a data set consists of, and how its files are found and named."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

from ..base.errors import UserError
from ..images.files import is_picture, read_image, split_ending
from ..images.geometry import Grid, Volume
from ..images.masks import Mask, read_masks
from .facts import Facts, digest_of, measure
from .patients import patient_in
from .trees import Tree

Role = Literal["train", "validation", "test", "unused"]

SIDES: tuple[Role, ...] = ("train", "validation", "test")
CHANNEL = re.compile(r"_\d{4}$")
LABEL_ENDING = "[._-](?:gt|seg|segmentation|mask|labels?)"
LABEL_ENDINGS = re.compile(f"({LABEL_ENDING})+$", re.IGNORECASE)
BCV_START = re.compile(r"^(img|label)(?=\d+$)")
MOST_FOLDERS = 5  # in the name of a prediction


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
    notes: Sequence[str] = ()  # on the layout, which the checks pass on
    setting: Mapping[str, Any] = field(default_factory=dict)  # what a bundle's `layout` must keep, to read it alike
    licence: str = ""
    reference: str = ""

    def having(self, *roles: Role) -> list[Case]:
        """Return the cases on the given sides of the split."""
        return [case for case in self.cases if case.role in roles]

    def digest(self) -> str:
        """Tell one set of training cases from another by their content, whatever their files are called."""
        return digest_of(sorted(case.content for case in self.having("train")))

    def by_name(self) -> dict[str, Case]:
        """Map each case's id to it, and each other name that `case_id` may find on a prediction for it alone.

        A prediction is named after its scan, with the folders that tell that from its namesakes.
        """
        others = defaultdict(set)
        for case in self.cases:
            for image in case.images[:1]:
                for name, depth in product({case_id(image), CHANNEL.sub("", case_id(image))}, range(MOST_FOLDERS)):
                    others["_".join([*image.parent.parts[len(image.parent.parts) - depth :], name])].add(case)
        return {name: same.pop() for name, same in others.items() if len(same) == 1} | {c.id: c for c in self.cases}

    def held_out(self) -> list[Case]:
        """Return the test cases or, failing those, the validation cases."""
        if cases := self.having("test") or self.having("validation"):
            return cases
        raise UserError("The data set has neither test nor validation cases, so there is nothing to score.")


def named(values: Iterable[int], names: Mapping[int, str]) -> dict[int, str]:
    """Return label values in order, each with its name or, failing that, its number."""
    return {value: names.get(value, f"label {value}") for value in sorted(values)}


def case_id(path: Path) -> str:
    """Return what the names of an image and its label share: 0001 for img0001 and label0001, x for x and x_gt."""
    if path.is_dir() and is_picture(path):  # the masks of one picture
        return path.parent.name
    return plain_name(split_ending(path)[0])


def plain_name(name: str) -> str:
    """Return a file's name without the words that mark it as an image or as a label."""
    return BCV_START.sub("", LABEL_ENDINGS.sub("", normalize("NFC", name)))


def image_files(folder: Path) -> list[Path]:
    """List the images in a folder itself, with each DICOM series in it. Pictures among volumes are left out."""
    files = [file.path for file in Tree(folder, depth=1).files if file.path == folder or "/" not in file.name]
    return [path for path in files if not is_picture(path)] or files


def by_case(paths: Iterable[Path]) -> dict[str, Path]:
    """Map each file's case to that file. Two files of one case are an error."""
    cases = [Case(case_id(path), (), path) for path in paths]
    if faults := repeated_cases(cases):
        raise UserError("\n".join(faults))
    return {case.id: case.label for case in cases}


def repeated_cases(cases: Iterable[Case]) -> list[str]:
    """Return a fault for each case that has the id of an earlier one."""
    first: dict[str, Case] = {}
    return [
        f"{first[case.id].label} and {case.label} are the same case, '{case.id}'. Rename or remove one."
        for case in cases
        if first.setdefault(case.id, case) is not case
    ]
