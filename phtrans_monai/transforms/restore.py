"""From logits on the network's grid to labels on the scan's own grid, a few slices at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..base.errors import UserError
from ..base.scratch import release_scratch, scratch_zeros
from ..images.geometry import Grid, Volume
from .resample import resize_matrix, spline_orders

SLAB = 2**22  # logits interpolated at once, unless a single slice has more

Prediction = tuple[Tensor, np.ndarray]  # logits of shape (classes, *grid), and the affine of that grid


def restore(logits: Tensor, affine: np.ndarray, scan: Grid, values: Sequence[int]) -> np.ndarray:
    """Interpolate (classes, *grid) logits linearly onto `scan`, and give each voxel the value of its best class.

    What preprocessing cropped away is background.
    """
    table = _table(values)
    labels = np.zeros(scan.shape, table.dtype, order="F")
    for view, slab in _slabs(logits, affine, Volume(labels[None], scan.affine)):
        view[..., 0] = table[best_class(slab, len(table))]
    return labels


def mean_probabilities(predictions: Sequence[Callable[[], Prediction]], scan: Grid, classes: int) -> np.ndarray:
    """(outputs, *scan.shape): the mean over models, of which one at a time is run. Large results lie on disk."""
    total = None
    for predict in predictions:
        logits, affine = predict()
        if total is None:
            total = scratch_zeros([len(logits), *scan.shape[::-1]]).transpose(0, 3, 2, 1)  # as NIfTI stores it
        for view, slab in _slabs(logits, affine, Volume(total, scan.affine)):
            shares = slab.softmax(dim=1) if len(logits) == classes else slab.sigmoid()
            view += shares.div_(len(predictions)).movedim(1, -1).cpu().numpy()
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
    """The argmax over axis 1. On the CPU, numpy's is several times faster than torch's.

    Logits without a background channel are those of overlapping regions, and the last region that is present wins.
    """
    last = logits.movedim(1, -1)
    if last.shape[-1] < classes:
        return ((last > 0) * torch.arange(1, classes, dtype=torch.uint8, device=last.device)).amax(dim=-1).cpu().numpy()
    return last.numpy().argmax(axis=-1) if last.is_cpu else last.argmax(dim=-1).byte().cpu().numpy()


def _slabs(logits: Tensor, affine: np.ndarray, target: Volume) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Views (slices, rows, columns, channels) into `target`, each with its logits (slices, classes, rows, columns)."""
    source = Grid(tuple(logits.shape[1:]), affine)
    turned = target.turned_like(source)
    corner, size = _covered(turned.grid, source)
    orders = spline_orders(1, Grid(tuple(size.tolist()), turned.affine), source)
    start, stop = np.maximum(corner, 0), np.minimum(corner + size, turned.grid.shape)  # padding reaches beyond the scan

    axes = [0, 1, 2] if all(orders) else np.argsort(orders, kind="stable").tolist()  # a nearest axis leads
    view = np.moveaxis(turned.data[:, *map(slice, start, stop)], 0, -1).transpose(*axes, 3)
    slices, *plane = map(slice, (start - corner)[axes], (stop - corner)[axes])
    logits, (depth, *area) = logits.movedim(0, -1).permute(*axes, 3), size[axes].tolist()
    across = resize_matrix(len(logits), depth, min(orders))[slices]
    count = max(1, SLAB // max(logits.shape[-1] * area[0] * area[1], logits[0].numel()))
    for first in range(0, len(view), count):
        weights = across[first : first + count]
        low, high = weights.any(dim=0).nonzero()[[0, -1], 0].tolist()
        slab = torch.tensordot(weights[:, low : high + 1].to(logits.device), logits[low : high + 1].float(), dims=1)
        slab = functional.interpolate(slab.movedim(-1, 1), area, mode="bilinear")
        yield view[first : first + count], slab[:, :, *plane]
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
