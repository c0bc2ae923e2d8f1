"""What every network promises, in 2D and 3D."""

import copy
import math
from functools import partial

import pytest
import torch

from phtrans_monai.base.errors import UserError
from phtrans_monai.networks import PHTrans, SwinUNet, load_strictly, read_state

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

phtrans = partial(PHTrans, channels=[4, 8, 8], strides=[2, 2], kernels=[3, 1, 3], heads=[2], window=2, dropout=0)
swin_unet = partial(SwinUNet, patch_size=2, embed_dim=4, depths=[2, 1], heads=[1, 2], window=3)
NETWORKS = {"phtrans": phtrans, "swin_unet": swin_unet}
VARIANTS = {
    "no_swin": partial(phtrans, swin=False, input_projection=True),
    "bilinear": partial(swin_unet, upsample="bilinear", skips=0),
    "transposed": partial(swin_unet, upsample="transposed"),
}
every_network = pytest.mark.parametrize("name", NETWORKS)
every_variant = pytest.mark.parametrize("name", NETWORKS | VARIANTS)


@pytest.fixture(params=[2, 3], ids=["2d", "3d"])
def dims(request):
    return request.param


@pytest.fixture
def build(name, dims):
    torch.manual_seed(0)
    return partial((NETWORKS | VARIANTS)[name], dims, 2, 3, img_size=12, deep_supervision=2)


@pytest.fixture
def x(dims):
    return torch.randn(1, 2, *[5, 13, 10][-dims:])


@every_variant
def test_training_returns_each_level_and_reaches_every_parameter(build, x):
    network = build(drop_path=0)
    outputs = network(x)
    assert [out.shape for out in outputs] == [(1, 3, *(math.ceil(n / s) for n in x.shape[2:])) for s in (1, 2, 4)]
    sum(out.square().mean() for out in outputs).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())
    assert isinstance(build(deep_supervision=0)(x), torch.Tensor)


@every_variant
@pytest.mark.parametrize("size", [1, 7, 12])
def test_any_size(build, dims, size):
    assert build().eval()(torch.randn(1, 2, *[size] * dims)).shape == (1, 3, *[size] * dims)


@every_network
def test_neither_memory_format_nor_batch_changes_results_or_gradients(build, x, dims):
    layout = torch.channels_last if dims == 2 else torch.channels_last_3d
    plain = build(deep_supervision=0, drop_path=0).double()
    other, x = copy.deepcopy(plain).to(memory_format=layout), x.double()
    expected = plain(torch.cat([x, -x]))[:1]
    result = other(x.to(memory_format=layout))
    torch.testing.assert_close(result, expected)
    gradients = [
        torch.autograd.grad(y.square().sum(), list(n.parameters())) for y, n in [(result, other), (expected, plain)]
    ]
    torch.testing.assert_close(*gradients)


@every_network
def test_save_and_load(build, x, tmp_path):
    first, second = build().eval(), build().eval()
    torch.save(first.state_dict(), tmp_path / "model.pt")
    load_strictly(second, read_state(tmp_path / "model.pt"), "model.pt")
    assert torch.equal(first(x), second(x))
    assert first.state_dict().keys() == dict(first.named_parameters()).keys()


@every_variant
def test_script(build, x):
    network = build()
    scripted = torch.jit.script(network)
    assert len(scripted(x)) == 3
    torch.testing.assert_close(scripted.eval()(x), network.eval()(x))


@every_network
def test_export(build, x):
    network = build().eval()
    torch.testing.assert_close(torch.export.export(network, (x,)).module()(x), network(x))


@every_network
def test_compiles_as_one_graph(build, x):
    torch.compiler.reset()
    network = build()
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
    ],
)
def test_wrong_settings_are_explained(network, mistake, message):
    with pytest.raises(UserError, match=message):
        network(2, 1, 2, 8, **mistake)
