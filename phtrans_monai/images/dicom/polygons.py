"""Between a plane's mask and its contours. Points are (x, y) in pixels, with a pixel's centre at whole numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

# Contours run just inside the pixels' edges, so that readers which round each point to a pixel get the same mask too.
LEVEL = 0.51


def fill(polygons: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of polygons, so that a contour within another is a hole."""
    edges = np.concatenate([np.stack([points, np.roll(points, 1, axis=0)], axis=1) for points in polygons])
    edges = np.where((edges[:, 0, 1] > edges[:, 1, 1])[:, None, None], edges[:, ::-1], edges)  # each with y rising
    first, stop = np.ceil(edges[..., 1]).clip(0, shape[1]).astype(int).T
    counts = stop - first
    y = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    (x0, y0), (x1, y1) = np.repeat(edges, counts, axis=0).transpose(1, 2, 0)
    x = np.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0)).clip(0, shape[0]).astype(int)
    crossings = np.zeros((shape[0] + 1, shape[1]), bool)
    np.logical_xor.at(crossings, (x, y), True)
    return np.logical_xor.accumulate(crossings[:-1], axis=0)


def trace(mask: np.ndarray) -> Iterator[np.ndarray]:
    """One polygon for each connected piece. Its holes are joined to it by cuts of no width, as the standard asks."""
    from skimage.measure import find_contours

    pieces, _ = ndimage.label(mask)
    for value, box in enumerate(ndimage.find_objects(pieces), start=1):
        rings = [_corners(ring[:-1]) for ring in find_contours(np.pad(pieces[box] == value, 1), LEVEL)]
        outline, *holes = sorted(rings, key=lambda ring: ring[:, 0].min())
        for hole in holes:
            outline = _with_keyhole(outline, hole)
        yield outline + [side.start - 1 for side in box]


def _corners(ring: np.ndarray) -> np.ndarray:
    """Leave out the points within straight stretches."""
    before, after = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
    return ring[np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9]


def _with_keyhole(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Cut from the hole's point of least x to the outline. No hole that is still to be joined lies on that side."""
    inner = hole[:, 0].argmin()
    candidates = np.flatnonzero(outline[:, 0] <= hole[inner, 0])
    outer = candidates[np.linalg.norm(outline[candidates] - hole[inner], axis=1).argmin()]
    return np.concatenate([outline[: outer + 1], hole[inner:], hole[: inner + 1], outline[outer:]])
