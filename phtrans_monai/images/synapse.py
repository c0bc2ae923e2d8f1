"""TransUNet's preprocessed copy of BCV, turned back into Hounsfield units and BCV's label values.

One file holds both image and label: a slice (x, y) in NumPy's format, or a volume (z, x, y) in HDF5.
"""

import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ..base.errors import UserError
from .geometry import Grid, Volume
from .limits import checked_grid, reading, require_bytes

ENDINGS = (".npy.h5", ".npz")
NAME = re.compile(r"case\d+(_slice\d+)?", re.IGNORECASE)
WINDOW = (-125, 275)  # the HU that became 0 and 1
ORGANS = (8, 4, 3, 2, 6, 11, 1, 7)  # BCV's values of the labels 1 to 8
AFFINE = np.diag([-0.76, 0.76, 3, 1])  # the files have none: BCV's usual axes and spacing
KIND = "TransUNet's preprocessed Synapse"


def read_image(path: Path) -> Volume:
    data = _array(path, "image").astype(np.float32)
    if data.min() < -1e-3 or data.max() > 1 + 1e-3:
        raise UserError(
            f"{path} has intensities from {data.min():g} to {data.max():g}, but those of {KIND} are from 0 to 1. "
            "Use the scans that it was made from."
        )
    return Volume(data * (WINDOW[1] - WINDOW[0]) + WINDOW[0], AFFINE.copy())


def read_labels(path: Path) -> Volume:
    data = _array(path, "label")
    if not np.isin(data, range(len(ORGANS) + 1)).all():
        raise UserError(
            f"{path} has labels up to {data.max():g}, but those of {KIND} are the whole numbers from 0 to "
            f"{len(ORGANS)}. Use the scans that it was made from."
        )
    return Volume(np.array([0, *ORGANS], np.uint8)[data.astype(np.uint8)], AFFINE.copy())


def read_grid(path: Path, key: str = "image") -> Grid:
    import h5py

    with reading(path, KIND):
        if path.suffix.lower() == ".npz":
            with ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
                np.lib.format.read_magic(file)
                (x, y), z = np.lib.format.read_array_header_1_0(file)[0], 1
        else:
            with h5py.File(path) as file:
                z, x, y = file[key].shape
    grid = checked_grid(path, (x, y, z), AFFINE.copy())
    require_bytes(path, x * y * z, compressed=True)
    return grid


def _array(path: Path, key: str) -> np.ndarray:
    import h5py

    x, y, z = read_grid(path, key).shape
    with reading(path, KIND), (np.load if path.suffix.lower() == ".npz" else h5py.File)(path) as file:
        return np.moveaxis(file[key][:].reshape(1, z, x, y), 1, -1)
