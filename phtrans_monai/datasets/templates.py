"""Turning the paths of one case's files into patterns that may fit all cases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations_with_replacement, product, takewhile

from .trees import Entry

WORD = re.compile(r"[^ _.-]+")
SPLIT_WORD = re.compile(r"(?<![A-Za-z])(?i:train(ing)?|val(id|idation)?|test(ing)?)(?![a-z])|(?<=[a-z])(Tr|Va|Ts)$")
FEW = 6  # files of a case, each of which may be the only one wanted


def possible_case_names(stem: str) -> set[str]:
    """Return each run of words, and each number, in the folders and the name of a file."""
    names = set(re.findall(r"\d+", stem))
    for part in stem.split("/"):
        words = list(WORD.finditer(part))
        names |= {part[first.start() : last.end()] for first, last in combinations_with_replacement(words, 2)}
    return names


def whole_word(text: str) -> re.Pattern[str]:
    """Match `text` where it is not part of a longer number or word."""

    def kind(character: str) -> str:
        return r"\d" if character.isdigit() else r"[^\W\d_]" if character.isalpha() else "\0"

    return re.compile(f"(?<!{kind(text[0])}){re.escape(text)}(?!{kind(text[-1])})", re.IGNORECASE)


def common_start(names: Iterable[str]) -> str:
    """Return the whole words with which all names begin, and the separator after them."""
    columns = zip(*(re.findall(r"[^ _.-]*[ _.-]", name) for name in names), strict=False)
    return "".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))


def templates(name: str, scans: Sequence[Entry], masks: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    """Yield patterns for images and labels, supposing that these files have the name of the first mask's case.

    Folders in which both its scan and that mask lie become fields, {group0} and so on, since other cases may lie in
    others. Files that have the name but lie elsewhere belong to namesakes.
    """
    folders = masks[0].stem.split("/")[:-1]
    shared = max(([folder for folder in folders if folder in _folders(scan)] for scan in scans), key=len)
    word = whole_word(name)
    fields = {folder: f"{{group{index}}}" for index, folder in enumerate(shared) if not word.search(folder)}

    def patterns(files: Sequence[Entry], varying: str) -> set[str]:
        near = [file for file in files if set(shared) <= set(_folders(file))]
        stems = [_with_fields(file.stem, word, fields) for file in near]
        return {pattern for family in _families(stems) if (pattern := _merged(family, varying))}

    labels = patterns(masks, "{label}")
    parts = {pattern + "{part}" for pattern in labels if not pattern.endswith("}")}
    yield from product(sorted(patterns(scans, "{channel}")), sorted(labels | parts))


def _folders(file: Entry) -> list[str]:
    return file.stem.split("/")[:-1]


def _with_fields(stem: str, case: re.Pattern[str], fields: dict[str, str]) -> list[str]:
    *folders, name = (case.sub("\0", part) for part in stem.split("/"))
    with_splits = [SPLIT_WORD.sub("{split}", folder, count=1) for folder in folders]
    folders = [new if new != old else fields.get(old, old) for old, new in zip(folders, with_splits, strict=True)]
    return [part.replace("\0", "{case}") for part in (*folders, name)]


def _families(stems: list[list[str]]) -> list[list[list[str]]]:
    """Return the files that may go together: each alone, those of one folder, and those at one depth."""
    groups = defaultdict(list)
    for index, parts in enumerate(stems):
        for key in (index if len(stems) <= FEW else None, tuple(parts[:-1]), str(len(parts))):
            groups[key].append(parts)
    return [family for key, family in groups.items() if key is not None]


def _merged(family: list[list[str]], varying: str) -> str | None:
    """Return one pattern for several files, with the field `varying` in place of the words in which they differ."""
    pattern: list[str] = []
    for names in map(set, zip(*family, strict=True)):
        if len(names) == 1:
            pattern += names
            continue
        start = common_start(names)
        end = common_start(name[len(start) :][::-1] for name in names)[::-1]
        middles = [name[len(start) : len(name) - len(end)] for name in names]
        if not all(middles) or any("{" in middle for middle in middles):
            return None
        pattern.append(start + varying + end)
    return "/".join(pattern)
