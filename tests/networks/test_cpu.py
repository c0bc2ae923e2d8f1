"""The fast CPU layers against PyTorch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from phtrans_monai.networks import PHTrans
from phtrans_monai.networks.blocks import conv, cpu, norm
from phtrans_monai.networks.blocks.cpu import conv3d_in_halves, conv3d_in_slabs, convolve_cells, winograd_conv3d
from phtrans_monai.networks.blocks.norm import instance_norm


@pytest.fixture
def winograd_for_small_maps(monkeypatch):
    monkeypatch.setattr(cpu, "WINOGRAD_PRODUCTS", 0)


def assert_same_with_gradients(ours, theirs, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    results = [function(*inputs) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    direction = torch.randn_like(results[1])
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, direction) for result in results))


@given(st.integers(1, 2), st.tuples(st.integers(1, 13), *[st.integers(1, 5)] * 2), st.sampled_from([1, 3]))
def test_winograd_is_the_convolution(batch, size, width):
    def plain(*arguments):
        return functional.conv3d(*arguments, padding="same")

    assert_same_with_gradients(winograd_conv3d, plain, (batch, 3, *size), (2, 3, 3, width, 3), (2,))


@pytest.mark.parametrize(("depth", "slab"), [(1, 1), (5, 1), (12, 1), (19, 2000)])
@pytest.mark.parametrize("thickness", [1, 3, 5])  # 3 is Winograd's
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.usefixtures("winograd_for_small_maps")
def test_slabs_are_the_convolution_of_the_joined_maps(depth, slab, thickness, in_place, monkeypatch):
    monkeypatch.setattr(cpu, "SLAB", slab)
    shapes = [(2, 3, depth, 4, 5), (2, 2, depth, 4, 5), (3, 5, thickness, 3, 3), (3,)]
    x, skip, weight, bias = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    expected = functional.conv3d(torch.cat([x, skip], 1), weight, bias, padding="same")
    result = conv3d_in_slabs([x, skip], weight, bias, x if in_place else None)
    torch.testing.assert_close(result, expected)
    assert (result is x) == in_place


@pytest.mark.parametrize("layer", [torch.nn.Conv3d, torch.nn.ConvTranspose3d])
@pytest.mark.parametrize("stride", [1, 2, (1, 3, 2)])
def test_a_product_over_cells_is_the_convolution(layer, stride):
    plain = layer(3, 5, stride, stride).double()
    assert_same_with_gradients(lambda x: convolve_cells(plain, x), plain, (2, 3, 4, 6, 2))


@pytest.mark.parametrize("depth", [1, 4, 7])
def test_halves_are_the_convolution(depth):
    def plain(*arguments):
        return functional.conv3d(*arguments, padding="same")

    assert_same_with_gradients(conv3d_in_halves, plain, (1, 3, depth, 4, 5), (2, 3, 3, 3, 3), (2,))


@given(st.integers(1, 3), st.lists(st.integers(2, 6), min_size=2, max_size=3))
def test_instance_norm(batch, size):
    def plain(x, weight, bias):
        return functional.instance_norm(x, weight=weight, bias=bias)

    assert_same_with_gradients(lambda *arguments: instance_norm(*arguments, 1e-5), plain, (batch, 4, *size), (4,), (4,))


def test_instance_norm_keeps_its_digits_on_a_large_map_far_from_zero():
    x = (torch.randn(1, 40, 128, 128, 4) + 30).movedim(-1, 1)
    expected = functional.instance_norm(x.double())
    with torch.no_grad():
        assert (instance_norm(x, torch.ones(4), torch.zeros(4), 1e-5) - expected).abs().max() < 2e-5


def test_instance_norm_in_bfloat16_is_as_close_as_its_digits_allow():
    torch.manual_seed(0)
    x, direction = (torch.randn(2, 20, 32, 32, 6).bfloat16().movedim(-1, 1) + shift for shift in (1, 0))
    inputs = [x.requires_grad_(), *(torch.randn(6, requires_grad=True) for _ in range(2))]
    results = instance_norm(*inputs, 1e-5), functional.instance_norm(x.float(), weight=inputs[1], bias=inputs[2])
    for ours, theirs in zip(*([y, *torch.autograd.grad(y, inputs, direction.to(y))] for y in results), strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
@pytest.mark.usefixtures("winograd_for_small_maps")
def test_a_whole_network_agrees_with_plain_torch(monkeypatch, mode):
    torch.manual_seed(0)
    network, x = PHTrans(3, 1, 3, 24, [16, 32, 64], [2, 2], [3, 3, 3], [2], 3).eval(), torch.randn(2, 1, 26, 24, 20)
    with mode():
        fast = network(x)
        for module in (conv, cpu, norm):
            monkeypatch.setattr(module, "is_eager", lambda: False)
        torch.testing.assert_close(fast, network(x), atol=2e-4, rtol=0)
