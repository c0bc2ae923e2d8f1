"""Preprocessed cases on disk, made on first use and, if large, read through memory maps."""

import hashlib
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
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
from ..base.files import atomic, read_json, remove_partials, write_json, writing
from ..base.progress import in_parallel, say
from ..base.ranks import rank, world_size
from ..images.files import source_files
from ..images.geometry import IGNORED
from ..transforms.preprocessing import grid_of

VERSION = 2  # raise when a transform's result changes
IN_MEMORY = 2**29  # bytes; a smaller data set is read once, and kept
PLACES = 5_000  # voxels kept of each class, on which patches can be centred
ARRAYS = ("places", "spacing", "label", "image")
CHECKSUMS = "checksums.json"  # of an entry's arrays; it is written last


class CachedDataset(Dataset):
    """Cases as tensors after `transform`, which runs once for each and is remembered on disk.

    An entry is found by the content of its case and by the transform, so moved data keep theirs and changed data get a
    new one. Each entry is checked against its checksums before use, and a damaged one is made again.

    Args:
        data: For each case, the paths of its "image" and "label". Without a "content" digest, the files are hashed.
        transform: The preprocessing, which must not be random.
        cache_dir: The folder of the entries, which any number of processes may share.
    """

    def __init__(self, data: Sequence[Mapping[str, Any]], transform: Compose, cache_dir: str | Path) -> None:
        if any(isinstance(step, RandomizableTrait) for step in transform.transforms):
            raise UserError("`preprocessing` is cached, so it cannot be random. Put that step in `train#augmentation`.")
        self.data, self.transform = data, transform
        steps = _pickled(transform)
        contents = in_parallel(_content_of, data, "Hashing")
        self.folders = [Path(cache_dir, hashlib.sha256(steps + each.encode()).hexdigest()[:24]) for each in contents]
        # Each process starts on a share of its own, and then finds the others' done.
        order = sorted(range(len(data)), key=lambda index: (index - rank()) % world_size())
        in_parallel(self._provide, order, "Preprocessing")
        size = sum(path.stat().st_size for folder in self.folders for path in folder.glob("[!.]*.npy"))
        self._read: Callable[[Path], np.ndarray] = (
            cache(np.load) if size <= IN_MEMORY else partial(np.load, mmap_mode="c")
        )

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(self.array(index, name)) for name in ("image", "label", "spacing")}

    def array(self, index: int, name: str) -> np.ndarray:
        """Return a case's "image" or "label" (channels, *grid), its "spacing", or "places", rows of (class, *voxel).

        Only a case with ignored voxels has places of class 0. They come first, and stand for all its labelled voxels.
        """
        path = self.folders[index] / f"{name}.npy"
        try:
            return self._read(path)
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{path} is damaged or gone. Run the same command again, which rebuilds it.") from error

    def _provide(self, index: int) -> None:
        """Make an entry unless a sound one is there, or another process makes it meanwhile."""
        folder = self.folders[index]
        if _is_sound(folder):
            return
        with ExitStack() as stack:
            with writing(folder):
                stack.enter_context(FileLock(folder / ".lock"))
            if _is_sound(folder):
                return
            if (folder / CHECKSUMS).exists():
                say(f"The cache entry {folder} is damaged, and is made again.")
            remove_partials(folder)
            for name, array in zip(ARRAYS, self._preprocess(index), strict=True):
                _save(np.ascontiguousarray(array), folder / f"{name}.npy")
            write_json(folder / CHECKSUMS, _checksums(folder))

    def _preprocess(self, index: int) -> tuple[np.ndarray, ...]:
        sample: Any = self.transform(self.data[index])
        image, label = sample["image"].as_tensor().float().numpy(), sample["label"].as_tensor().byte().numpy()
        return _places(label[0]), grid_of(sample["image"]).spacing, label, image


def _is_sound(folder: Path) -> bool:
    with suppress(OSError, UserError):
        return read_json(folder / CHECKSUMS) == _checksums(folder)
    return False


def _checksums(folder: Path) -> dict[str, str]:
    return {name: _file_digest(folder / f"{name}.npy") for name in ARRAYS}


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _save(array: np.ndarray, path: Path) -> None:
    """Write an array as `np.save` does. That function can lose the end of a file on a full disk without a word."""
    with atomic(path) as unfinished, unfinished.open("wb") as file:
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
        file.write(array.data)


def _places(label: np.ndarray) -> np.ndarray:
    """Choose voxels of each class on which patches can be centred, as rows of (class, *voxel)."""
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


def _content_of(sample: Mapping[str, Any]) -> str:
    """Return the digest that a checked case brings, or else one of its files, as when a host gives bare paths."""
    if "content" in sample:
        return sample["content"]
    masks = sample.get("masks", ())
    scans = [*ensure_tuple(sample["image"]), sample["label"], *(path for path, _ in masks)]
    try:
        digests = [[_file_digest(path) for path in source_files(Path(scan)) if not path.is_dir()] for scan in scans]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return repr((digests, [values for _, values in masks]))


def _pickled(transform: Compose) -> bytes:
    pickler = pickle.Pickler(buffer := io.BytesIO(), protocol=4)
    pickler.fast = True  # equal values then give equal bytes, whichever of them are the same object
    try:
        pickler.dump((VERSION, transform.transforms))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"`preprocessing` is cached under its pickled steps, and one cannot be pickled ({error}). In place of a "
            "lambda or a local function, name one that can be imported."
        ) from error
    return buffer.getvalue()
