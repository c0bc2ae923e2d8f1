"""Routed attention, axial attention and deformable convolution against their formulas, one element at a time."""

import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from phtrans_monai.networks.blocks.axial import AxialAttention
from phtrans_monai.networks.blocks.biformer import RoutedAttention
from phtrans_monai.networks.blocks.deformable import DeformableConv


def assert_agree(layer, literal, *shape):
    """Results and gradients, in training and with random parameters."""
    torch.manual_seed(0)
    for parameter in layer.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    x = torch.randn(shape, dtype=torch.double, requires_grad=True)
    results = layer(x), literal(layer, x)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]) for y in results))


def literal_routed(layer, x):
    batch, height, width, channels = x.shape
    n, size = layer.regions, channels // layer.heads
    rows, columns = math.ceil(height / n), math.ceil(width / n)
    q, k, v = layer.qkv(F.pad(x, [0, 0, 0, n * columns - width, 0, n * rows - height])).chunk(3, -1)

    def region(tokens, i, j):
        return tokens[i * rows : (i + 1) * rows, j * columns : (j + 1) * columns].flatten(0, 1)

    mixed = torch.zeros_like(x)
    for b, i, j in product(range(batch), range(height), range(width)):
        mean = region(q[b], i // rows, j // columns).mean(0)
        affinity = {other: (mean @ region(k[b], *other).mean(0)).item() for other in product(range(n), repeat=2)}
        chosen = sorted(affinity, key=affinity.get)[-layer.top_k :]
        keys, values = (torch.cat([region(part[b], *other) for other in chosen]) for part in (k, v))
        for head in (slice(start, start + size) for start in range(0, channels, size)):
            mixed[b, i, j, head] = (keys[:, head] @ q[b, i, j, head] / channels**0.5).softmax(0) @ values[:, head]
    context = F.conv2d(v.movedim(-1, 1), layer.context.weight, layer.context.bias, padding=2, groups=channels)
    return layer.proj(mixed + context.movedim(1, -1)[:, :height, :width])


@pytest.mark.parametrize(("grid", "regions", "top_k"), [([6, 3], 3, 1), ([5, 7], 3, 4), ([1, 2], 2, 3)])
def test_routed_attention(grid, regions, top_k):
    assert_agree(RoutedAttention(6, 2, regions, top_k), literal_routed, 2, *grid, 6)


def normalised_sum(terms, norm):
    """Terms of the shape (samples, channels, …), each with a batch norm of its own."""
    parts = zip(terms, norm.weight.chunk(len(terms)), norm.bias.chunk(len(terms)), strict=True)
    return sum(F.batch_norm(term, None, None, weight, bias, training=True) for term, weight, bias in parts)


def literal_axial(layer, x):
    qkv = layer.qkv(x)
    length = x.shape[2 + layer.axis]
    lines = torch.cat(qkv.unbind(3 - layer.axis))
    q, k, v = lines.unflatten(1, (layer.heads, -1)).split(layer.sizes, 2)
    rq, rk, rv = F.interpolate(layer.position_table, size=2 * length - 1, mode="linear")[0].split(layer.sizes)
    zero, pairs = length - 1, list(product(range(length), repeat=2))

    scores = [x.new_zeros(len(lines), layer.heads, length, length) for _ in range(3)]
    for i, j in pairs:
        scores[0][..., i, j] = (q[..., i] * k[..., j]).sum(-1)
        scores[1][..., i, j] = q[..., i] @ rq[:, zero + i - j]
        scores[2][..., i, j] = k[..., j] @ rk[:, zero + j - i]
    weights = normalised_sum(scores, layer.score_norm).softmax(-1)
    values = [torch.zeros_like(v) for _ in range(2)]
    for i, j in pairs:
        values[0][..., i] += weights[..., i, j, None] * v[..., j]
        values[1][..., i] += weights[..., i, j, None] * rv[:, zero + i - j]
    mixed = normalised_sum([term.flatten(1, 2) for term in values], layer.value_norm)
    return torch.stack(mixed.split(len(x)), 3 - layer.axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("length", [3, 5])
def test_axial_attention(axis, length):
    assert_agree(AxialAttention(8, 2, axis, length), literal_axial, 2, 8, 5, 3)


def literal_deformable(layer, x):
    batch, _, height, width = x.shape
    offsets, result = layer.offsets(x), x.new_zeros(batch, layer.out_channels, height, width)
    for b, i, j, tap in product(range(batch), range(height), range(width), range(9)):
        row = i + tap // 3 - 1 + offsets[b, 2 * tap + 1, i, j]
        column = j + tap % 3 - 1 + offsets[b, 2 * tap, i, j]
        rows, columns = (1 - (row - torch.arange(height)).abs()), (1 - (column - torch.arange(width)).abs())
        result[b, :, i, j] += layer.weight[:, :, tap // 3, tap % 3] @ (x[b] @ columns.relu() @ rows.relu())
    return result


@pytest.mark.parametrize("grid", [[4, 5], [1, 3]])
def test_deformable_convolution(grid):
    assert_agree(DeformableConv(2, 3), literal_deformable, 2, 2, *grid)


def test_deformable_convolution_starts_as_a_plain_one_even_in_half_precision():
    layer, x = DeformableConv(2, 3), torch.randn(1, 2, 3, 301)
    expected = F.conv2d(x, layer.weight, padding=1)
    torch.testing.assert_close(layer(x), expected, atol=1e-3, rtol=0)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(x.bfloat16()).float(), expected, atol=0.05, rtol=0)
