"""Scans that are already in memory."""

from typing import Any

import numpy as np

from ..base.errors import UserError
from . import pictures
from .geometry import Volume
from .limits import checked_grid


def from_array(array: np.ndarray, affine: Any = None) -> Volume:
    """Copy a volume, (x, y, z) or (x, y, z, channels), or without an `affine` a picture with its rows first."""
    if not np.isfinite(array).all():
        raise UserError("The array holds NaN or infinity. Replace those values, for example with its lowest.")
    if affine is None and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        return pictures.from_pixels(np.atleast_3d(array)[..., :3])
    if np.shape(affine) != (4, 4) or array.ndim not in (3, 4):
        raise UserError(
            f"An array of shape {array.shape} is neither a picture, (rows, columns) or (rows, columns, 3), nor a "
            "volume with its 4 × 4 `affine` from voxel indices to RAS millimetres."
        )
    grid = checked_grid("The array", array.shape, np.array(affine, float))
    return Volume(np.moveaxis(array.reshape(*grid.shape, -1), -1, 0).astype(np.float32), grid.affine)
