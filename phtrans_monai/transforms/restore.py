"""From logits on the network's grid to labels on the scan's own grid, a few slices at a time.

Logits on a GPU stay there. The places to read are copied to it once, and the labels are copied back once.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..base.scratch import release_scratch, scratch_zeros
from ..images.geometry import Grid, Volume
from .resample import covered_box, resize_places, spline_orders

SLAB = 2**22  # logits interpolated at once, unless a single slice has more
GPU_SLAB = 2**26
BORDER = 255  # no class has this index

Prediction = tuple[Tensor, np.ndarray]  # logits of shape (classes, *grid), and the affine of that grid
Orders = Sequence[int] | None  # of the spline on each axis of that grid; by default the spacings decide


class Places(NamedTuple):
    """Places along one axis, each as the two indices around it and its share of the way from one to the other."""

    lower: Tensor
    upper: Tensor
    share: Tensor

    @classmethod
    def at(cls, places: np.ndarray, device: torch.device) -> "Places":
        rows = np.array([np.floor(places), np.ceil(places), places % 1], np.float32)
        lower, upper, share = torch.from_numpy(rows).to(device)
        return cls(lower.long(), upper.long(), share)

    def part(self, chosen: slice) -> "Places":
        return Places(self.lower[chosen], self.upper[chosen], self.share[chosen])

    def read(self, array: Tensor) -> Tensor:
        """Interpolate linearly along the first axis."""
        below, above = (array.index_select(0, side).float() for side in (self.lower, self.upper))
        return below.lerp_(above, self.share.view(-1, *[1] * (array.ndim - 1)))


class Resampling:
    """The way from `logits`, of shape (classes, *grid) with `affine`, into the part of `target` that they cover.

    That part is `view`, of shape (slices, rows, columns, channels), whose axes are turned like those of the logits.
    """

    def __init__(self, logits: Tensor, affine: np.ndarray, target: Volume, orders: Orders = None) -> None:
        source = Grid(tuple(logits.shape[1:]), affine)
        turned = target.turned_like(source)
        corner, size = covered_box(turned.grid, source)
        orders = orders or spline_orders(1, Grid(tuple(size.tolist()), turned.affine), source)
        start, stop = np.maximum(corner, 0), np.minimum(corner + size, turned.grid.shape)  # padding leaves the scan
        self.places = [
            resize_places(source.shape[axis], size[axis], orders[axis])[first:last]
            for axis, (first, last) in enumerate(zip(start - corner, stop - corner, strict=True))
        ]
        self.slices, self.rows, self.columns = (Places.at(places, logits.device) for places in self.places)
        self.view = np.moveaxis(turned.data[:, *map(slice, start, stop)], 0, -1)
        self.logits = logits.movedim(0, -1)

    def slabs(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield some slices of the view at a time, with their logits: (slices, network's rows, columns, classes)."""
        _, rows, columns, _ = self.view.shape
        slice_size = max(self.logits.shape[-1] * rows * columns, self.logits[0].numel())
        count = max(1, (SLAB if self.logits.is_cpu else GPU_SLAB) // slice_size)
        for first in range(0, len(self.view), count):
            chosen = slice(first, first + count)
            places = self.places[0][chosen]
            if np.array_equal(places, int(places[0]) + np.arange(len(places))):
                yield chosen, self.logits[int(places[0]) :][: len(places)].float()
            else:
                yield chosen, self.slices.part(chosen).read(self.logits)
            release_scratch()

    def in_plane(self, slab: Tensor) -> Tensor:
        """Interpolate a slab onto the view's rows and columns, as (rows, classes, slices, columns)."""
        widened = self.columns.read(rearrange(slab, "slice row column c -> column c slice row"))
        return self.rows.read(rearrange(widened, "column c slice row -> row c slice column"))


def restore(logits: Tensor, affine: np.ndarray, scan: Grid, values: Sequence[int], orders: Orders = None) -> np.ndarray:
    """Interpolate (classes, *grid) logits linearly onto `scan`, and give each voxel the value of its best class.

    What preprocessing cropped away is background.
    """
    table = _value_table(values)
    labels = np.zeros(scan.shape, table.dtype, order="F")
    resampling = Resampling(logits, affine, Volume(labels[None], scan.affine), orders)
    if logits.is_cpu:
        _, rows, columns = resampling.places
        for chosen, slab in resampling.slabs():
            resampling.view[chosen, ..., 0] = table.take(_best_at_borders(slab, rows, columns, len(table)))
    else:
        parts = [argmax_classes(resampling.in_plane(slab), len(table)) for _, slab in resampling.slabs()]
        classes = rearrange(torch.cat(parts, dim=1), "row slice column -> slice row column").contiguous()
        resampling.view[..., 0] = table[classes.cpu().numpy()]
    return labels


def mean_probabilities(
    predictions: Sequence[Callable[[], Prediction]], scan: Grid, classes: int, orders: Orders = None
) -> np.ndarray:
    """Return the mean over models as (outputs, *scan.shape). One model runs at a time. Large results lie on disk."""
    total = None
    for predict in predictions:
        logits, affine = predict()
        if total is None:
            total = scratch_zeros([len(logits), *scan.shape[::-1]]).transpose(0, 3, 2, 1)  # as NIfTI stores it
        resampling = Resampling(logits, affine, Volume(total, scan.affine), orders)
        for chosen, slab in resampling.slabs():
            shares = to_probabilities(resampling.in_plane(slab), classes).div_(len(predictions)).cpu()
            resampling.view[chosen] += rearrange(shares, "row c slice column -> slice row column c").numpy()
    assert total is not None
    for part in _parts(total) if len(total) == classes else ():
        total[0, ..., part] = (1 - total[1:, ..., part].sum(axis=0)).clip(0)  # also where a crop left nothing
    return total


def pool_logits(first: Prediction, others: Sequence[Callable[[], Prediction]]) -> list[Prediction]:
    """Return the mean logits of the models on the grid of the `first`, and then the logits of any on other grids."""
    own, affine = first
    grid, shape = Grid(tuple(own.shape[1:]), affine), own.movedim(0, -1).shape
    mean = (torch.from_numpy(scratch_zeros(shape)) if own.is_cpu else own.new_zeros(shape)).movedim(-1, 0)
    count, apart = 0, []
    for predict in (lambda: first, *others):
        logits, place = predict()
        if not Grid(tuple(logits.shape[1:]), place).matches(grid):
            apart.append((logits, place))
            continue
        count += 1
        for total, plane in zip(mean.unbind(1), logits.unbind(1), strict=True):
            total.lerp_(plane.to(total), 1 / count)
            release_scratch()
    return [(mean, affine), *apart]


def likeliest(probabilities: np.ndarray, values: Sequence[int]) -> np.ndarray:
    """Give each voxel of (outputs, *grid) probabilities the value of its best class."""
    table = _value_table(values)
    labels = np.zeros(probabilities.shape[1:], table.dtype, order="F")
    for part in _parts(probabilities):
        labels[..., part] = table[best_class(torch.from_numpy(probabilities[None, ..., part] - 0.5), len(table))[0]]
    return labels


def to_probabilities(logits: Tensor, classes: int) -> Tensor:
    """Take the softmax over axis 1 or, for logits without a background channel, the sigmoid of each region."""
    return logits.softmax(dim=1) if logits.shape[1] == classes else logits.sigmoid()


def argmax_classes(logits: Tensor, classes: int) -> Tensor:
    """Return the argmax over axis 1 as bytes, on the device of the logits.

    Logits without a background channel are those of overlapping regions, and the last region that is present wins.
    """
    last = logits.movedim(1, -1)
    if last.shape[-1] < classes:
        return ((last > 0) * torch.arange(1, classes, dtype=torch.uint8, device=last.device)).amax(dim=-1)
    return last.max(dim=-1).indices.byte()  # faster than `argmax` on a CPU


def best_class(logits: Tensor, classes: int) -> np.ndarray:
    """Return `argmax_classes` as an array on the host."""
    return argmax_classes(logits, classes).cpu().numpy()


def _best_at_borders(slab: Tensor, rows: np.ndarray, columns: np.ndarray, classes: int) -> np.ndarray:
    """Return the best class at each of `rows` × `columns` in (slices, rows, columns, classes).

    A class that wins at the four pixels around a place wins there too, so only borders are interpolated.
    """
    best = np.pad(best_class(slab.movedim(-1, 1), classes), [(0, 0), (0, 1), (0, 1)], "edge")
    corner = best[:, :-1, :-1]
    mixed = (corner != best[:, 1:, :-1]) | (corner != best[:, :-1, 1:]) | (corner != best[:, 1:, 1:])
    result = np.where(mixed, BORDER, corner).take(columns.astype(int), axis=2).take(rows.astype(int), axis=1)
    z, y, x = np.unravel_index(np.flatnonzero(result == BORDER), result.shape)

    pixels, (_, height, width, _) = slab.flatten(0, 2), slab.shape
    left, right, share = Places.at(columns[x], slab.device)
    row_starts = (torch.from_numpy((z * height + side(rows).astype(int)[y]) * width) for side in (np.floor, np.ceil))
    above, below = (Places(start + left, start + right, share).read(pixels) for start in row_starts)
    result[z, y, x] = best_class(above.lerp_(below, torch.from_numpy(rows % 1)[y, None].to(slab)), classes)
    return result


def _parts(array: np.ndarray) -> Iterator[slice]:
    count = max(1, SLAB // array[..., 0].size)
    for first in range(0, array.shape[-1], count):
        yield slice(first, first + count)
        release_scratch()


def _value_table(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.min_scalar_type(max(values)))
