"""The post-processing that models have chosen."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .record import Record


def shared_postprocessing(folders: Sequence[Path]) -> list[list[int]]:
    """Return the groups of label values of which every one of these models keeps only the largest piece."""
    first, *others = (Record.load(folder).keep_largest for folder in folders)
    return [group for group in first if all(group in groups for groups in others)]


def describe_postprocessing(groups: Sequence[Sequence[int]], labels: Mapping[Any, str]) -> str:
    """Return a sentence on the `groups` of label values that keep only their largest piece, named by `labels`."""
    if not groups:
        return "Post-processing: none. Every piece that the network finds is kept."
    names = {int(value): name for value, name in labels.items()}
    structures = [" + ".join(names.get(value, f"label {value}") for value in group) for group in groups]
    return f"Post-processing: only the largest piece is kept of {', and of '.join(structures)}."
