"""What every network promises, in 2D and, where it has them, in 3D."""

import copy
import math
from functools import partial

import pytest
import torch

from phtrans_monai.base.errors import UserError
from phtrans_monai.networks import AxialTransUNet, BiUNet, PDAUNet, PHTrans, SwinUNet, UNet, load_strictly, read_state
from phtrans_monai.networks.blocks.transformer import TransformerBlock

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

phtrans = partial(PHTrans, channels=[4, 8, 8], strides=[2, 2], kernels=[3, 1, 3], heads=[2], window=2, dropout=0)
swin_unet = partial(SwinUNet, patch_size=2, embed_dim=4, depths=[2, 1], heads=[1, 2], window=3)
phtrans, swin_unet = (partial(network, deep_supervision=2) for network in (phtrans, swin_unet))
biunet = partial(BiUNet, channels=[4, 8, 8], depths=[1] * 3, heads=[1, 2, 2], top_k=[2], regions=2, drop_path=0.2)
axial = partial(AxialTransUNet, channels=[4, 8, 8], depths=[1, 2], decoder_channels=[4, 4], axial_channels=8, heads=2)
pdau_net = partial(PDAUNet, channels=[4, 8, 8])
NETWORKS = {"phtrans": phtrans, "swin_unet": swin_unet, "biunet": biunet, "axial": axial, "pdau_net": pdau_net}
NETWORKS["unet"] = partial(UNet, channels=[4, 8, 8], strides=[2, 2], kernels=[3, 1, 3])
VARIANTS = {
    "folded": partial(phtrans, space_to_depth=2, residual=True, decoder_convs=1),
    "folded_residual": partial(NETWORKS["unet"], space_to_depth=2, residual_blocks=[1, 2, 1], decoder_convs=1),
    "no_swin": partial(phtrans, swin=False, input_projection=True),
    "bilinear": partial(swin_unet, upsample="bilinear", skips=0),
    "transposed": partial(swin_unet, upsample="transposed"),
    "biunet_bilinear": partial(biunet, channels=[4] * 4, depths=[1] * 4, heads=[1] * 4, upsample="bilinear"),
    "no_axial": partial(axial, axial_blocks=0),
    "unet_plus_plus": partial(pdau_net, deformable=False, attention=False),
}
PLANAR = (BiUNet, AxialTransUNet, PDAUNet)
OUTPUT_STRIDES = {PHTrans: [1, 2, 4], SwinUNet: [1, 2, 4], BiUNet: [1], AxialTransUNet: [1], PDAUNet: [1, 1], UNet: [1]}


def every(networks):
    cases = [(name, dims) for name in networks for dims in (2, 3) if dims == 2 or networks[name].func not in PLANAR]
    return pytest.mark.parametrize(("name", "dims"), cases)


every_network, every_variant = every(NETWORKS), every(NETWORKS | VARIANTS)


def levels(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


@pytest.fixture
def build(name, dims):
    torch.manual_seed(0)
    return partial((NETWORKS | VARIANTS)[name], dims, 2, 3, img_size=12)


@pytest.fixture
def x(dims):
    return torch.randn(1, 2, *{2: [35, 10], 3: [5, 13, 10]}[dims])


@every_variant
def test_training_returns_each_level_and_reaches_every_parameter(build, x, name):
    network = build()
    outputs, strides = levels(network(x)), OUTPUT_STRIDES[type(network)]
    strides = [1, 4, 8] if name == "folded" else strides
    assert [out.shape for out in outputs] == [(1, 3, *(math.ceil(n / s) for n in x.shape[2:])) for s in strides]
    sum(out.square().mean() for out in outputs).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())
    assert isinstance((build(deep_supervision=0) if len(strides) > 1 else network)(x), torch.Tensor)


@every_variant
@pytest.mark.parametrize("size", [1, 7, 12])
def test_any_size(build, dims, size):
    assert build().eval()(torch.randn(1, 2, *[size] * dims)).shape == (1, 3, *[size] * dims)


@every_network
def test_neither_memory_format_nor_batch_changes_results_or_gradients(build, x, dims):
    layout = torch.channels_last if dims == 2 else torch.channels_last_3d
    plain = build().double()
    for module in plain.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm | TransformerBlock):
            module.eval()
    other, x = copy.deepcopy(plain).to(memory_format=layout), x.double()
    expected = [level[1:] for level in levels(plain(torch.cat([-x, x])))]
    result = levels(other(x.to(memory_format=layout)))
    torch.testing.assert_close(result, expected)
    gradients = [
        torch.autograd.grad(sum(y.square().sum() for y in outputs), list(network.parameters()))
        for outputs, network in [(result, other), (expected, plain)]
    ]
    torch.testing.assert_close(*gradients)


@every_network
def test_save_and_load(build, x, tmp_path):
    first, second = build(), build().eval()
    first(x)
    torch.save(first.state_dict(), tmp_path / "model.pt")
    load_strictly(second, read_state(tmp_path / "model.pt"), "model.pt")
    assert torch.equal(first.eval()(x), second(x))
    buffers = first.state_dict().keys() - dict(first.named_parameters()).keys()
    assert all(key.endswith(("running_mean", "running_var", "num_batches_tracked")) for key in buffers)


@every({name: network for name, network in NETWORKS.items() if network.func in PLANAR})
def test_the_first_convolution_and_the_output_layers_can_be_told(build):
    convs = {name: m for name, m in build().named_modules() if isinstance(m, torch.nn.modules.conv._ConvNd)}
    assert next(iter(convs.values())).in_channels == 2
    assert all(name.startswith("classifiers.") == (conv.out_channels == 3) for name, conv in convs.items())


@every_network
def test_runs_on_the_meta_device(build, x):
    with torch.device("meta"):
        network = build()
    assert levels(network(x.to("meta")))[0].shape == (1, 3, *x.shape[2:])


@every_variant
def test_script(build, x):
    network, x = build().double(), x.double()  # In float32, the rounding of Winograd's method would show.
    scripted = torch.jit.script(network)
    assert len(levels(scripted(x))) == len(OUTPUT_STRIDES[type(network)])
    torch.testing.assert_close(scripted.eval()(x), network.eval()(x))


@every_network
def test_export(build, x):
    network, x = build().double().eval(), x.double()
    torch.testing.assert_close(torch.export.export(network, (x,)).module()(x), network(x))


@every_network
def test_compiles_as_one_graph(build, x):
    torch.compiler.reset()
    network, x = build().double(), x.double()
    results = []
    for run in (network, torch.compile(network, fullgraph=True, backend="eager")):
        torch.manual_seed(0)
        results.append(run(x))
    torch.testing.assert_close(*results)


def test_anisotropic_swin_unet():
    network = swin_unet(3, 3, 2, [6, 16, 16], patch_size=[1, 4, 2], strides=[[1, 2, 2]], window=[2, 4, 3]).eval()
    x = torch.randn(2, 1, 5, 17, 16)
    assert network(x).shape == (2, 2, 5, 17, 16)
    torch.testing.assert_close(network(x), network(x.repeat(1, 3, 1, 1, 1)))


@pytest.mark.parametrize(
    ("network", "mistake", "message"),
    [
        (phtrans, {"strides": [2]}, "2 strides"),
        (phtrans, {"heads": [3]}, "divisor of 8"),
        (phtrans, {"window": [2, 2, 2]}, "2D network"),
        (phtrans, {"deep_supervision": 3}, "0 to 2"),
        (swin_unet, {"skips": 2}, "0 to 1 skips"),
        (swin_unet, {"upsample": "bilinar"}, "Did you mean 'bilinear'"),
        (biunet, {"top_k": [1] * 4}, "at most 3 values"),
        (biunet, {"top_k": [5]}, "1 to 4"),
        (biunet, {"heads": [1, 2, 3]}, "divisor of 8"),
        (biunet, {"upsample": "transposed"}, "bilinear, expand"),
        (axial, {"decoder_channels": [4]}, "2 decoder widths"),
        (axial, {"heads": 8}, "multiple of 16"),
        (pdau_net, {"channels": [4]}, "at least 2 widths"),
    ],
)
def test_wrong_settings_are_explained(network, mistake, message):
    with pytest.raises(UserError, match=message):
        network(2, 1, 2, 8, **mistake)


@pytest.mark.parametrize("network", [biunet, axial, pdau_net])
def test_2d_networks_refuse_volumes(network):
    with pytest.raises(UserError, match="is a 2D network"):
        network(3, 1, 2, 8)


@pytest.mark.parametrize("network", [biunet, axial, pdau_net])
def test_narrow_networks_train_channels_last_in_single_precision(network):
    """Only then does oneDNN run, and some of its kernels corrupt memory on few channels."""
    network = network(2, 3, 2, 128).to(memory_format=torch.channels_last)
    outputs = levels(network(torch.randn(2, 128, 128, 3).movedim(-1, 1)))
    sum(out.square().mean() for out in outputs).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())
