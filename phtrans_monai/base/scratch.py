"""Arrays that live in a temporary file once they are large, so that memory does not grow with them."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakSet

import numpy as np

from .errors import UserError
from .files import writing

IN_MEMORY = 2**28  # bytes

_mapped: WeakSet[mmap.mmap] = WeakSet()


def scratch_zeros(shape: Sequence[int]) -> np.ndarray:
    """Return an array of zeros in float32."""
    size, folder = 4 * math.prod(shape), tempfile.gettempdir()
    if size <= IN_MEMORY:
        return np.zeros(shape, np.float32)
    if shutil.disk_usage(folder).free < size:
        raise UserError(f"This scan needs {size / 1e9:.1f} GB of free space in {folder}. Set TMPDIR to a larger disk.")
    with writing(Path(folder)), tempfile.TemporaryFile() as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # If the disk filled up under a sparse file, the process would be killed.
            os.posix_fallocate(file.fileno(), 0, size)
        _mapped.add(pages := mmap.mmap(file.fileno(), size))
    return np.frombuffer(pages, np.float32).reshape(shape)


def release_scratch() -> None:
    """Hand the pages that were touched back to the system's file cache. Their content stays."""
    for pages in _mapped if hasattr(mmap, "MADV_DONTNEED") else ():
        pages.madvise(mmap.MADV_DONTNEED)
