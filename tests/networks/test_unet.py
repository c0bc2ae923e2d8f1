"""The U-Net against MONAI's DynUNet, whose stages made the U-Nets of format 1, and against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from monai.networks.nets import DynUNet
from torch import nn

from phtrans_monai.networks import PHTrans, UNet
from phtrans_monai.networks.unet import ResidualBlock


@pytest.mark.parametrize(("kernels", "strides"), [([3, 3, 3], [2, 2]), ([[1, 3, 3], 3, 3], [[1, 2, 2], [2, 2, 2]])])
def test_it_has_the_weights_and_the_results_of_dynunet(kernels, strides):
    torch.manual_seed(0)
    dims, channels = 2 if kernels[0] == 3 else 3, [4, 8, 8]
    whole = DynUNet(dims, 2, 3, kernels, [1, *strides], strides, channels).double()
    for parameter in whole.parameters():
        nn.init.normal_(parameter)
    stages = nn.Module()
    stages.encoder = nn.ModuleList([whole.input_block, *whole.downsamples, whole.bottleneck])
    stages.decoder = whole.upsamples
    stages.classifiers = nn.ModuleDict({"levels": nn.ModuleList([whole.output_block.conv.conv])})
    ours, x = UNet(dims, 2, 3, 12, channels, strides, kernels).double(), torch.randn(2, 2, *[12] * dims).double()
    ours.load_state_dict(stages.state_dict())
    assert list(ours.state_dict()) == list(stages.state_dict())  # An optimiser's state goes by this order.
    results = [network(x) for network in (ours, whole)]
    torch.testing.assert_close(*results)
    gradients = [
        torch.autograd.grad(y.square().mean(), list(each.parameters()))
        for y, each in zip(results, (ours, stages), strict=True)
    ]
    torch.testing.assert_close(*gradients)


def test_a_residual_block_is_resnet_ds():
    block, x, stride = ResidualBlock(2, 4, [3, 3, 3], [1, 2, 2]), torch.randn(1, 2, 6, 8, 8), [1, 2, 2]
    first = F.leaky_relu(F.instance_norm(F.conv3d(x, block.convs.conv1.conv.weight, None, stride, 1)))
    second = F.instance_norm(F.conv3d(first, block.convs.conv2.conv.weight, padding=1))
    shortcut = F.instance_norm(F.conv3d(F.avg_pool3d(x, stride), block.shortcut.conv.weight))
    torch.testing.assert_close(block(x), F.leaky_relu(second + shortcut), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("network", "more"), [(UNet, ()), (PHTrans, ([2], 2))])
def test_space_to_depth_is_a_pixel_shuffle_around_the_network(network, more):
    folded = network(2, 1, 1, 16, [4, 8], [2], [3, 3], *more, space_to_depth=2).eval()
    plain = network(2, 4, 4, 8, [4, 8], [2], [3, 3], *more).eval()
    plain.load_state_dict(folded.state_dict())
    x = torch.randn(2, 1, 16, 12)
    torch.testing.assert_close(folded(x), F.pixel_shuffle(plain(F.pixel_unshuffle(x, 2)), 2))


@pytest.mark.parametrize("blocks", [None, [2, 1]])
def test_a_prediction_in_place_is_the_plain_one_and_keeps_its_input(blocks, monkeypatch):
    monkeypatch.setattr("phtrans_monai.networks.blocks.cpu.SLAB", 1)
    monkeypatch.setattr("phtrans_monai.networks.blocks.cpu.WINOGRAD_PRODUCTS", 0)
    network, x = UNet(3, 4, 3, 12, [4, 8], [2], [3, 3], residual_blocks=blocks).double(), torch.randn(1, 4, 18, 6, 6)
    expected = network(image := x.double())
    with torch.no_grad():
        torch.testing.assert_close(network(image), expected)
    assert torch.equal(image, x.double())
