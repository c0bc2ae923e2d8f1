"""From logits on the network's grid to labels on the scan's own grid, a few slices at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..base.errors import UserError
from ..images.geometry import Grid, Volume, cut
from .resample import resize_matrix, spline_orders

SLAB = 2**22  # logits interpolated at once, unless a single slice has more


def restore(logits: Tensor, affine: np.ndarray, scan: Grid, values: Sequence[int]) -> np.ndarray:
    """Interpolate (classes, *grid) logits linearly onto `scan`, and give each voxel the value of its best class.

    What preprocessing cropped away is background.
    """
    table = np.array(values, np.min_scalar_type(max(values)))
    labels = np.zeros(scan.shape, table.dtype, order="F")
    source = Grid(tuple(logits.shape[1:]), affine)
    turned = Volume(labels[None], scan.affine).turned_like(source)
    corner, size = _covered(turned.grid, source)
    target = turned.cut(corner, size)
    orders = spline_orders(1, target.grid, source)

    axes = [0, 1, 2] if all(orders) else np.argsort(orders, kind="stable").tolist()  # a nearest axis leads
    logits, view = logits.movedim(0, -1).permute(*axes, 3), target.data[0].transpose(axes)
    across = resize_matrix(len(logits), len(view), min(orders)).to(logits.device)
    depth = max(1, SLAB // (len(table) * max(view[0].size, logits[0, ..., 0].numel())))
    for start in range(0, len(view), depth):
        weights = across[start : start + depth]
        first, last = weights.any(dim=0).nonzero()[[0, -1], 0].tolist()
        slab = torch.tensordot(weights[:, first : last + 1], logits[first : last + 1].float(), dims=1)
        slab = functional.interpolate(slab.movedim(-1, 1), view.shape[1:], mode="bilinear")
        view[start : start + depth] = table[best_class(slab, len(table))]
    turned.data[:] = cut(target.data, -corner, turned.grid.shape)
    return labels


def best_class(logits: Tensor, classes: int) -> np.ndarray:
    """The argmax over axis 1. On the CPU, numpy's is several times faster than torch's.

    Logits without a background channel are those of overlapping regions, and the last region that is present wins.
    """
    last = logits.movedim(1, -1)
    if last.shape[-1] < classes:
        return ((last > 0) * torch.arange(1, classes, dtype=torch.uint8, device=last.device)).amax(dim=-1).cpu().numpy()
    return last.numpy().argmax(axis=-1) if last.is_cpu else last.argmax(dim=-1).cpu().numpy()


def _covered(scan: Grid, source: Grid) -> tuple[np.ndarray, list[int]]:
    """The corner and size of the box in `scan` that `source` spans. Their axes point the same way."""
    to_scan = np.linalg.solve(scan.affine, source.affine)
    step, first = np.diag(to_scan)[:3], to_scan[:3, 3]
    starts = np.rint(first - step / 2 + 0.5).astype(int)
    if not np.allclose(to_scan[:3, :3], np.diag(step), atol=1e-4):
        raise UserError(
            f"Cannot restore from {source} to {scan}. `preprocessing` may flip, permute, crop, pad and resize a scan, "
            "but not rotate it."
        )
    return starts, np.rint(step * source.shape).astype(int).tolist()
