"""From the pixels of a mask, as drawing programs and data sets save them, to label values."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from ..base.errors import UserError

DARK, MIDDLE, BRIGHT = 32, 127, 224  # JPEG leaves black below the first, and white at or above the last
WHITE = 255
FEW_TONES, MANY_TONES = 8, 32
MOST_COLOURS = 64


def to_labels(pixels: np.ndarray, path: Path, lossy: bool) -> np.ndarray:
    """Turn (rows, columns, 1 or 3) into (rows, columns) of label values.

    A black-and-white mask that `lossy` compression or smoothing has blurred is split at its midpoint.
    """
    tones = pixels.max(axis=2)
    if lossy and not _is_two_toned(tones):
        raise UserError(f"{path} is a JPEG but not black and white, so its labels cannot be told apart. Use PNG.")
    if not is_coloured(pixels):
        is_blurred = lossy or (tones.dtype == np.uint8 and _is_smoothed(tones))
        return np.uint8(WHITE) * (tones > MIDDLE) if is_blurred else tones
    if pixels.shape[2] != 3:
        raise UserError(f"{path} has {pixels.shape[2]} channels, but a label map has one. Merge them into one map.")
    if not lossy:
        return _numbered_colours(pixels, path)
    colours = pixels[tones >= BRIGHT] > MIDDLE
    if (colours != colours[:1]).any():
        raise UserError(f"{path} is a JPEG of several colours, so its labels cannot be told apart. Use PNG.")
    return np.uint8(WHITE) * (tones > MIDDLE)


def is_coloured(pixels: np.ndarray) -> bool:
    return pixels.shape[2] > 1 and bool((pixels[..., :1] != pixels).any())


def _numbered_colours(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Number the colours from 1, red before green before blue. Greys keep their value, and a lone colour is white."""
    foreground = pixels.any(axis=2)
    red, green, blue = pixels[foreground].astype(np.int64).T
    codes, indices = np.unique(blue << 32 | green << 16 | red, return_inverse=True)
    labels = np.zeros(foreground.shape, np.uint16)
    if len(codes) <= MOST_COLOURS:
        greys = [int(code & 0xFFFF) if code == (code & 0xFFFF) * 0x1_0001_0001 else 0 for code in codes]
        free = (value for value in range(1, WHITE) if value not in greys)
        labels[foreground] = np.array([grey or next(free) for grey in greys] if len(codes) > 1 else [WHITE])[indices]
    if len(codes) > FEW_TONES and len(np.unique(labels[1:, 1:][_plateaus(labels)])) <= len(codes) / 2:
        raise UserError(
            f"{path} has {len(codes):,} colours, so it is a photograph, or a mask with smoothed edges. "
            "Save masks with one colour for each label, without anti-aliasing."
        )
    return labels


def _is_two_toned(tones: np.ndarray, slack: int = 0) -> bool:
    """Test whether the tones between black and white are few, and are no further labels."""
    between = (tones >= DARK) & (tones < BRIGHT)
    return bool(between.sum() <= (tones >= BRIGHT).sum() / 2 + slack) and _flatness(tones, between) < 0.125


def _is_smoothed(tones: np.ndarray) -> bool:
    """Test whether a lossless mask was resized with interpolation, or was once a JPEG."""
    greys = np.flatnonzero(np.bincount(tones.ravel())[1:WHITE]) + 1
    if len(greys) < 2 or greys[-1] <= MIDDLE:
        return False
    is_grey, between = (tones > 0) & (tones < WHITE), (tones >= DARK) & (tones < BRIGHT)
    if _flatness(tones, is_grey) >= 0.5:
        return False
    if len(greys) <= FEW_TONES:  # these could be thin classes, unless they lie where black meets white
        edges = (ndimage.maximum_filter(tones, 5) >= BRIGHT) & (ndimage.minimum_filter(tones, 5) < DARK)
        if not edges.any() or (between & edges).sum() < 0.9 * between.sum():
            return False
    if _is_two_toned(tones, slack=tones.size // 100):  # a small object is mostly edge
        return True
    # Vessels are all edge: nearly every grey pixel lies next to pure black or white, as in no photograph.
    return len(greys) > MANY_TONES and ndimage.maximum_filter(~is_grey, 5)[is_grey].mean() > 0.95


def _flatness(tones: np.ndarray, chosen: np.ndarray) -> float:
    """Return the share of the chosen pixels that lie on plateaus. Labels form plateaus, and blurred edges slopes."""
    return float((_plateaus(tones) & chosen[1:, 1:]).sum() / (chosen.sum() or 1))


def _plateaus(tones: np.ndarray) -> np.ndarray:
    """Mark the pixels, from the second row and column on, that equal their neighbours above and to the left."""
    return (tones[1:, 1:] == tones[:-1, 1:]) & (tones[1:, 1:] == tones[1:, :-1])
