"""Pictures, such as PNG and JPEG files, as volumes of one slice with pixels of unit size."""

import re
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from ..base.errors import UserError
from ..base.files import atomic
from . import tiff, tones
from .geometry import Grid, Volume, format_shape
from .limits import reading, require_pixels

JPEG = (".jpg", ".jpeg")
ENDINGS = (".png", *JPEG, *tiff.ENDINGS, ".bmp", ".gif", ".pgm", ".ppm")
AFFINE = np.diag([-1.0, 1, 1, 1])  # turned to "SAL", the array is (1, rows, columns) as a viewer shows them
TURNS = {3: "turned by 180 degrees", 6: "turned by 90 degrees", 8: "turned by 90 degrees"}  # by EXIF's orientation

# Drishti-GS1 gives the share of four experts who marked a pixel. It counts when three did.
SOFT_MAPS = {"odsegsoftmap": 128, "cupsegsoftmap": 255}
THREE_OF_FOUR = 160


def read_image(path: Path) -> Volume:
    return from_pixels(*_decoded(path, mask=False))


def from_pixels(pixels: np.ndarray, bits: int = 16) -> Volume:
    """Turn (rows, columns, channels) into a volume. Grey becomes RGB, and uint16 of so many `bits` becomes 0 to 255."""
    scale = 255 / (2**bits - 1) if pixels.dtype == np.uint16 else 1
    channels = 3 if pixels.shape[2] == 1 else pixels.shape[2]
    return _volume(np.multiply(np.broadcast_to(pixels, (*pixels.shape[:2], channels)), scale, dtype=np.float32))


def read_labels(path: Path) -> Volume:
    """Read a mask, or merge a folder of them: Drishti-GS1's soft maps, or one file for each object."""
    return _volume((_merged(path) if path.is_dir() else _labels(path))[..., None])


def read_grid(path: Path) -> Grid:
    return _volume(_pixels(path, mask=True)).grid


def read_names(path: Path) -> dict[int, str]:
    """Name each value of a coloured mask by its colour, since another mask may give that colour another value."""
    if path.suffix.lower() in JPEG or path.is_dir() or not tones.is_coloured(shown := _pixels(path, mask=False)):
        return {}
    values, first = np.unique(_labels(path), return_index=True)
    colours = zip(values.tolist(), shown.reshape(-1, 3)[first].tolist(), strict=True)
    return {value: f"the colour {tuple(colour)}" for value, colour in colours if value and len(set(colour)) > 1}


def read_notes(path: Path) -> list[str]:
    return tiff.read_notes(path) if path.suffix.lower() in tiff.ENDINGS else []


def require_same_turn(mask: Path, photo: Path) -> None:
    """Refuse a mask that may have been drawn on a photo's stored pixels, which viewers turn by its EXIF tag."""
    if any(path.suffix.lower() not in (".png", *JPEG) for path in (mask, photo)):
        return
    turn, size = _stored_as(photo)
    if turn in range(2, 9) and _stored_as(mask) == (1, size):
        raise UserError(
            f"{photo} is {TURNS.get(turn, 'mirrored')} by its EXIF tag, while its mask {mask} is not, so it is unclear "
            "how they fit. If the mask fits the photo as a viewer shows it, save the photo upright, as "
            "`mogrify -auto-orient PHOTO` does. Otherwise remove the tag, as `exiftool -Orientation= PHOTO` does."
        )


def files_in(folder: Path) -> list[Path]:
    """List the lossless masks in a folder, in the order of their names' numbers."""
    endings = set(ENDINGS) - set(JPEG)
    return sorted((path for path in folder.glob("[!.]*") if path.suffix.lower() in endings), key=numeric_order)


def numeric_order(path: Path) -> list[str]:
    """Return a sort key by which slice2 comes before slice10."""
    return [part.zfill(64) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def write(path: Path, labels: np.ndarray, like: Path | Grid, mark: str) -> None:
    info = PngInfo()
    info.add_text("Software", mark)
    with atomic(path) as partial:
        Image.fromarray(labels[..., 0].T).save(partial, "PNG", pnginfo=info)


def read_mark(path: Path) -> str:
    if path.suffix.lower() != ".png":
        return ""
    with reading(path, "a picture"), Image.open(path) as picture:
        return picture.info.get("Software", "")


def _volume(pixels: np.ndarray) -> Volume:
    return Volume(pixels.T[..., None], AFFINE.copy())


def _stored_as(path: Path) -> tuple[int, tuple[int, int]]:
    """Return the EXIF orientation and the stored size, from the header alone."""
    with reading(path, "a picture"), Image.open(path) as picture:
        exif = picture.getexif() if "exif" in picture.info else {}  # without one, Pillow would decode a whole PNG
        return exif.get(ExifTags.Base.Orientation, 1), picture.size


def _pixels(path: Path, mask: bool) -> np.ndarray:
    return _decoded(path, mask)[0]


def _decoded(path: Path, mask: bool) -> tuple[np.ndarray, int]:
    """Return (rows, columns, channels), upright, and the bits that its uint16 samples use."""
    decoded = tiff.read_pixels(path) if path.suffix.lower() in tiff.ENDINGS else None
    pixels, bits = decoded or (_through_pillow(path, mask), 16)
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False)), bits


def _through_pillow(path: Path, mask: bool) -> np.ndarray:
    """Decode to grey or RGB. A `mask` gives its palette's indices, and 0 where it is transparent."""
    with reading(path, "a picture"):
        with Image.open(path) as stored:
            require_pixels(path, stored.size)
            if stored.format in ("GIF", "PNG") and getattr(stored, "is_animated", False):
                raise UserError(f"{path} is an animation, not one picture. Save its frames one by one, or as a TIFF.")
            picture = ImageOps.exif_transpose(stored)
        is_plain = picture.mode in ("L", "I", "I;16", "I;16B", "F", "RGB") or (mask and _is_indexed(picture))
        pixels = np.asarray(picture if is_plain else picture.convert("L" if picture.mode in ("1", "LA") else "RGB"))
        if mask and picture.has_transparency_data and (alpha := np.asarray(picture.convert("RGBA"))[..., 3]).any():
            pixels = np.atleast_3d(pixels) * (alpha > 0)[..., None]
        return pixels


def _is_indexed(picture: Image.Image) -> bool:
    """Test whether a palette's indices are labels. They are not if it is grey, or if black has been moved from 0."""
    if picture.mode != "P":
        return False
    colours = np.reshape(picture.getpalette() or [0, 0, 0], (-1, 3))
    shows_black = not np.asarray(picture.convert("RGB")).any(axis=2).all()
    return bool(np.ptp(colours, axis=1).any() and not (colours[0].any() and shows_black))


def _labels(path: Path) -> np.ndarray:
    return tones.to_labels(_pixels(path, mask=True), path, lossy=path.suffix.lower() in JPEG)


def _merged(folder: Path) -> np.ndarray:
    merged = None
    for path in files_in(folder):
        grey, value = _pixels(path, mask=True).max(axis=2), SOFT_MAPS.get(path.stem.split("_")[-1].lower())
        layer = np.uint8(value or 255) * (grey > (THREE_OF_FOUR if value else 0))
        if merged is not None and merged.shape != layer.shape:
            raise UserError(f"{path} has {format_shape(layer.shape)} pixels, unlike the other masks in its folder.")
        merged = layer if merged is None else np.maximum(merged, layer)
    if merged is None:
        raise UserError(f"{folder} holds no PNG masks.")
    return merged
