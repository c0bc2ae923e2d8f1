"""Weighing a 3D network's field of view against its resolution, where a small patch cannot have both."""

from typing import NamedTuple

import numpy as np

from .anatomy import find_organs, reach_beyond, typical_thickness
from .fingerprint import Fingerprint
from .grids import coarsened, labelled_extent, median_shape, median_spacing

BLOCK = (1, 2, 2)  # These voxels become channels, so that the network runs on a quarter of the places.
FOLDED_VOXELS = 2.8  # A folded patch with this many times the voxels takes a little less time.
WIDE_VIEW = 2.5  # A patch should span this many times the extent of the labels, or else the whole scan.
KEYHOLE = 1.5  # A patch that would need this many times its voxels for that is too narrow.
COARSE_VIEW = 1.2  # The coarse stage sees this many times the extent of the labels at once.
MARGIN = 16.0  # The fine stage works this many mm further from the organs than any training label has reached.
FARTHEST = 0.2  # A label that reaches beyond the organs by this share of the extent could lie anywhere.


class Trust(NamedTuple):
    """What the training labels let a fine stage take from a coarse one."""

    organs: list[int]  # The coarse stage finds these labels reliably.
    unbroken: list[int]  # These organs are one piece in every case.
    margin: list[int] | None  # All labels lie within these mm of the organs' largest pieces; with None, anywhere.


class CoarseStage(NamedTuple):
    """A stage that sees all labels at once."""

    spacing: np.ndarray
    trust: Trust


def is_keyhole(fingerprint: Fingerprint, voxels: int) -> bool:
    """Tell whether a patch of `voxels` at the scans' own spacing would see too little of the labelled region."""
    return bool(_wide_view(fingerprint) > KEYHOLE * voxels * median_spacing(fingerprint).prod())


def wide_spacing(fingerprint: Fingerprint, voxels: int, coarseness: float) -> np.ndarray:
    """Coarsen the spacing until `voxels` hold a wide view, or a voxel is `coarseness` times as thick as the labels."""
    side = coarseness * typical_thickness([case.shapes for case in fingerprint.cases])
    return coarsened(median_spacing(fingerprint), min(_wide_view(fingerprint) / voxels, side**3))


def coarse_stage(fingerprint: Fingerprint, view: np.ndarray, voxels: int) -> CoarseStage | None:
    """Plan a first stage of `voxels`, if the labels outgrow the fine stage's `view` in mm and prove it safe.

    It is safe if in every case all labels lie close to the organs. One lesion far from them rules it out.
    """
    extent = labelled_extent(fingerprint)
    if (extent <= view).all():
        return None
    spacing = coarsened(median_spacing(fingerprint), (COARSE_VIEW * extent).prod() / voxels)
    organs = find_organs([case.shapes for case in fingerprint.cases], float(spacing.prod()))
    trust = trust_in(organs, fingerprint)
    return CoarseStage(spacing, trust) if trust.margin else None


def trust_in(organs: list[int], fingerprint: Fingerprint) -> Trust:
    """Measure which of `organs` are always one piece, and how far any label reaches beyond them."""
    cases = [case.shapes for case in fingerprint.cases]
    unbroken = [organ for organ in organs if all(case[organ].pieces == 1 for case in cases if organ in case)]
    reach = np.max([reach_beyond(organs, case.shapes, case.extent) for case in fingerprint.cases], axis=0).clip(0)
    is_near = (reach <= FARTHEST * labelled_extent(fingerprint)).all()
    return Trust(organs, unbroken, np.ceil(reach + MARGIN).astype(int).tolist() if is_near else None)


def _wide_view(fingerprint: Fingerprint) -> float:
    """Return the volume in mm³ that a patch should span."""
    return float(np.minimum(median_shape(fingerprint, np.ones(3)), WIDE_VIEW * labelled_extent(fingerprint)).prod())
