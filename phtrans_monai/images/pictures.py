"""PNG, JPEG and TIFF pictures, as volumes of one slice with pixels of unit size."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from scipy import ndimage

from ..base.errors import UserError
from ..base.files import atomic
from .geometry import Grid, Volume, format_shape
from .limits import reading, require_pixels

JPEG, TIFF = (".jpg", ".jpeg"), (".tif", ".tiff")
ENDINGS = (".png", *JPEG, *TIFF)
AFFINE = np.diag([-1.0, 1, 1, 1])  # turned to "SAL", the array is (1, rows, columns) as a viewer shows them
DARK, MIDDLE, BRIGHT = 32, 127, 224  # JPEG leaves black below the first, and white at or above the last
FEW_TONES = 8

# Drishti-GS1 gives the share of four experts who marked a pixel. It counts when three did.
SOFT_MAPS = {"odsegsoftmap": 128, "cupsegsoftmap": 255}
THREE_OF_FOUR = 160


def read_image(path: Path) -> Volume:
    return from_pixels(_pixels(path, mask=False))


def from_pixels(pixels: np.ndarray) -> Volume:
    """(rows, columns, 1 or 3) as red, green and blue from 0 to 255."""
    scale = 255 / 65535 if pixels.dtype == np.uint16 else 1
    return _volume(np.multiply(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), scale, dtype=np.float32))


def read_labels(path: Path) -> Volume:
    """A mask, or a folder of them: Drishti-GS1's soft maps, or one file for each object."""
    return _volume((_merged(path) if path.is_dir() else _mask(path))[..., None])


def read_grid(path: Path) -> Grid:
    return _volume(_pixels(path, mask=True)).grid


def read_names(path: Path) -> dict[int, str]:
    """The colour behind each value of a coloured mask, since another mask may give that value another colour."""
    if path.suffix.lower() in JPEG or path.is_dir() or not _is_coloured(shown := _pixels(path, mask=False)):
        return {}
    values, first = np.unique(_mask(path), return_index=True)
    colours = zip(values.tolist(), shown.reshape(-1, 3)[first].tolist(), strict=True)
    return {value: f"the colour {tuple(colour)}" for value, colour in colours if value and len(set(colour)) > 1}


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


def _pixels(path: Path, mask: bool) -> np.ndarray:
    """(rows, columns, 1 or 3), upright. A `mask` gives its palette's indices, and 0 where it is transparent."""
    with reading(path, "a picture"):
        pixels = _tiff(path) if path.suffix.lower() in TIFF else None
        if pixels is None:
            with Image.open(path) as stored:
                require_pixels(path, stored.size)
                picture = ImageOps.exif_transpose(stored)
            plain = picture.mode in ("L", "I", "I;16", "I;16B", "F", "RGB") or (mask and _is_indexed(picture))
            pixels = np.asarray(picture if plain else picture.convert("L" if picture.mode in ("1", "LA") else "RGB"))
            if mask and picture.has_transparency_data and (alpha := np.asarray(picture.convert("RGBA"))[..., 3]).any():
                pixels = np.atleast_3d(pixels) * (alpha > 0)[..., None]
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def _is_indexed(picture: Image.Image) -> bool:
    """Whether a palette's indices are labels. They are not if it is grey, or if a compressor has moved black from 0."""
    if picture.mode != "P":
        return False
    colours = np.reshape(picture.getpalette() or [0, 0, 0], (-1, 3))
    shows_black = not np.asarray(picture.convert("RGB")).any(axis=2).all()
    return bool(np.ptp(colours, axis=1).any() and not (colours[0].any() and shows_black))


def _tiff(path: Path) -> np.ndarray | None:
    """The pixels of a TIFF that Pillow misreads: 16-bit colour, or colour tagged as grey, as in CVC-ClinicDB."""
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        if not set(series.axes) <= set("YXS"):
            raise UserError(f"{path} is a stack of {format_shape(series.shape)}, not one picture. Save it as NIfTI.")
        require_pixels(path, (page.imagewidth, page.imagelength))
        if page.samplesperpixel < 3 or (
            page.bitspersample == 8 and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK
        ):
            return None
        return np.moveaxis(series.asarray(), series.axes.index("S"), -1)[..., :3]


def _mask(path: Path) -> np.ndarray:
    """Label values. A black-and-white mask that JPEG or smoothing has blurred is split at its midpoint."""
    pixels = _pixels(path, mask=True)
    mask, lossy = pixels.max(axis=2), path.suffix.lower() in JPEG
    if lossy and not _is_two_toned(mask):
        raise UserError(f"{path} is a JPEG but not black and white, so its labels cannot be told apart. Use PNG.")
    if _is_coloured(pixels):
        colours = pixels[mask >= BRIGHT] > MIDDLE if lossy else pixels[mask > 0]
        if (colours != colours[:1]).any():
            raise UserError(f"{path} has several colours. Save it as a grey or palette PNG, one value for each label.")
        return np.uint8(255) * (mask > (MIDDLE if lossy else 0))
    blurred = lossy or (mask.dtype == np.uint8 and _is_smoothed(mask))
    return np.uint8(255) * (mask > MIDDLE) if blurred else mask


def _is_coloured(pixels: np.ndarray) -> bool:
    return pixels.shape[2] > 1 and bool((pixels[..., :1] != pixels).any())


def _is_two_toned(mask: np.ndarray, slack: int = 0) -> bool:
    """Whether the tones between black and white are few, and are no further labels."""
    between = (mask >= DARK) & (mask < BRIGHT)
    return bool(between.sum() <= (mask >= BRIGHT).sum() / 2 + slack) and _flatness(mask, between) < 0.125


def _is_smoothed(mask: np.ndarray) -> bool:
    """Whether a lossless mask was resized with interpolation, or was once a JPEG."""
    tones = np.flatnonzero(np.bincount(mask.ravel())[1:255]) + 1
    if len(tones) < 2 or tones[-1] <= MIDDLE:
        return False
    if len(tones) <= FEW_TONES:  # these could be thin classes, unless they lie where black meets white
        edges = (ndimage.maximum_filter(mask, 5) >= BRIGHT) & (ndimage.minimum_filter(mask, 5) < DARK)
        between = (mask >= DARK) & (mask < BRIGHT)
        if not edges.any() or (between & edges).sum() < 0.9 * between.sum():
            return False
    slack = mask.size // 100  # a small object is mostly edge
    return _is_two_toned(mask, slack) and _flatness(mask, (mask > 0) & (mask < 255)) < 0.5


def _flatness(mask: np.ndarray, chosen: np.ndarray) -> float:
    """The share of the chosen pixels that equal two neighbours. Labels form plateaus, and blurred edges slopes."""
    level = (mask[1:, 1:] == mask[:-1, 1:]) & (mask[1:, 1:] == mask[1:, :-1])
    return float((level & chosen[1:, 1:]).sum() / (chosen.sum() or 1))


def _merged(folder: Path) -> np.ndarray:
    merged = None
    for path in sorted(folder.glob("[!.]*.[pP][nN][gG]")):
        grey, value = _pixels(path, mask=True).max(axis=2), SOFT_MAPS.get(path.stem.split("_")[-1].lower())
        layer = np.uint8(value or 255) * (grey > (THREE_OF_FOUR if value else 0))
        if merged is not None and merged.shape != layer.shape:
            raise UserError(f"{path} has {format_shape(layer.shape)} pixels, unlike the other masks in its folder.")
        merged = layer if merged is None else np.maximum(merged, layer)
    if merged is None:
        raise UserError(f"{folder} holds no PNG masks.")
    return merged
