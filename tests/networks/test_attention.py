import itertools

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from phtrans_monai.networks.blocks.attention import WindowAttention


def literal(attention, x):
    """Every pair of tokens, one at a time: no padding, rolling or windows."""
    window, shift, heads = attention.window, attention.shift, attention.heads
    places = list(itertools.product(*map(range, x.shape[1:-1])))
    bias = torch.full((heads, len(places), len(places)), -torch.inf)
    for (i, a), (j, b) in itertools.product(enumerate(places), repeat=2):
        if all((p - s) // w == (q - s) // w for p, q, s, w in zip(a, b, shift, window, strict=True)):
            offset = [p - q + w - 1 for p, q, w in zip(a, b, window, strict=True)]
            bias[:, i, j] = attention.position_table[0, :, *offset]
    query, key, value = attention.qkv(x.flatten(1, -2)).unflatten(-1, (3, heads, -1)).unbind(2)
    scores = torch.einsum("bihd,bjhd->bhij", query, key) / query.shape[-1] ** 0.5 + bias
    return attention.proj(torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), value).reshape(x.shape))


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    ("grid", "window"),
    [([8, 6], [4, 3]), ([7, 9], [4, 4]), ([1, 3], [4, 5]), ([4, 6, 4], [2, 3, 4]), ([3, 5, 7], [1, 4, 3])],
)
def test_equals_the_literal_formula(grid, window, cached, shifted):
    torch.manual_seed(0)
    attention = WindowAttention(10, 2, grid if cached else window, window, [w // 2 * shifted for w in window])
    torch.nn.init.normal_(attention.position_table)
    x = torch.randn(2, *grid, 10)
    with torch.no_grad(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        expected = literal(attention, x)
        torch.testing.assert_close(attention(x), expected)
    torch.testing.assert_close(attention(x), expected)
