"""PNG, JPEG and TIFF pictures, as volumes of one slice with pixels of unit size."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from ..base.errors import UserError
from ..base.files import atomic
from .geometry import Grid, Volume, times
from .limits import reading, require_pixels

JPEG, TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")
ENDINGS = (".png", *JPEG, *TIFF)
AFFINE = np.diag([-1.0, 1, 1, 1])  # turned to "SAL", the array is (1, rows, columns) as a viewer shows them

# Drishti-GS1 gives the share of four experts who marked a pixel. It counts when three did.
SOFT_MAPS = {"odsegsoftmap": 128, "cupsegsoftmap": 255}
THREE_OF_FOUR = 160


def read_image(path: Path) -> Volume:
    return from_pixels(_pixels(path, palette=False))


def from_pixels(pixels: np.ndarray) -> Volume:
    """(rows, columns, 1 or 3) as red, green and blue from 0 to 255."""
    scale = 255 / 65535 if pixels.dtype == np.uint16 else 1
    return _volume(np.multiply(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), scale, dtype=np.float32))


def read_labels(path: Path) -> Volume:
    """A mask, or a folder of them: Drishti-GS1's soft maps, or one file for each object."""
    return _volume((_merged(path) if path.is_dir() else _mask(path))[..., None])


def read_grid(path: Path) -> Grid:
    return _volume(_pixels(path, palette=True)).grid


def read_names(path: Path) -> dict[int, str]:
    """The colour of a mask that is drawn in one, since any such colour is read as 255."""
    if path.suffix.lower() in JPEG or path.is_dir() or (pixels := _pixels(path, palette=True)).shape[2] == 1:
        return {}
    colour = pixels.max(axis=(0, 1))
    return {255: f"the colour {tuple(colour.tolist())}"} if np.ptp(colour) else {}


def write(path: Path, labels: np.ndarray, like: Path | Grid, mark: str) -> None:
    info = PngInfo()
    info.add_text("Software", mark)
    with atomic(path) as partial:
        Image.fromarray(labels[..., 0].T).save(partial, "PNG", pnginfo=info)


def read_mark(path: Path) -> str:
    with reading(path, "a picture"), Image.open(path) as picture:
        return picture.info.get("Software", "")


def _volume(pixels: np.ndarray) -> Volume:
    return Volume(pixels.T[..., None], AFFINE.copy())


def _pixels(path: Path, palette: bool) -> np.ndarray:
    """(rows, columns, 1 or 3), upright. With `palette`, a picture with a colour palette gives its indices."""
    with reading(path, "a picture"):
        pixels = _tiff(path) if path.suffix.lower() in TIFF else None
        if pixels is None:
            with Image.open(path) as stored:
                require_pixels(path, stored.size)
                picture = ImageOps.exif_transpose(stored)
            colours = np.reshape(picture.getpalette() or [0, 0, 0], (-1, 3))
            indexed = picture.mode == "P" and palette and np.ptp(colours, axis=1).any()
            plain = indexed or picture.mode in ("L", "I", "I;16", "I;16B", "F", "RGB")
            pixels = np.asarray(picture if plain else picture.convert("L" if picture.mode in ("1", "LA") else "RGB"))
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def _tiff(path: Path) -> np.ndarray | None:
    """The pixels of a TIFF that Pillow misreads: 16-bit colour, or colour tagged as grey, as in CVC-ClinicDB."""
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        if not set(series.axes) <= set("YXS"):
            raise UserError(f"{path} is a stack of {times(series.shape)}, not one picture. Save it as NIfTI.")
        require_pixels(path, (page.imagewidth, page.imagelength))
        if page.samplesperpixel < 3 or (
            page.bitspersample == 8 and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK
        ):
            return None
        return np.moveaxis(series.asarray(), series.axes.index("S"), -1)[..., :3]


def _mask(path: Path) -> np.ndarray:
    """Label values. A black-and-white mask that JPEG or smoothing has blurred is split at its midpoint."""
    pixels = _pixels(path, palette=True)
    mask, lossy = pixels.max(axis=2), path.suffix.lower() in JPEG
    if pixels.shape[2] > 1 and not lossy and (pixels[..., :1] != pixels).any():
        if len(np.unique(pixels[mask > 0] @ np.array([2**32, 2**16, 1]))) > 1:
            raise UserError(f"{path} has several colours. Save it as a grey or palette mask, one value for each label.")
        return np.uint8(255) * (mask > 0)
    if mask.dtype != np.uint8:
        return mask
    counts = np.bincount(mask.ravel(), minlength=256)
    two_toned = counts[32:224].sum() <= 0.5 * counts[224:].sum()
    if lossy and not two_toned:
        raise UserError(f"{path} is a JPEG but not black and white, so its labels cannot be told apart. Use PNG.")
    blurred = lossy or (two_toned and counts[224:].any() and np.count_nonzero(counts) > 8 and counts[128:224].any())
    return np.uint8(255) * (mask > 127) if blurred else mask


def _merged(folder: Path) -> np.ndarray:
    merged = None
    for path in sorted(folder.glob("[!.]*.[pP][nN][gG]")):
        grey, value = _pixels(path, palette=True).max(axis=2), SOFT_MAPS.get(path.stem.split("_")[-1].lower())
        layer = np.uint8(value or 255) * (grey > (THREE_OF_FOUR if value else 0))
        if merged is not None and merged.shape != layer.shape:
            raise UserError(f"{path} has {times(layer.shape)} pixels, unlike the other masks in its folder.")
        merged = layer if merged is None else np.maximum(merged, layer)
    if merged is None:
        raise UserError(f"{folder} holds no PNG masks.")
    return merged
