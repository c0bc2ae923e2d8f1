"""Spacing, patch, strides and kernels, after nnU-Net's rules."""

import math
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
    block: tuple[int, ...] = ()  # These voxels are folded into channels before the first resolution.

    @property
    def window(self) -> list[int]:
        """An attention window that tiles the coarsest grid, and so every grid, where a good size does."""
        largest = 8 if len(self.patch) == 2 else 7
        grid = (self.patch // np.prod([*self.strides, self.block or [1] * len(self.patch)], axis=0)).tolist()
        tiling = [[size for size in range(SMALLEST_GRID, largest + 1) if length % size == 0] for length in grid]
        return [max(sizes, default=min(length, SMALLEST_GRID)) for length, sizes in zip(grid, tiling, strict=True)]


def median_spacing(fingerprint: Fingerprint) -> np.ndarray:
    """Return the scans' median spacing or, across few and thick slices, its tenth percentile."""
    spacings = np.array([case.spacing for case in fingerprint.cases])
    shape = np.median([case.shape for case in fingerprint.cases], axis=0)
    spacing = np.median(spacings, axis=0)
    thick = int(spacing.argmax())
    finest_others, fewest_others = np.delete(spacing, thick).max(), np.delete(shape, thick).min()
    if spacing[thick] > ANISOTROPIC * finest_others and ANISOTROPIC * shape[thick] < fewest_others:
        spacing[thick] = max(np.percentile(spacings[:, thick], 10), finest_others)
    return spacing


def labelled_extent(fingerprint: Fingerprint) -> np.ndarray:
    """Return the median size of the box around all labels, in mm."""
    return np.median([case.extent for case in fingerprint.cases if case.volumes], axis=0)


def coarsened(spacing: np.ndarray, voxel: float) -> np.ndarray:
    """Let the finer axes of a spacing grow until a voxel has the size `voxel`."""
    spacing = spacing.copy()
    while spacing.prod() < voxel:
        spacing[spacing < 1.5 * spacing.min()] *= 1.03
    return spacing.round(3)


def target_spacing(fingerprint: Fingerprint, dims: int, voxels: int) -> np.ndarray:
    """Choose the spacing of the last `dims` axes, starting from the median.

    It grows while a patch of `voxels` spans less than half of the labelled region along each axis, as long as the
    smallest label stays well resolved.
    """
    spacing = median_spacing(fingerprint)
    smallest = min(
        np.median([case.volumes[value] for case in fingerprint.cases if value in case.volumes])
        for value in fingerprint.values
    )
    for_the_view = np.prod(labelled_extent(fingerprint)[-dims:] / 2) / voxels
    return coarsened(spacing[-dims:], min(for_the_view, smallest / LEAST_LABEL_VOXELS / spacing[:-dims].prod()))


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
    cells = np.where(patch < whole, np.rint(patch / stride), np.ceil(patch / stride - 0.01)).clip(1).astype(int)
    return Pyramid((cells * stride).tolist(), np.array(strides).tolist(), np.maximum.accumulate(kernels).tolist())


def folded_pyramid(whole: np.ndarray, spacing: np.ndarray, voxels: int, levels: int, block: tuple[int, ...]) -> Pyramid:
    """Do the same for a network that first folds each `block` of voxels into channels."""
    inner = pyramid(whole / block, spacing * block, voxels // math.prod(block), levels)
    return Pyramid(np.multiply(inner.patch, block).tolist(), inner.strides, inner.kernels, block)
