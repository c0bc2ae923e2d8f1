"""Saying in words which post-processing a model has."""

from collections.abc import Mapping, Sequence
from typing import Any


def describe_postprocessing(groups: Sequence[Sequence[int]], labels: Mapping[Any, str]) -> str:
    """Return a sentence on the `groups` of label values that keep only their largest piece, named by `labels`."""
    if not groups:
        return "Post-processing: none. Every piece that the network finds is kept."
    names = {int(value): name for value, name in labels.items()}
    structures = [" + ".join(names.get(value, f"label {value}") for value in group) for group in groups]
    return f"Post-processing: only the largest piece is kept of {', and of '.join(structures)}."
