"""A synthetic abdominal CT with its labels, for the demo and for tests.

Positions are RAS millimetres from the middle of the body: x points right, y to the front and z to the head.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec
from nibabel.orientations import apply_orientation, inv_ornt_aff
from scipy.ndimage import gaussian_filter

from ..images.geometry import Volume
from ..images.nifti import write_volume
from .published import BCV_TEST, BCV_TRAIN

Vector = tuple[float, float, float]
Grid = Sequence[np.ndarray]  # the x, y and z of every voxel


class Organ(NamedTuple):
    name: str
    hounsfield: float
    lobes: list[tuple[Vector, Vector]]  # the centres and radii of ellipsoids, which merge smoothly


# By BCV's label ids, each drawn over those before it. The contrast is exaggerated, so that a network learns in minutes.
ORGANS = {
    6: Organ("liver", 110, [((74, 6, 48), (47, 62, 62)), ((22, 46, 62), (56, 30, 38))]),
    1: Organ("spleen", 160, [((-94, -20, 52), (24, 38, 44))]),
    7: Organ("stomach", 400, [((-60, 36, 40), (30, 27, 38)), ((-28, 52, 0), (32, 19, 21))]),
    2: Organ("right kidney", 210, [((68, -36, -56), (25, 24, 46))]),
    3: Organ("left kidney", 265, [((-66, -38, -42), (25, 24, 46))]),
    4: Organ("gallbladder", 0, [((54, 46, -6), (21, 23, 29))]),
    8: Organ("aorta", 330, [((-12, -2, 0), (15, 15, np.inf))]),
}
AIR, FAT, MUSCLE, BONE = -1000, -100, 50, 600
NOISE = 10
FIELD_OF_VIEW = np.array([330, 256, 240])


def write_phantoms(folder: Path) -> None:
    """Thirty phantoms in BCV's layout, numbered as BCV's scans are, so that the papers' split applies."""
    for number in (*BCV_TRAIN, *BCV_TEST):
        ct, labels, affine = make_phantom(number)
        for kind, array in (("img", ct), ("label", labels)):
            path = folder / "RawData" / "Training" / kind / f"{kind}{number:04}.nii.gz"
            write_volume(path, Volume(array[None], affine))


def make_phantom(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A scan in Hounsfield units (int16), its labels (uint8) and their RAS affine.

    Anatomy, contrast, spacing and the order and direction of the stored axes all vary with the seed.
    """
    rng = np.random.default_rng(seed)
    spacing = rng.uniform((3.5, 5.0), (4.5, 7.0)).round(2)[[0, 0, 1]]
    shape = (FIELD_OF_VIEW / spacing).round().astype(int)
    origin = -spacing * (shape - 1) / 2
    grid = _deform(np.ix_(*(origin[axis] + spacing[axis] * np.arange(shape[axis]) for axis in range(3))), rng)

    ct, labels = _trunk(grid), np.zeros(shape, np.uint8)
    for label, organ in ORGANS.items():
        shift, growth = rng.uniform(-4, 4, 3), rng.uniform(0.92, 1.08, 3)
        inside = sum(_closeness(grid, centre + shift, radii * growth) ** 2 for centre, radii in organ.lobes) > 1
        ct[inside], labels[inside] = organ.hounsfield + rng.uniform(-8, 8), label
    # Gas in the stomach, as in real scans, keeps fat and bile apart in a window that is taken from labelled voxels.
    ct[(labels == 7) & (_closeness(grid, (-60, 48, 42), (21, 13, 26)) > 1)] = AIR
    ct = gaussian_filter(ct, 0.35) + rng.normal(0, NOISE, shape)

    storage = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    affine = from_matvec(np.diag(spacing), origin) @ inv_ornt_aff(storage, shape)
    ct, labels = (np.ascontiguousarray(apply_orientation(array, storage)) for array in (ct, labels))
    return ct.round().astype(np.int16), labels, affine


def _deform(grid: Grid, rng: np.random.Generator) -> Grid:
    """Give the patient a build and a posture: a stretch and a gentle wave along each axis."""
    waves = [np.sin(axis / rng.uniform(35, 60) + rng.uniform(0, 2 * np.pi)) for axis in grid]
    return [axis * rng.uniform(0.97, 1.08) + 3 * (waves[i - 1] + waves[i - 2]) for i, axis in enumerate(grid)]


def _closeness(grid: Grid, centre: Vector | np.ndarray, radii: Vector | np.ndarray) -> np.ndarray:
    """Above 1 inside an ellipsoid, and falling with the square of the distance."""
    x, y, z = ((axis - middle) / radius for axis, middle, radius in zip(grid, centre, radii, strict=True))
    return 1 / (x**2 + y**2 + z**2)


def _trunk(grid: Grid) -> np.ndarray:
    """Everything but the organs: fat under the skin, the muscle wall, ribs, back muscles and spine."""
    x, y, z = grid

    def column(centre_x: float, centre_y: float, radius_x: float, radius_y: float) -> np.ndarray:
        """Mirrored about the midline."""
        return np.hypot((abs(x) - centre_x) / radius_x, (y - centre_y) / radius_y) < 1

    depth = (abs(x / 152) ** 2.5 + abs(y / 114) ** 2.5) ** 0.4  # 0 in the middle and 1 on the skin
    ribs = (abs(depth - 0.88) < 0.025) & ((z + 0.5 * y) % 34 < 12) & (z > 0) & (y < 60)
    vertebrae = z % 36 < 27
    layers = [
        (depth < 1, FAT),
        (abs(depth - 0.88) < 0.04, MUSCLE),
        (ribs, BONE),
        (column(28, -80, 26, 18) | column(0, -44, 22, 19), MUSCLE),
        (vertebrae & (column(0, -44, 22, 19) | column(0, -68, 15, 13) | column(0, -84, 5, 14)), BONE),
        (column(0, -67, 8, 7), MUSCLE),
    ]
    ct = np.full(x.shape, AIR, np.float32)
    for inside, hounsfield in layers:
        ct[inside] = hounsfield
    return ct
