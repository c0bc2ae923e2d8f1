"""What a data set consists of, and how its files are found and named."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..base.errors import UserError
from ..images.nifti import read_grid, split_ending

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

    @property
    def patient(self) -> str:
        """Frames of one cine scan, named as in ACDC, belong to one patient."""
        return re.sub(r"_frame\d+$", "", self.id)

    def as_sample(self) -> dict[str, object]:
        return {"image": [str(path) for path in self.images], "label": str(self.label)}


@dataclass(frozen=True)
class DataSet:
    """Labelled cases, with the names of label values and of channels where the layout gives them."""

    layout: str
    cases: Sequence[Case]
    label_names: dict[int, str] = field(default_factory=dict)
    modalities: Sequence[str] = ()

    def having(self, *roles: Role) -> list[Case]:
        return [case for case in self.cases if case.role in roles]

    def digest(self) -> str:
        """Tells one set of training cases from another, by names and shapes, wherever the files lie."""
        cases = sorted((case.id, read_grid(case.images[0]).shape) for case in self.having("train"))
        return hashlib.sha256(json.dumps(cases).encode()).hexdigest()[:16]

    def held_out(self) -> list[Case]:
        """The test cases or, failing those, the validation cases."""
        if cases := self.having("test") or self.having("validation"):
            return cases
        raise UserError("The data set has neither test nor validation cases, so there is nothing to score.")


def case_id(path: Path) -> str:
    """The part of a name that an image and its label share: 0001 for img0001 and label0001, x for x and x_gt."""
    return BCV_START.sub("", LABEL_ENDING.sub("", split_ending(path)[0]))


def image_files(folder: Path, pattern: str = "*") -> list[Path]:
    """The images that match `pattern`, without the hidden files that archives and editors leave."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if split_ending(path)[1]
        and not path.is_dir()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )


def by_case(paths: Iterable[Path]) -> dict[str, Path]:
    named = [(case_id(path), path) for path in paths]
    for name, count in Counter(name for name, _ in named).items():
        if count > 1:
            twins = " and ".join(str(path) for other, path in named if other == name)
            raise UserError(f"{twins} are the same case, '{name}'. Rename or remove one.")
    return dict(named)
