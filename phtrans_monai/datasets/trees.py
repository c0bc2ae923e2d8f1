"""Listing the images in and below a folder."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ..base.progress import listing
from ..images import dicom
from ..images.files import is_picture, is_scan, split_ending

LITTER = (".", "__MACOSX")  # how the names of hidden files and folders begin
DEEPEST = 32  # folders


class Entry(NamedTuple):
    """An image, or a folder that stands for one. Its `name` is its path from the tree's root, with forward slashes."""

    path: Path
    name: str
    stem: str  # the name without the ending of an image


class Tree:
    """The images below a folder, which is walked once. The slices of a DICOM series count as their folder."""

    def __init__(self, root: Path, paths: list[Path] | None = None, depth: int = DEEPEST) -> None:
        self.root = root
        self.files = [self.entry(path) for path in (sorted(_walk(root, set(), depth)) if paths is None else paths)]

    def entry(self, path: Path) -> Entry:
        name = normalize("NFC", "/".join(path.parts[len(self.root.parts) :]))
        return Entry(path, name, name[: len(name) - len(split_ending(path)[1])])

    @cached_property
    def pictures(self) -> set[Path]:
        return {file.path for file in self.files if is_picture(file.path)}

    @cached_property
    def dicom(self) -> set[Path]:
        return {file.path for file in self.files if split_ending(file.path)[1].lower() in ("", *dicom.ENDINGS)}

    @cached_property
    def picture_folders(self) -> list[Entry]:
        """The folders that may stand for one label map, with a picture for each slice or each object."""
        return [self.entry(folder) for folder in sorted({path.parent for path in self.pictures} - {self.root})]

    def inside(self) -> "Tree | None":
        """Return the tree of the one folder that holds everything, as an archive's own folder does."""
        tops = {file.name.partition("/")[0] if "/" in file.name else "" for file in self.files}
        if len(tops) != 1 or "" in tops:
            return None
        paths = [file.path for file in self.files]
        return Tree(self.root / paths[0].parts[len(self.root.parts)], paths)


def summarise(files: Iterable[Entry], most: int = 5) -> str:
    """List files briefly, with one example for all those whose names differ only in their numbers."""
    examples: dict[str, str] = {}
    counts = Counter(examples.setdefault(re.sub(r"\d+", "", file.name), file.name) for file in files)
    return listing([name if count == 1 else f"{count} like {name}" for name, count in counts.most_common()], most)


def _walk(folder: Path, above: set[Path], depth: int) -> Iterator[Path]:
    """Follow links to folders too, but not those that lead back to a folder `above`."""
    if (real := folder.resolve()) in above:
        return
    _, folders, names = next(os.walk(folder), ("", [], []))
    yield from _images(folder, names)
    for name in folders:
        if depth and not name.startswith(LITTER):
            yield from _walk(folder / name, above | {real}, depth - 1)


def _images(folder: Path, names: list[str]) -> list[Path]:
    """Return the images among a folder's files, with the folder itself in place of the slices of a series."""
    paths = [folder / name for name in names if not name.startswith(LITTER)]
    paths = [path for path in paths if not path.stem.endswith("_superpixels")]  # they come with ISIC's pictures
    others = [path for path in paths if split_ending(path)[1].lower() not in ("", *dicom.ENDINGS)]
    if len(others) == len(paths):
        return others
    if dicom.is_series(folder):
        return [folder, *others]
    return [path for path in paths if is_scan(path) or dicom.is_segmentation(path)]
