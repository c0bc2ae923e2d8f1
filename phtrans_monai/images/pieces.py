"""Counting the voxels and the connected pieces of every label at once.

The work is done on runs of equal voxels, of which anatomy has few, so it takes a fraction of the time that labelling
each voxel would.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .geometry import bounding_box


@dataclass(frozen=True)
class LabelCounts:
    """Voxels and pieces by label value. Voxels belong to one piece if they touch, even at a corner."""

    piece_sizes: dict[int, list[int]]  # the voxels of each piece, largest first
    foreground_pieces: int  # of all labels taken as one

    @property
    def voxels(self) -> dict[int, int]:
        return {value: sum(sizes) for value, sizes in self.piece_sizes.items()}

    @property
    def pieces(self) -> dict[int, int]:
        return {value: len(sizes) for value, sizes in self.piece_sizes.items()}


def count_labels(labels: np.ndarray) -> LabelCounts:
    """Count the voxels and pieces of each value above 0 in a 3D label map."""
    labels = labels.transpose(np.argsort(np.abs(labels.strides))[::-1].tolist())  # runs then lie along memory
    padded = np.pad(labels[bounding_box(labels)], 1)
    starts, stops, values = _runs(padded.ravel())
    if not len(values):
        return LabelCounts({}, 0)
    pairs = _touching(starts, stops, row=padded.shape[2], plane=padded[0].size)
    first, second = values[pairs]
    piece_of_run = _components(pairs[:, first == second], len(values))
    piece_values = values[np.unique(piece_of_run, return_index=True)[1]]
    sizes = np.bincount(piece_of_run, stops - starts).astype(int)
    by_value = {value: sizes[piece_values == value] for value in np.unique(piece_values).tolist()}
    return LabelCounts(
        piece_sizes={value: np.sort(sizes)[::-1].tolist() for value, sizes in by_value.items()},
        foreground_pieces=int(_components(pairs, len(values)).max()) + 1,
    )


def count_touched(mask: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    """Count the pieces of a boolean 3D mask that is not empty, and those of them that share a voxel with `other`."""
    padded = np.pad(mask, 1)
    starts, stops, _ = _runs(padded.ravel())
    piece_of_run = _components(_touching(starts, stops, row=padded.shape[2], plane=padded[0].size), len(starts))
    shared, _, _ = _runs(np.pad(mask & other, 1).ravel())
    return int(piece_of_run.max()) + 1, len(np.unique(piece_of_run[np.searchsorted(starts, shared, side="right") - 1]))


def _runs(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the start, stop and value of each run of foreground in an array that begins and ends with 0."""
    edges = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    foreground = np.flatnonzero(flat[edges])
    return edges[foreground], edges[foreground + 1], flat[edges[foreground]]


def _touching(starts: np.ndarray, stops: np.ndarray, *, row: int, plane: int) -> np.ndarray:
    """Return the pairs of runs that touch, as (2, pairs). `row` and `plane` are the strides of the flat array."""
    pairs = []
    for offset in (0, row, plane - row, plane, plane + row):
        first = np.searchsorted(stops, starts + offset)
        counts = np.searchsorted(starts, stops + offset, side="right") - first
        runs = np.repeat(np.arange(len(starts)), counts)
        pairs.append([runs, (first - np.cumsum(counts) + counts)[runs] + np.arange(len(runs))])
    return np.concatenate(pairs, axis=1)


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
