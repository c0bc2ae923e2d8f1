"""Padding, cropping and cutting grids into cells. The loops are spelled out for TorchScript."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from ...base.errors import UserError

AxisSizes = int | Sequence[int]


def per_axis(size: AxisSizes, spatial_dims: int) -> list[int]:
    """Return one positive number for each axis. A single number stands for all."""
    sizes = [size] * spatial_dims if isinstance(size, int) else list(size)
    if len(sizes) != spatial_dims or min(sizes) < 1:
        raise UserError(f"A {spatial_dims}D network needs sizes of {spatial_dims} positive numbers, not {size}.")
    return sizes


def planar_size(size: AxisSizes, spatial_dims: int, network: str) -> list[int]:
    """Return `per_axis` for a network that exists in two dimensions only."""
    if spatial_dims != 2:
        raise UserError(f"{network} is a 2D network, but spatial_dims is {spatial_dims}. Run it slice by slice.")
    return per_axis(size, spatial_dims)


def stage_grids(size: list[int], strides: list[list[int]]) -> list[list[int]]:
    """List `size`, then the grid after each stride in turn, rounding up."""
    grids = [size]
    for stride in strides:
        grids.append([-(-length // step) for length, step in zip(grids[-1], stride, strict=True)])
    return grids


def pad_to_multiple(x: Tensor, cell: list[int], first_axis: int) -> Tensor:
    """Append zeros to the axes from `first_axis` on, until whole cells fill them."""
    padding = [0] * (2 * x.dim())
    for axis, size in enumerate(cell):
        padding[-1 - 2 * (first_axis + axis)] = -x.shape[first_axis + axis] % size
    return F.pad(x, padding) if sum(padding) > 0 else x


def crop(x: Tensor, grid: list[int], first_axis: int) -> Tensor:
    """Undo `pad_to_multiple`."""
    for axis, size in enumerate(grid):
        if x.shape[first_axis + axis] != size:
            x = x.narrow(first_axis + axis, 0, size)
    return x


def to_cells(x: Tensor, cell: list[int]) -> Tensor:
    """(batch, *grid, channels) → (batch, *grid / cell, tokens of a cell in row-major order, channels)."""
    dims = len(cell)
    for axis, size in enumerate(cell):
        x = x.unflatten(1 + axis, [-1, size]).movedim(2 + axis, -2)
    return x.flatten(1 + dims, 2 * dims)


def from_cells(x: Tensor, cell: list[int]) -> Tensor:
    """Undo `to_cells`."""
    dims = len(cell)
    x = x.unflatten(-2, cell)
    for axis in range(dims):
        x = x.movedim(1 + dims + axis, 2 + 2 * axis)
    grid = [x.shape[1 + 2 * axis] * size for axis, size in enumerate(cell)]
    return x.reshape([x.shape[0]] + grid + [x.shape[-1]])  # noqa: RUF005 (TorchScript cannot unpack)
