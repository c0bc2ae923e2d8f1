"""TIFF files, through tifffile: plain, ImageJ and OME. A stack is a volume, and one plane is a picture."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ..base.errors import UserError
from ..base.files import atomic, read_json
from .geometry import Grid, Volume
from .limits import checked_grid, millimetres_per, reading, require_pixels

ENDINGS = (".tif", ".tiff")
PLANE, COLOUR = "XY", "CS"  # tifffile's letters for columns and rows, and for channels and samples
ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

logging.getLogger("tifffile").setLevel(logging.ERROR)  # it warns of every private tag that it cannot parse


@dataclass(frozen=True)
class Contents:
    """The images of an open file, with the length of each of their axes by tifffile's letter."""

    file: tifffile.TiffFile
    series: Sequence[tifffile.TiffPageSeries]
    sizes: dict[str, int]

    @property
    def depth(self) -> str:
        """The axis that slices run along: Z or, in a file without one, time or the pages. It is empty for a picture."""
        axes = [axis for axis, size in self.sizes.items() if size > 1 and axis not in PLANE + COLOUR]
        return "Z" if "Z" in axes else "".join(axes[:1])

    @property
    def shape(self) -> tuple[int, ...]:
        """Columns, rows, slices, and all other axes as channels."""
        grid = [self.sizes.get(axis, 1) for axis in (*PLANE, self.depth)]
        return *grid, math.prod(self.sizes.values()) // max(1, math.prod(grid))

    @property
    def alpha(self) -> int | None:
        """The index of the sample that the file declares to be alpha, if any."""
        page = self.series[0].keyframe
        return page.samplesperpixel - 1 if page.extrasamples and page.extrasamples[-1] in ALPHA else None

    def decode(self) -> np.ndarray:
        """Return (channels, columns, rows, slices)."""
        arrays = [series.asarray() for series in self.series]
        array = (np.stack(arrays) if len(arrays) > 1 else arrays[0]).reshape(*self.sizes.values())
        spatial = [list(self.sizes).index(axis) for axis in PLANE + self.depth]
        return np.moveaxis(array, spatial, range(-len(spatial), 0)).reshape(-1, *self.shape[:3])


def is_stack(path: Path) -> bool:
    """Tell a volume from a picture. A file that cannot be opened counts as a picture, and fails when it is read."""
    try:
        with _opened(path) as contents:
            return bool(contents.depth)
    except UserError:
        return False


def read_image(path: Path) -> Volume:
    volume = read_labels(path)
    return Volume(volume.data.astype(np.float32, copy=False), volume.affine)


def read_labels(path: Path) -> Volume:
    with _opened(path) as contents:
        grid = _grid(contents, path)
        return Volume(contents.decode(), grid.affine)


def read_grid(path: Path) -> Grid:
    with _opened(path) as contents:
        return _grid(contents, path)


def read_pixels(path: Path) -> tuple[np.ndarray, int] | None:
    """Return a picture's (rows, columns, channels), upright, and its bits for each sample.

    The result is None where the samples are not what a viewer shows, as with a palette or transparency. Pillow
    interprets those.
    """
    with _opened(path) as contents:
        page, is_plain = contents.series[0].keyframe, "C" not in contents.sizes
        require_pixels(path, (page.imagewidth, page.imagelength))
        checked_grid(path, contents.shape, np.eye(4))
        is_direct = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.bitspersample > 1
        if is_plain and (not is_direct or (contents.alpha is not None and page.bitspersample == 8)):
            return None
        pixels = contents.decode()[..., 0].T
        if is_plain and contents.alpha is not None and np.ptp(pixels[..., -1]) == 0:  # else it is data called alpha
            pixels = pixels[..., :-1]
        return _upright(pixels, page.tags.valueof("Orientation", 1)), page.bitspersample


def read_notes(path: Path) -> list[str]:
    """Say what of the file is left out."""
    with _opened(path) as contents:
        notes = []
        if len(contents.series) < len(contents.file.series):
            notes.append("The file holds several images of different kinds. Only the first is read.")
        page = contents.series[0].keyframe
        if contents.alpha is not None and page.bitspersample == 8 and set(contents.sizes) <= set("XYS"):
            require_pixels(path, (page.imagewidth, page.imagelength))
            if np.ptp(contents.decode()[contents.alpha]):
                notes.append(
                    "The last channel is tagged as transparency, so it is no input. If it is data, save the file "
                    "without that tag, as tifffile's `photometric='minisblack', planarconfig='contig'` does."
                )
        return notes


def write(path: Path, data: np.ndarray, like: Path | Grid, mark: str) -> None:
    """Write (*grid) or (*grid, frames) as an ImageJ stack that carries its spacing."""
    x, y, z = (like if isinstance(like, Grid) else read_grid(like)).spacing.tolist()
    metadata = {"axes": "TZYX"[-data.ndim :], "spacing": z, "unit": "mm"}
    with atomic(path) as partial:
        options: dict[str, Any] = {"compression": "zlib", "resolution": (1 / x, 1 / y), "software": mark}
        tifffile.imwrite(partial, data.T, imagej=True, metadata=metadata, **options)


def read_mark(path: Path) -> str:
    with _opened(path) as contents:
        return contents.file.pages.first.software


def source_files(path: Path) -> list[Path]:
    """List the file itself and, if there is one, the JSON file in which nnU-Net's layout gives its spacing."""
    names = dict.fromkeys([path.stem, re.sub(r"_\d{4}$", "", path.stem)])
    return [path, *(file for name in names if (file := path.with_name(f"{name}.json")).is_file())]


@contextmanager
def _opened(path: Path) -> Iterator[Contents]:
    """Open a file. Like planes that were appended one by one, each as an image of its own, form a stack."""
    with reading(path, "TIFF"), tifffile.TiffFile(path) as file:
        first, *others = file.series
        sizes = dict(zip(first.axes, first.shape, strict=True))
        if len(sizes) < first.ndim:
            raise UserError(f"{path} does not say what its {first.ndim} axes are. Save it as ImageJ or OME-TIFF.")
        are_alike = all((other.shape, other.dtype) == (first.shape, first.dtype) for other in others)
        if others and are_alike and set(sizes) <= set(PLANE + COLOUR):
            yield Contents(file, file.series, {"I": len(file.series), **sizes})
        else:
            yield Contents(file, [first], sizes)


def _grid(contents: Contents, path: Path) -> Grid:
    """TIFF records no orientation, so the axes are those that ITK's viewers give it."""
    spacing = _spacing_beside(path) or _spacing_within(contents, path)
    return checked_grid(path, contents.shape, np.diag([-spacing[0], -spacing[1], spacing[2], 1.0]))


def _spacing_beside(path: Path) -> list[float] | None:
    for file in source_files(path)[1:]:
        match read_json(file):
            case {"spacing": [int() | float() as z, int() | float() as y, int() | float() as x]} if min(x, y, z) > 0:
                return [x, y, z]
            case {"spacing": other}:
                raise UserError(
                    f'{file} gives the spacing {other}. Write it as in "spacing": [2.0, 0.5, 0.5], z first.'
                )
    return None


def _spacing_within(contents: Contents, path: Path) -> list[float]:
    """Read the spacing in mm from OME's or ImageJ's metadata. The resolution of a plain TIFF is only for printing."""
    file = contents.file
    pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels") if file.ome_metadata else None
    if pixels is not None and "PhysicalSizeX" in pixels.attrib:
        keys = [key if key in pixels.attrib else "PhysicalSizeX" for key in (f"PhysicalSize{axis}" for axis in "XYZ")]
        return [float(pixels.attrib[key]) * millimetres_per(pixels.get(f"{key}Unit", "um"), path) for key in keys]
    if (imagej := file.imagej_metadata) and imagej.keys() & {"unit", "spacing"}:
        steps = [*(1 / (count or 1) for count in file.pages.first.resolution), abs(imagej.get("spacing") or 1)]
        units = [imagej.get(key, imagej.get("unit", "")) for key in ("unit", "yunit", "zunit")]
        return [step * millimetres_per(unit, path) for step, unit in zip(steps, units, strict=True)]
    return [1.0, 1.0, 1.0]


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply TIFF's orientation tag: 1 to 4 are the flips, and 5 to 8 the same flips after a transpose."""
    flips = ((), (1,), (0, 1), (0,))[(orientation - 1) % 4] if 1 <= orientation <= 8 else ()
    return np.flip(pixels.swapaxes(0, 1) if 5 <= orientation <= 8 else pixels, flips)
