"""What a header may claim, and what to tell the user when a file cannot be read.

Every format asks here before it reads a voxel.
"""

import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unicodedata import normalize

import numpy as np
from PIL.Image import DecompressionBombError

from ..base.errors import UserError
from .geometry import MOST_VOXELS, Grid, format_shape

MOST_PIXELS = 150_000_000  # Pillow itself stops at 179 million
SPACINGS = (1e-5, 100.0)  # mm: from ten nanometres to ten times a thick slice
DEFLATE = 1032  # the most that gzip and zlib can shrink anything
MILLIMETRES = {  # by the spellings of each unit; ImageJ escapes the micro sign
    "|pixels?|mm|millimet(er|re)s?": 1.0,
    r"(u|μ|\\u00b5)m|microns?|micromet(er|re)s?": 1e-3,
    "nm|nanomet(er|re)s?": 1e-6,
    "cm|centimet(er|re)s?": 10.0,
    "m|met(er|re)s?": 1e3,
    "in|inch(es)?": 25.4,
}
DAMAGE = re.compile(r"truncat|corrupt|damaged|broken|empty file|crc|checksum|failed to read|expected \d+", re.I)
COPY_AGAIN = "The file is damaged or incomplete. Copy or download it again."


def checked_grid(path: Path | str, shape: Sequence[int], affine: np.ndarray) -> Grid:
    """Return the grid of a file whose `shape` may have fewer than three axes, or go on with frames and channels."""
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


def millimetres_per(unit: str, path: Path) -> float:
    """Return the length of a unit that the header of `path` names. A header that names none is in millimetres."""
    for spellings, length in MILLIMETRES.items():
        if re.fullmatch(spellings, normalize("NFKC", unit).strip().lower()):
            return length
    raise UserError(f"{path} gives its spacing in '{unit}', which is no unit known here. Save it with mm or microns.")


def require_pixels(path: Path, size: tuple[int, int]) -> None:
    """Refuse a picture with more pixels than the limit."""
    if math.prod(size) > MOST_PIXELS:
        raise _too_many_pixels(path)


def require_bytes(path: Path, claimed: int, compressed: bool = False) -> None:
    """Refuse a file that cannot hold the `claimed` bytes."""
    if claimed > (size := path.stat().st_size) * (DEFLATE if compressed else 1):
        raise UserError(
            f"Cannot read {path}: it has {size:,} bytes, too few for the {claimed:,} that its header claims.\n"
            + COPY_AGAIN
        )


@contextmanager
def reading(path: Path, kind: str, hint: str = "") -> Iterator[None]:
    """Turn a decoder's error into a UserError that names the file.

    Only an error that shows damage gets the advice to copy the file again. A sound file may be misnamed, or in a
    variant that the decoder lacks; `hint` is a further sentence for that case.
    """
    try:
        yield
    except (UserError, MemoryError):
        raise
    except DecompressionBombError as error:
        raise _too_many_pixels(path) from error
    except (FileNotFoundError, PermissionError) as error:
        reason = f"{error.strerror}: {error.filename}" if error.filename else error
        raise UserError(f"Cannot read {path}. {reason}") from error
    except Exception as error:  # decoders raise a dozen kinds
        reason = " ".join(str(error).split()).rpartition("ERROR: ")[2]  # ITK starts with places in its own source
        is_damaged = isinstance(error, EOFError | zlib.error) or DAMAGE.search(reason.replace(str(path), ""))
        advice = f"Check that its ending matches its format, or save it again from a program that opens it. {hint}"
        raise UserError(
            f"Cannot read {path} as {kind}: {reason}\n{COPY_AGAIN if is_damaged else advice.strip()}"
        ) from error


def _too_many_pixels(path: Path) -> UserError:
    return UserError(f"{path} has more than the {MOST_PIXELS:,} pixels that a picture may have. Cut it into tiles.")
