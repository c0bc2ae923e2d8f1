"""Resizing volumes. A spline resize is linear and separable, so it is one banded matrix product per axis."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..base.errors import UserError
from ..images.geometry import Grid, Volume, bounding_box, cut

ANISOTROPIC = 3.0  # nnU-Net takes the nearest slice when spacings differ by more than this
NNUNET_NEAREST = -1  # an order like 0, whose ties between two slices fall as nnU-Net's rounding errors decide
BAND = 64  # output rows per matrix product; each block reads only the inputs near it


def spline_orders(order: int, *grids: Grid) -> list[int]:
    """Return `order` for each axis, but nearest neighbour across the slices of the first anisotropic grid."""
    for grid in grids:
        spacing = grid.spacing
        if spacing.max() > ANISOTROPIC * spacing.min() and min(grid.shape) > 1:
            coarsest = np.isclose(spacing, spacing.max())
            return [0 if coarse and coarsest.sum() == 1 else order for coarse in coarsest]
    return [order] * 3


def nnunet_orders(order: int, *grids: Grid) -> list[int]:
    """Return the orders that `spline_orders` does, with nnU-Net's own nearest neighbour."""
    return [each or NNUNET_NEAREST for each in spline_orders(order, *grids)]


def resize_places(old: int, new: int, order: int) -> np.ndarray:
    """Return where each new voxel of a line is read among the old ones. The edges stay, and end values repeat."""
    if order == NNUNET_NEAREST:
        return np.floor((np.arange(new) + 0.5) * (old / new) - 0.5 + 0.5)
    places = (np.arange(new) + 0.5) * old / new - 0.5
    return np.floor(places + 0.5) if order == 0 else places.clip(0, old - 1) if order == 1 else places


@lru_cache(maxsize=64)
def resize_matrix(old: int, new: int, order: int) -> Tensor:
    """Return the (new, old) matrix that resizes a line."""
    places = resize_places(old, new, order)
    if order < 2:
        matrix = np.maximum(0, 1 - np.abs(places[:, None] - np.arange(old)))
    else:
        columns = [ndimage.map_coordinates(impulse, [places], order=order, mode="nearest") for impulse in np.eye(old)]
        matrix = np.stack(columns, axis=1)
    return torch.from_numpy(np.where(np.abs(matrix) < 1e-8, 0, matrix)).float()


def resize_image(image: Tensor, shape: Sequence[int], orders: Sequence[int]) -> Tensor:
    """Resize (channels, *old) to (channels, *shape), as scipy's `zoom(grid_mode=True, mode="nearest")` does."""
    for axis in np.argsort(np.divide(shape, image.shape[1:])).tolist():  # the axis that shrinks most goes first
        if image.shape[axis + 1] != shape[axis]:
            image = _along(image, resize_matrix(image.shape[axis + 1], shape[axis], orders[axis]), axis + 1)
    return image


def clip_overshoot(resized: Tensor, image: Tensor, orders: Sequence[int]) -> Tensor:
    """Clip a resized image in place to the range of each channel or, across thick slices, of each slice."""
    smooth = [axis + 1 for axis, order in enumerate(orders) if order > 0]
    shape = [1 if order > 0 else length for order, length in zip(orders, resized.shape[1:], strict=True)]
    low, high = (resize_image(bound(smooth, keepdim=True), shape, orders) for bound in (image.amin, image.amax))
    return resized.clamp_(low, high)


def resize_labels(labels: np.ndarray, shape: Sequence[int], orders: Sequence[int]) -> np.ndarray:
    """Give each label the voxels where its interpolated mask reaches one half, working inside its bounding box."""
    if labels.shape == tuple(shape):
        return labels
    matrices = [resize_matrix(*sizes) for sizes in zip(labels.shape, shape, orders, strict=True)]
    result = np.zeros(shape, labels.dtype)
    for value, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        mask, target = torch.from_numpy(labels[box] == value).float(), []
        for axis, (matrix, side) in enumerate(zip(matrices, box, strict=True)):
            rows, _ = bounding_box(matrix[:, side].numpy() != 0)
            mask = _along(mask, matrix[rows, side], axis)
            target.append(rows)
        result[*target][mask.numpy() >= 0.5] = value
    return result


def resample_onto(volume: Volume, grid: Grid, order: int) -> Volume:
    """Undo any flips, permutations, crops and resizes that led from `grid` to `volume`. What is lost becomes 0."""
    result = Volume(np.zeros((len(volume.data), *grid.shape), volume.data.dtype), grid.affine)
    turned = result.turned_like(volume.grid)
    corner, size = covered_box(turned.grid, volume.grid)
    orders = spline_orders(order, Grid(tuple(size.tolist()), turned.affine), volume.grid)
    resized = resize_image(torch.from_numpy(volume.data), size.tolist(), orders).numpy()
    turned.data[:] = cut(resized, -corner, turned.grid.shape)
    return result


def covered_box(scan: Grid, source: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the corner and size of the box in `scan` that `source` spans. Their axes must point the same way."""
    to_scan = np.linalg.solve(scan.affine, source.affine)
    step, first = np.diag(to_scan)[:3], to_scan[:3, 3]
    if not np.allclose(to_scan[:3, :3], np.diag(step), atol=1e-4):
        raise UserError(
            f"Cannot restore from {source} to {scan}. `preprocessing` may flip, permute, crop, pad and resize a scan, "
            "but not rotate it."
        )
    return np.rint(first - step / 2 + 0.5).astype(int), np.rint(step * source.shape).astype(int)


def _along(array: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply every line along `axis` by `matrix`."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    lines = array.reshape(before.numel(), array.shape[axis], after.numel())
    result = lines.new_empty(len(lines), len(matrix), after.numel())
    for start in range(0, len(matrix), BAND):
        rows = slice(start, start + BAND)
        _, near = bounding_box(matrix[rows].numpy() != 0)
        if after.numel() == 1:
            result[:, rows, 0] = lines[:, near, 0] @ matrix[rows, near].T
        else:
            result[:, rows] = matrix[rows, near] @ lines[:, near]
    return result.reshape(*before, len(matrix), *after)
