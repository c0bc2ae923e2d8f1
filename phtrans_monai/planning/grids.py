"""Spacing, patch, strides and kernels, after nnU-Net's rules."""

from dataclasses import dataclass

import numpy as np

from ..transforms.resample import ANISOTROPIC
from .fingerprint import Fingerprint

SMALLEST_GRID = 4
LEAST_LABEL_VOXELS = 300


@dataclass(frozen=True)
class Pyramid:
    """A patch, with a kernel for each resolution and a stride between each two."""

    patch: list[int]
    strides: list[list[int]]
    kernels: list[list[int]]

    @property
    def window(self) -> list[int]:
        """An attention window that tiles the coarsest grid, and so every grid, where a good size does."""
        largest = 8 if len(self.patch) == 2 else 7
        grid = (self.patch // np.prod(self.strides, axis=0)).tolist()
        tiling = [[size for size in range(SMALLEST_GRID, largest + 1) if length % size == 0] for length in grid]
        return [max(sizes, default=min(length, SMALLEST_GRID)) for length, sizes in zip(grid, tiling, strict=True)]


def target_spacing(fingerprint: Fingerprint, dims: int, voxels: int) -> np.ndarray:
    """Choose the median spacing of the last `dims` axes, with two exceptions.

    Across few, thick slices it is the tenth percentile. And it grows while a patch of `voxels` spans less than half
    of the labelled region along each axis, as long as the smallest label stays well resolved.
    """
    spacings = np.array([case.spacing for case in fingerprint.cases])
    shape = np.median([case.shape for case in fingerprint.cases], axis=0)
    spacing = np.median(spacings, axis=0)
    thick = int(spacing.argmax())
    finest_others, fewest_others = np.delete(spacing, thick).max(), np.delete(shape, thick).min()
    if spacing[thick] > ANISOTROPIC * finest_others and ANISOTROPIC * shape[thick] < fewest_others:
        spacing[thick] = max(np.percentile(spacings[:, thick], 10), finest_others)

    extent = np.median([case.extent[-dims:] for case in fingerprint.cases if case.volumes], axis=0)
    smallest = min(
        np.median([case.volumes[value] for case in fingerprint.cases if value in case.volumes])
        for value in fingerprint.values
    )
    moving = spacing[-dims:]  # a view
    while np.prod(extent / moving / 2) > voxels and smallest / spacing.prod() > LEAST_LABEL_VOXELS:
        moving[moving < 1.5 * moving.min()] *= 1.03
    return moving.round(3)


def median_shape(fingerprint: Fingerprint, spacing: np.ndarray) -> np.ndarray:
    """Return the median size of the scans along their last axes, in voxels of `spacing`."""
    return np.median([(case.shape * case.spacing)[-len(spacing) :] for case in fingerprint.cases], axis=0) / spacing


def pyramid(whole: np.ndarray, spacing: np.ndarray, voxels: int, levels: int) -> Pyramid:
    """Cut the shape `whole` along its longest side in mm down to `voxels`, and halve it towards cubic voxels."""
    patch = whole.copy()
    while patch.prod() > voxels:
        patch[(patch * spacing * (patch > 2 * SMALLEST_GRID)).argmax()] -= 1

    stride, strides, kernels = np.ones(len(spacing), int), [], []
    while True:
        voxel = spacing * stride
        kernels.append(np.where(voxel < 2 * voxel.min(), 3, 1))
        long = patch / stride >= 2 * SMALLEST_GRID
        if len(kernels) >= 3 and (len(kernels) == levels or not long.any()):
            break
        long = long if long.any() else patch == patch.max()  # tiny scans still get three resolutions
        strides.append(np.where(long & (voxel < 2 * voxel[long].min()), 2, 1))
        stride = stride * strides[-1]
    cells = np.where(patch < whole, np.rint(patch / stride), np.ceil(patch / stride - 1e-6)).clip(1).astype(int)
    return Pyramid((cells * stride).tolist(), np.array(strides).tolist(), np.maximum.accumulate(kernels).tolist())
