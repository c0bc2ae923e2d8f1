"""Arrays that live in a temporary file once they are large, so that memory does not grow with them."""

import math
import mmap
import shutil
import tempfile
from collections.abc import Sequence
from weakref import WeakSet

import numpy as np

from .errors import UserError

IN_MEMORY = 2**28  # bytes

_mapped: WeakSet[mmap.mmap] = WeakSet()


def scratch_zeros(shape: Sequence[int]) -> np.ndarray:
    """Zeros in float32."""
    size, folder = 4 * math.prod(shape), tempfile.gettempdir()
    if size <= IN_MEMORY:
        return np.zeros(shape, np.float32)
    if shutil.disk_usage(folder).free < size:
        raise UserError(f"This scan needs {size / 1e9:.1f} GB of free space in {folder}. Set TMPDIR to a larger disk.")
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        _mapped.add(pages := mmap.mmap(file.fileno(), size))
    return np.frombuffer(pages, np.float32).reshape(shape)


def release_scratch() -> None:
    """Hand the pages that were touched back to the system's file cache. Their content stays."""
    for pages in _mapped if hasattr(mmap, "MADV_DONTNEED") else ():
        pages.madvise(mmap.MADV_DONTNEED)
