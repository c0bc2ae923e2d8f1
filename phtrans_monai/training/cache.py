"""Preprocessed cases on disk, made on first use and read through memory maps."""

import hashlib
import io
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose, RandomizableTrait
from monai.utils import ensure_tuple
from scipy.ndimage import find_objects
from torch.utils.data import Dataset

from ..base.errors import UserError
from ..base.files import atomic
from ..base.progress import in_parallel
from ..transforms.preprocessing import grid_of

VERSION = 1  # raise when a transform's result changes
PLACES = 5_000  # voxels kept of each class, on which patches can be centred


class CachedDataset(Dataset):
    """{"image", "label"} paths, as tensors after `transform`. A changed file or transform gets a new entry."""

    def __init__(self, data: Sequence[Mapping[str, Any]], transform: Compose, cache_dir: str | Path) -> None:
        if any(isinstance(step, RandomizableTrait) for step in transform.transforms):
            raise UserError("`preprocessing` is cached, so it cannot be random. Put that step in `train#augmentation`.")
        self.data, self.transform = data, transform
        self.folders = [Path(cache_dir) / _key(sample, transform) for sample in data]
        missing = [index for index, folder in enumerate(self.folders) if not (folder / "image.npy").exists()]
        in_parallel(self._store, missing, "Preprocessing")

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(self.array(index, name)) for name in ("image", "label", "spacing")}

    def array(self, index: int, name: str) -> np.ndarray:
        """One of "image" or "label" (channels, *grid), "spacing", or "places": rows of (class, *voxel)."""
        return np.load(self.folders[index] / f"{name}.npy", mmap_mode="c")

    def _store(self, index: int) -> None:
        sample: Any = self.transform(self.data[index])
        image, label = sample["image"].as_tensor().float().numpy(), sample["label"].as_tensor().byte().numpy()
        spacing = grid_of(sample["image"]).spacing
        # The image comes last, and so marks the entry as whole.
        for name, array in {"places": _places(label[0]), "spacing": spacing, "label": label, "image": image}.items():
            with atomic(self.folders[index] / f"{name}.npy") as partial:
                np.save(partial, np.ascontiguousarray(array))


def _places(label: np.ndarray) -> np.ndarray:
    rng, rows = np.random.default_rng(0), [np.empty((0, 4), int)]
    for index, box in enumerate(find_objects(label), start=1):
        if box is not None:
            inside = label[box] == index
            voxels = np.flatnonzero(inside)
            chosen = rng.choice(voxels, min(PLACES, len(voxels)), replace=False)
            places = np.column_stack(np.unravel_index(chosen, inside.shape)) + np.array([side.start for side in box])
            rows.append(np.insert(places, 0, index, axis=1))
    return np.concatenate(rows).astype(np.int32)


def _key(sample: Mapping[str, Any], transform: Compose) -> str:
    paths = [Path(path).resolve() for path in (*ensure_tuple(sample["image"]), sample["label"])]
    paths += sorted(paths[-1].glob("*"))  # a label may be a folder of masks
    try:
        files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    pickler = pickle.Pickler(buffer := io.BytesIO(), protocol=4)
    pickler.fast = True  # equal values then give equal bytes, whichever of them are the same object
    pickler.dump((VERSION, files, transform.transforms))
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:24]
