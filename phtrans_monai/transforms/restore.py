"""From logits on the network's grid to labels on the scan's own grid, a few slices at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.scratch import release_scratch, scratch_zeros
from ..images.geometry import Grid, Volume
from .resample import resize_places, spline_orders

SLAB = 2**22  # logits interpolated at once, unless a single slice has more
BORDER = 255  # no class has this index

Prediction = tuple[Tensor, np.ndarray]  # logits of shape (classes, *grid), and the affine of that grid


class Slab(NamedTuple):
    """Some slices of a scan's array, their logits, and the places among those of the scan's rows and columns."""

    target: np.ndarray  # a view: (slices, rows, columns, channels)
    logits: Tensor  # (slices, the network's rows, its columns, classes)
    rows: np.ndarray
    columns: np.ndarray


def restore(logits: Tensor, affine: np.ndarray, scan: Grid, values: Sequence[int]) -> np.ndarray:
    """Interpolate (classes, *grid) logits linearly onto `scan`, and give each voxel the value of its best class.

    What preprocessing cropped away is background.
    """
    table = _table(values)
    labels = np.zeros(scan.shape, table.dtype, order="F")
    for view, slab, rows, columns in _slabs(logits, affine, Volume(labels[None], scan.affine)):
        view[..., 0] = table.take(_best_at(slab, rows, columns, len(table)))
    return labels


def mean_probabilities(predictions: Sequence[Callable[[], Prediction]], scan: Grid, classes: int) -> np.ndarray:
    """(outputs, *scan.shape): the mean over models, of which one at a time is run. Large results lie on disk."""
    total = None
    for predict in predictions:
        logits, affine = predict()
        if total is None:
            total = scratch_zeros([len(logits), *scan.shape[::-1]]).transpose(0, 3, 2, 1)  # as NIfTI stores it
        for view, slab, rows, columns in _slabs(logits, affine, Volume(total, scan.affine)):
            slab = _between(_between(slab.permute(2, 3, 0, 1), columns).permute(3, 1, 2, 0), rows)
            shares = slab.softmax(dim=1) if len(logits) == classes else slab.sigmoid()
            view += shares.div_(len(predictions)).permute(2, 0, 3, 1).cpu().numpy()
    assert total is not None
    for part in _parts(total) if len(total) == classes else ():
        total[0, ..., part] = (1 - total[1:, ..., part].sum(axis=0)).clip(0)  # also where a crop left nothing
    return total


def likeliest(probabilities: np.ndarray, values: Sequence[int]) -> np.ndarray:
    table = _table(values)
    labels = np.zeros(probabilities.shape[1:], table.dtype, order="F")
    for part in _parts(probabilities):
        labels[..., part] = table[best_class(torch.from_numpy(probabilities[None, ..., part] - 0.5), len(table))[0]]
    return labels


def best_class(logits: Tensor, classes: int) -> np.ndarray:
    """The argmax over axis 1, as bytes.

    Logits without a background channel are those of overlapping regions, and the last region that is present wins.
    """
    last = logits.movedim(1, -1)
    if last.shape[-1] < classes:
        return ((last > 0) * torch.arange(1, classes, dtype=torch.uint8, device=last.device)).amax(dim=-1).cpu().numpy()
    return last.max(dim=-1).indices.byte().cpu().numpy()  # faster than `argmax` on a CPU


def _best_at(slab: Tensor, rows: np.ndarray, columns: np.ndarray, classes: int) -> np.ndarray:
    """The best class at each of `rows` × `columns` in (slices, rows, columns, classes).

    A class that wins at the four pixels around a place wins there too, so only borders are interpolated.
    """
    best = np.pad(best_class(slab.movedim(-1, 1), classes), [(0, 0), (0, 1), (0, 1)], "edge")
    corner = best[:, :-1, :-1]
    mixed = (corner != best[:, 1:, :-1]) | (corner != best[:, :-1, 1:]) | (corner != best[:, 1:, 1:])
    result = np.where(mixed, BORDER, corner).take(columns.astype(int), axis=2).take(rows.astype(int), axis=1)
    z, y, x = np.unravel_index(np.flatnonzero(result == BORDER), result.shape)
    pixels, (_, height, width, _) = slab.flatten(0, 2), slab.shape
    above, below = (_between(pixels, (z * height + side(rows)[y]) * width + columns[x]) for side in (np.floor, np.ceil))
    result[z, y, x] = best_class(above.lerp_(below, torch.from_numpy(rows % 1)[y, None].to(slab)), classes)
    return result


def _between(array: Tensor, places: np.ndarray) -> Tensor:
    """Interpolate linearly along the first axis."""
    lower, upper = (torch.from_numpy(side(places).astype(int)).to(array.device) for side in (np.floor, np.ceil))
    shares = torch.from_numpy(places - np.floor(places)).to(array).view(-1, *[1] * (array.ndim - 1))
    return array.index_select(0, lower).lerp_(array.index_select(0, upper), shares)


def _slabs(logits: Tensor, affine: np.ndarray, target: Volume) -> Iterator[Slab]:
    source = Grid(tuple(logits.shape[1:]), affine)
    turned = target.turned_like(source)
    corner, size = _covered(turned.grid, source)
    orders = spline_orders(1, Grid(tuple(size.tolist()), turned.affine), source)
    start, stop = np.maximum(corner, 0), np.minimum(corner + size, turned.grid.shape)  # padding reaches beyond the scan
    view = np.moveaxis(turned.data[:, *map(slice, start, stop)], 0, -1)
    slices, rows, columns = (
        resize_places(old, new, order)[first:last]
        for old, new, order, first, last in zip(source.shape, size, orders, start - corner, stop - corner, strict=True)
    )
    logits = logits.movedim(0, -1)
    count = max(1, SLAB // max(logits.shape[-1] * len(rows) * len(columns), logits[0].numel()))
    for first in range(0, len(view), count):
        places = slices[first : first + count]
        whole = np.array_equal(places, int(places[0]) + np.arange(len(places)))
        slab = logits[int(places[0]) :][: len(places)] if whole else _between(logits, places)
        yield Slab(view[first : first + count], slab.float(), rows, columns)
        release_scratch()


def _parts(array: np.ndarray) -> Iterator[slice]:
    count = max(1, SLAB // array[..., 0].size)
    for first in range(0, array.shape[-1], count):
        yield slice(first, first + count)
        release_scratch()


def _table(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.min_scalar_type(max(values)))


def _covered(scan: Grid, source: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The corner and size of the box in `scan` that `source` spans. Their axes point the same way."""
    to_scan = np.linalg.solve(scan.affine, source.affine)
    step, first = np.diag(to_scan)[:3], to_scan[:3, 3]
    starts = np.rint(first - step / 2 + 0.5).astype(int)
    if not np.allclose(to_scan[:3, :3], np.diag(step), atol=1e-4):
        raise UserError(
            f"Cannot restore from {source} to {scan}. `preprocessing` may flip, permute, crop, pad and resize a scan, "
            "but not rotate it."
        )
    return starts, np.rint(step * source.shape).astype(int)
