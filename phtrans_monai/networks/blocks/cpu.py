"""Faster convolutions for eager PyTorch on a CPU, which take and give channels-last maps."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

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
SLAB = 2**21  # It is the number of input values that a prediction convolves at once.


def is_eager() -> bool:
    """Tell whether hand-tuned layers may run. Compilers and exporters get the plain layers, which they know."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def convolve(conv: Any, x: Tensor) -> Tensor:
    """Compute `conv(x)` in the fastest way, for a convolution that is padded to keep the size at a stride of 1."""
    # bfloat16 is too coarse for Winograd's method.
    if x.dim() == 4 or max(conv.stride) > 1 or torch.is_autocast_enabled("cpu"):
        return conv(x)
    if conv.kernel_size[0] == 3 and 6 <= x.shape[2] <= 4 * min(conv.weight.shape[:2]):  # its transforms then pay
        return winograd_conv3d(x, conv.weight, conv.bias)
    # By this rule PyTorch gives a lone volume to its native convolution, which trains up to nine times slower.
    if conv.training and len(x) == 1 and x.shape[1:4].numel() <= 20480:
        return conv3d_in_halves(x, conv.weight, conv.bias)
    return conv(x)


def conv3d_in_halves(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The size-keeping convolution of one volume, computed as a batch of its two overlapping halves."""
    depth = x.shape[2]
    half, margin = (depth + 1) // 2, weight.shape[2] // 2
    x = F.pad(x.movedim(1, -1), [0, 0, 0, 0, 0, 0, margin, margin + depth % 2])
    halves = torch.cat([x[:, : half + 2 * margin], x[:, half:]]).movedim(-1, 1)
    halves = F.conv3d(halves, weight, bias, padding=[0, weight.shape[3] // 2, weight.shape[4] // 2])
    return halves.movedim(1, -1).flatten(0, 1)[:depth].unsqueeze(0).movedim(-1, 1)


def winograd_conv3d(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute the size-keeping convolution as six 2D convolutions for every four slices: half the arithmetic.

    Without gradients it takes a slab at a time, since its temporaries are several times as large as the maps.
    """
    batch, channels, depth, *plane = x.shape
    inputs, kernels, outputs = _transforms(depth, x.dtype)
    kernels = torch.tensordot(kernels, weight.movedim(1, -1), dims=([1], [1])).movedim(-1, 2)
    slices = x.movedim(1, -1).reshape(batch, depth, -1)

    def slab(start: int, stop: int) -> Tensor:
        read = slice(max(0, start - 1), stop + 1)
        matrix = inputs[:, start // 4 : -(-stop // 4), read].flatten(0, 1)[None]
        parts = (matrix @ slices[:, read]).view(batch, 6, -1, *plane, channels).unbind(1)
        products = (  # Product 1 enters every output once, so it carries the bias.
            F.conv2d(part.flatten(0, 1).movedim(-1, 1), kernel, bias if index == 1 else None, padding="same")
            for index, (part, kernel) in enumerate(zip(parts, kernels, strict=True))
        )
        stacked = torch.stack([product.movedim(1, -1).flatten(1) for product in products], dim=1)
        return (outputs @ stacked).view(batch, -1, *plane, len(weight))[:, : stop - start]

    step = 4 * max(1, SLAB // (4 * slices[:, 0].numel()))
    if torch.is_grad_enabled() or step >= depth:
        return slab(0, depth).movedim(-1, 1)
    result = x.new_empty(batch, depth, *plane, len(weight))
    for start in range(0, depth, step):
        result[:, start : start + step] = slab(start, min(start + step, depth))
    return result.movedim(-1, 1)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _transforms(depth: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Build Winograd's three matrices. The inputs' serves all tiles of `depth` slices at once, padding included."""
    tiles = -(-depth // 4)
    inputs = torch.zeros(6, tiles, 4 * tiles + 2, dtype=dtype)
    for tile in range(tiles):
        inputs[:, tile, 4 * tile : 4 * tile + 6] = torch.tensor(INPUTS)
    kernels, outputs = torch.tensor(KERNELS, dtype=dtype) / 24, torch.tensor([OUTPUTS], dtype=dtype)
    return inputs[..., 1 : depth + 1].contiguous(), kernels, outputs
