"""What a header may claim. Every format asks here before it reads a voxel."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL.Image import DecompressionBombError

from ..base.errors import UserError
from .geometry import MOST_VOXELS, Grid, format_shape

MOST_PIXELS = 150_000_000  # Pillow itself stops at 179 million
SPACINGS = (1e-5, 100.0)  # mm: from ten nanometres to ten times a thick slice
DEFLATE = 1032  # the most that gzip and zlib can shrink anything


def checked_grid(path: Path | str, shape: Sequence[int], affine: np.ndarray) -> Grid:
    """The grid of a file whose `shape` may have fewer than three axes, or go on with frames and channels."""
    if min(shape) < 1 or math.prod(shape) > MOST_VOXELS:
        raise UserError(
            f"{path} claims {format_shape(tuple(shape))} voxels; a scan may have from 1 to {MOST_VOXELS:,}."
        )
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UserError(f"{path} has no usable geometry: its affine is {affine[:3].tolist()}. Export the scan again.")
    grid = Grid((*shape, 1, 1)[:3], affine)
    if any(not SPACINGS[0] <= step <= SPACINGS[1] for step in grid.spacing[np.array(grid.shape) > 1]):
        raise UserError(
            f"{path} claims a spacing of {format_shape(grid.spacing)} mm; it may be from {SPACINGS[0]:g} to "
            f"{SPACINGS[1]:g} mm. Correct the header's spacing or its units."
        )
    return grid


def require_pixels(path: Path, size: tuple[int, int]) -> None:
    if math.prod(size) > MOST_PIXELS:
        raise _too_many_pixels(path)


def require_bytes(path: Path, claimed: int, compressed: bool = False) -> None:
    """Refuse a file that cannot hold the `claimed` bytes."""
    if claimed > (size := path.stat().st_size) * (DEFLATE if compressed else 1):
        raise UserError(
            f"Cannot read {path}: it has {size:,} bytes, too few for the {claimed:,} that its header claims.\n"
            "Copy or download the file again."
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file when a decoder fails. Damaged files raise a dozen kinds of error."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except DecompressionBombError as error:
        raise _too_many_pixels(path) from error
    except Exception as error:
        reason = " ".join(str(error).split()).rpartition("ERROR: ")[2]  # ITK starts with places in its own source
        raise UserError(f"Cannot read {path} as {kind}: {reason}\nCopy or download the file again.") from error


def _too_many_pixels(path: Path) -> UserError:
    return UserError(f"{path} has more than the {MOST_PIXELS:,} pixels that a picture may have. Cut it into tiles.")
