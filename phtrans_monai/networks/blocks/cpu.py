"""Faster convolutions for eager PyTorch on a CPU, which take and give channels-last maps."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .grids import from_cells, to_cells

# Winograd's F(4, 3) at the points 0, ±1, ±2 and ∞ (Lavin and Gray, CVPR 2016): 4 outputs from 6 products, not 12.
INPUTS = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
KERNELS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # in 24ths
OUTPUTS = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
WINOGRAD_PRODUCTS = 25e6  # With fewer voxels × input channels × output channels, its transforms cost too much.
SLAB = 2**23  # It is the number of input values that a prediction convolves at once.


def is_eager() -> bool:
    """Tell whether hand-tuned layers may run. Compilers and exporters get the plain layers, which they know."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def convolve(conv: Any, x: Tensor, skip: Tensor | None = None, in_place: bool = False) -> Tensor:
    """Compute `conv` of `x` and `skip` side by side. At a stride of 1, its padding must keep the size.

    With `in_place`, a prediction may write the result over `x`, which must then have the result's shape.
    """
    parts = [x] if skip is None else [x, skip]
    if x.dim() == 4 or max(conv.stride) > 1:
        return conv(_joined(parts))
    if not torch.is_grad_enabled() and sum(part.numel() for part in parts) > SLAB:
        return conv3d_in_slabs(parts, conv.weight, conv.bias, x if in_place else None)
    x = _joined(parts)
    if _repays_winograd(conv.weight, x):
        return winograd_conv3d(x, conv.weight, conv.bias)
    # By this rule PyTorch gives a lone volume to its native convolution, which trains up to nine times slower.
    if len(x) == 1 and x.shape[1:4].numel() <= 20480 and not torch.is_autocast_enabled("cpu"):
        return conv3d_in_halves(x, conv.weight, conv.bias)
    return conv(x)


def convolve_cells(conv: Any, x: Tensor) -> Tensor:
    """Compute `conv(x)`, plain or transposed. If its kernel is its stride, that is one matrix product.

    For a small volume in float32, PyTorch's own way is slow and leaves the channels-last layout.
    """
    is_plain_float32 = x.is_cpu and is_eager() and not torch.is_autocast_enabled("cpu")
    if not is_plain_float32 or x.dim() == 4 or conv.kernel_size != conv.stride:
        return conv(x)
    tokens, matrix, stride = x.movedim(1, -1), conv.weight.movedim(1, -1).flatten(1), list(conv.stride)
    if conv.transposed:
        result = from_cells((tokens @ matrix).unflatten(-1, [-1, conv.out_channels]), stride)
    else:
        result = to_cells(tokens, stride).flatten(-2) @ matrix.T
    return (result if conv.bias is None else result + conv.bias).movedim(-1, 1)


def conv3d_in_slabs(parts: list[Tensor], weight: Tensor, bias: Tensor | None, out: Tensor | None = None) -> Tensor:
    """The size-keeping convolution of maps side by side, a few slices at a time. `out` may be one of those maps."""
    batch, _, depth, *plane = parts[0].shape
    margin, *padding = (size // 2 for size in weight.shape[2:])
    step = 4 * max(margin, 1, SLAB * depth // (4 * sum(part.numel() for part in parts)))

    def slab(start: int) -> Tensor:
        low, high = start - margin, min(start + step, depth) + margin
        x = _joined([part[:, :, max(0, low) : high] for part in parts])
        if low < 0 or high > depth:
            x = F.pad(x.movedim(1, -1), [0] * 6 + [max(0, -low), max(0, high - depth)]).movedim(-1, 1)
        if _repays_winograd(weight, x):
            return winograd_conv3d(x, weight, bias, is_padded=True)
        return F.conv3d(x, weight, bias, padding=[0, *padding])

    ready = slab(0)
    out = ready.new_empty(batch, depth, *plane, len(weight)).movedim(-1, 1) if out is None else out
    for start in range(0, depth, step):
        following = slab(start + step) if start + step < depth else ready  # It reads slices that `ready` replaces.
        out[:, :, start : start + step], ready = ready, following
    return out


def conv3d_in_halves(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The size-keeping convolution of one volume, computed as a batch of its two overlapping halves."""
    depth = x.shape[2]
    half, margin = (depth + 1) // 2, weight.shape[2] // 2
    x = F.pad(x.movedim(1, -1), [0, 0, 0, 0, 0, 0, margin, margin + depth % 2])
    halves = torch.cat([x[:, : half + 2 * margin], x[:, half:]]).movedim(-1, 1)
    halves = F.conv3d(halves, weight, bias, padding=[0, weight.shape[3] // 2, weight.shape[4] // 2])
    return halves.movedim(1, -1).flatten(0, 1)[:depth].unsqueeze(0).movedim(-1, 1)


def winograd_conv3d(x: Tensor, weight: Tensor, bias: Tensor | None, is_padded: bool = False) -> Tensor:
    """Compute the size-keeping convolution as six 2D convolutions for every four slices: half the arithmetic.

    With `is_padded`, the first and the last slice of `x` are only a margin.
    """
    batch, channels, depth, *plane = x.shape
    depth -= 2 * is_padded
    inputs, kernels, outputs = _transforms(depth, is_padded, x.dtype)
    kernels = torch.tensordot(kernels, weight.movedim(1, -1), dims=([1], [1])).movedim(-1, 2)
    parts = (inputs @ x.movedim(1, -1).flatten(2)).view(batch, 6, -1, *plane, channels).unbind(1)
    products = (  # Product 1 enters every output once, so it carries the bias.
        F.conv2d(part.flatten(0, 1).movedim(-1, 1), kernel, bias if index == 1 else None, padding="same")
        for index, (part, kernel) in enumerate(zip(parts, kernels, strict=True))
    )
    stacked = torch.stack([product.movedim(1, -1).flatten(1) for product in products], dim=1)
    return (outputs @ stacked).view(batch, -1, *plane, len(weight))[:, :depth].movedim(-1, 1)


def _repays_winograd(weight: Tensor, x: Tensor) -> bool:
    """Tell whether its transforms cost less than they save. bfloat16 is too coarse for the method."""
    is_large = x.numel() * len(weight) >= WINOGRAD_PRODUCTS and 6 <= x.shape[2] <= 4 * min(weight.shape[:2])
    return is_large and weight.shape[2] == 3 and not torch.is_autocast_enabled("cpu")


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat([part.movedim(1, -1) for part in parts], -1).movedim(-1, 1)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _transforms(depth: int, is_padded: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Build Winograd's three matrices. The inputs' serves all tiles of `depth` slices at once, padding included."""
    tiles = -(-depth // 4)
    inputs = torch.zeros(6, tiles, 4 * tiles + 2, dtype=dtype)
    for tile in range(tiles):
        inputs[:, tile, 4 * tile : 4 * tile + 6] = torch.tensor(INPUTS)
    kernels, outputs = torch.tensor(KERNELS, dtype=dtype) / 24, torch.tensor([OUTPUTS], dtype=dtype)
    given = slice(depth + 2) if is_padded else slice(1, depth + 1)
    return inputs[..., given].flatten(0, 1)[None].contiguous(), kernels, outputs
