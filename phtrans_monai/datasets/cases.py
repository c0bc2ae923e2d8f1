"""What a data set consists of, and how its files are found and named."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..base.errors import UserError
from ..base.progress import listing
from ..images.files import is_picture, read_grid, split_ending

Role = Literal["train", "validation", "test", "unused"]

CHANNEL = re.compile(r"_\d{4}$")
LABEL_ENDING = re.compile(r"[_-](gt|seg|segmentation|mask|labels?)$", re.IGNORECASE)
BCV_START = re.compile(r"^(img|label)(?=\d+$)")


@dataclass(frozen=True)
class Case:
    id: str
    images: tuple[Path, ...]
    label: Path
    role: Role = "train"
    video: str = ""

    @property
    def patient(self) -> str:
        """Frames of one cine scan, named as in ACDC, belong to one patient, and so do those of one video."""
        return self.video or re.sub(r"_frame\d+$", "", self.id)

    def as_sample(self) -> dict[str, object]:
        return {"image": [str(path) for path in self.images], "label": str(self.label)}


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

    def having(self, *roles: Role) -> list[Case]:
        return [case for case in self.cases if case.role in roles]

    def digest(self) -> str:
        """Tells one set of training cases from another, by names and shapes, wherever the files lie."""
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
    if path.is_dir():  # the masks of one picture
        return path.parent.name
    return BCV_START.sub("", LABEL_ENDING.sub("", split_ending(path)[0]))


def image_files(folder: Path, pattern: str = "*") -> list[Path]:
    """The images that match `pattern`, without the hidden files that archives and editors leave.

    Pictures that lie among volumes are screenshots and the like, and are left out too.
    """
    files = sorted(
        path
        for path in folder.glob(pattern)
        if split_ending(path)[1]
        and not path.is_dir()
        and not path.stem.endswith("_superpixels")  # they come with ISIC's pictures
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )
    return [path for path in files if not is_picture(path)] or files


def by_case(paths: Iterable[Path]) -> dict[str, Path]:
    ids = [(case_id(path), path) for path in paths]
    for name, count in Counter(name for name, _ in ids).items():
        if count > 1:
            twins = " and ".join(str(path) for other, path in ids if other == name)
            raise UserError(f"{twins} are the same case, '{name}'. Rename or remove one.")
    return dict(ids)


def pair(images: Iterable[Path], labels: Iterable[Path], role: Role = "train") -> list[Case]:
    label_of = by_case(labels)
    channels = defaultdict(list)
    for name, path in by_case(images).items():
        channels[name if name in label_of else CHANNEL.sub("", name)].append(path)
    alone = {
        "Images without a label": [paths[0] for name, paths in channels.items() if name not in label_of],
        "Labels without an image": [path for name, path in label_of.items() if name not in channels],
    }
    if problems := [f"{kind}: {listing(paths)}." for kind, paths in alone.items() if paths]:
        raise UserError("\n".join([*problems, "Add the missing files, or move these out of the data set."]))
    return [Case(name, tuple(channels[name]), label, role) for name, label in label_of.items()]
