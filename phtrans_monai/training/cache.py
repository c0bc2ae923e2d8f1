"""Preprocessed cases on disk, made on first use and, if large, read through memory maps."""

import hashlib
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from monai.transforms import Compose, RandomizableTrait
from monai.utils import ensure_tuple
from numpy.lib import format as npy
from scipy.ndimage import find_objects
from torch.utils.data import Dataset

from ..base.errors import UserError
from ..base.files import atomic, remove_partials, writing
from ..base.progress import in_parallel
from ..base.ranks import rank, world_size
from ..images.files import source_files
from ..images.geometry import IGNORED
from ..transforms.preprocessing import grid_of

VERSION = 1  # raise when a transform's result changes
IN_MEMORY = 2**29  # bytes; a smaller data set is read once, and kept
PLACES = 5_000  # voxels kept of each class, on which patches can be centred


class CachedDataset(Dataset):
    """{"image", "label"} paths, as tensors after `transform`. A changed file or transform gets a new entry."""

    def __init__(self, data: Sequence[Mapping[str, Any]], transform: Compose, cache_dir: str | Path) -> None:
        if any(isinstance(step, RandomizableTrait) for step in transform.transforms):
            raise UserError("`preprocessing` is cached, so it cannot be random. Put that step in `train#augmentation`.")
        self.data, self.transform = data, transform
        self.folders = [Path(cache_dir) / _key(sample, transform) for sample in data]
        # Each process starts on a share of its own, and then finds the others' done.
        order = sorted(range(len(data)), key=lambda index: (index - rank()) % world_size())
        in_parallel(self._store, [index for index in order if not self._is_whole(index)], "Preprocessing")
        size = sum(path.stat().st_size for folder in self.folders for path in folder.glob("[!.]*.npy"))
        self._read: Callable[[Path], np.ndarray] = (
            cache(np.load) if size <= IN_MEMORY else partial(np.load, mmap_mode="c")
        )

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(self.array(index, name)) for name in ("image", "label", "spacing")}

    def array(self, index: int, name: str) -> np.ndarray:
        """One of "image" or "label" (channels, *grid), "spacing", or "places": rows of (class, *voxel).

        Only a case with ignored voxels has places of class 0. They come first, and stand for all its labelled voxels.
        """
        path = self.folders[index] / f"{name}.npy"
        try:
            return self._read(path)
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{path} is damaged or gone. Delete its folder, and run the same command again.") from error

    def _is_whole(self, index: int) -> bool:
        return (self.folders[index] / "image.npy").exists()  # it is written last

    def _store(self, index: int) -> None:
        folder = self.folders[index]
        with ExitStack() as stack:
            with writing(folder):
                stack.enter_context(FileLock(folder / ".lock"))
            if self._is_whole(index):
                return
            remove_partials(folder)
            sample: Any = self.transform(self.data[index])
            image, label = sample["image"].as_tensor().float().numpy(), sample["label"].as_tensor().byte().numpy()
            arrays = {"places": _places(label[0]), "spacing": grid_of(sample["image"]).spacing, "label": label}
            for name, array in (arrays | {"image": image}).items():
                _save(np.ascontiguousarray(array), folder / f"{name}.npy")


def _save(array: np.ndarray, path: Path) -> None:
    """`np.save` can lose the end of a file on a full disk without a word."""
    with atomic(path) as unfinished, unfinished.open("wb") as file:
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
        file.write(array.data)


def _places(label: np.ndarray) -> np.ndarray:
    rng, rows = np.random.default_rng(0), [np.empty((0, 4), int)]

    def add(index: int, inside: np.ndarray, corner: Sequence[int]) -> None:
        voxels = np.flatnonzero(inside) if inside.any() else np.zeros(1, int)
        chosen = rng.choice(voxels, min(PLACES, len(voxels)), replace=False)
        rows.append(np.insert(np.column_stack(np.unravel_index(chosen, inside.shape)) + corner, 0, index, axis=1))

    boxes = dict(enumerate(find_objects(label), start=1))
    if boxes.pop(IGNORED, None):
        add(0, label != IGNORED, [0, 0, 0])
    for index, box in boxes.items():
        if box is not None:
            add(index, label[box] == index, [side.start for side in box])
    return np.concatenate(rows).astype(np.int32)


def file_states(sample: Mapping[str, Any]) -> list[tuple[str, int, int]]:
    """The path, size and time of every file of a case."""
    scans = [Path(path).resolve() for path in (*ensure_tuple(sample["image"]), sample["label"])]
    paths = [path for scan in scans for path in (scan, *source_files(scan))]
    try:
        return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _key(sample: Mapping[str, Any], transform: Compose) -> str:
    files = file_states(sample)
    pickler = pickle.Pickler(buffer := io.BytesIO(), protocol=4)
    pickler.fast = True  # equal values then give equal bytes, whichever of them are the same object
    try:
        pickler.dump((VERSION, files, transform.transforms))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"`preprocessing` is cached under its pickled steps, and one cannot be pickled ({error}). In place of a "
            "lambda or a local function, name one that can be imported."
        ) from error
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:24]
