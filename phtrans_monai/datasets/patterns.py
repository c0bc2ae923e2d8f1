"""Patterns such as {case}/ct.nii.gz, which say where a data set keeps its images and its labels."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ..base.errors import UserError, suggest
from .cases import Role
from .trees import Entry

SPLITS: dict[str, Role] = {
    **dict.fromkeys(["training", "train", "tr"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "va"], "validation"),
    **dict.fromkeys(["testing", "test", "ts"], "test"),
}
FIELDS = ("case", "channel", "label", "patient", "split", "group", "part")
SPECIAL = re.compile(r"(\*\*/|\*|\{[^{}]*\})")


class Hit(NamedTuple):
    """A file that matches a pattern, with the text of each field in the order in which the fields stand."""

    path: Path
    fields: dict[str, str]


@dataclass(frozen=True)
class Pattern:
    """A path relative to the data's folder, with wildcards and fields. Without an ending, it takes any format.

    `*` stands for any text in one name, and `**/` for any folders. A field may say what it matches, as in {case:\\d+}.
    """

    text: str

    def __post_init__(self) -> None:
        if Path(self.text).is_absolute() or ".." in self.text.split("/"):
            raise UserError(f"The pattern '{self.text}' leads out of the data's folder. Give it relative to that.")
        for name in self.fields:
            if name not in FIELDS and not re.fullmatch(r"group\d+", name):
                raise UserError(f"The pattern '{self.text}' has the unknown field {{{name}}}. {suggest(name, FIELDS)}")
        if "case" not in self.fields:
            raise UserError(f"The pattern '{self.text}' needs {{case}} in it, as in '{{case}}/ct.nii.gz'.")

    @cached_property
    def fields(self) -> list[str]:
        names = (piece[1:-1].partition(":")[0] for piece in SPECIAL.findall(self.text) if piece.startswith("{"))
        return list(dict.fromkeys(names))

    def hits(self, entries: Iterable[Entry], cases: Container[str] = ()) -> list[Hit]:
        """Match each entry. {case} takes as much as it can, unless taking as little gives one of the known `cases`."""
        longest, shortest = self._regex("[^/]+"), self._regex("[^/]+?")
        hits = []
        for entry in entries:
            if match := longest.fullmatch(entry.stem) or longest.fullmatch(entry.name):
                other = shortest.fullmatch(match.string) if cases and match["case"] not in cases else None
                hits.append(Hit(entry.path, (other if other and other["case"] in cases else match).groupdict()))
        return hits

    def _regex(self, case: str) -> re.Pattern[str]:
        usual = {"case": case, "split": "|".join(SPLITS), "part": r"(?:[ _-]?\d+)?"}
        regex, seen = "", set()
        for index, piece in enumerate(SPECIAL.split(normalize("NFC", self.text).removeprefix("./").rstrip("/"))):
            name, _, own = piece[1:-1].partition(":")
            if index % 2 == 0:
                regex += re.escape(piece.replace("\\", "/"))
            elif piece.startswith("*"):
                regex += "[^/]*" if piece == "*" else "(?:[^/]+/)*"
            else:
                regex += f"(?P={name})" if name in seen else f"(?P<{name}>{own or usual.get(name, '[^/]+')})"
                seen.add(name)
        try:
            return re.compile(regex, re.IGNORECASE)
        except re.error as error:
            raise UserError(
                f"In the pattern '{self.text}', a field has a faulty regular expression: {error}."
            ) from error
