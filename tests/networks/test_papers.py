"""The papers' networks: their sizes, and the authors' outputs for checkpoints in the authors' format."""

import runpy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from phtrans_monai.base.errors import UserError
from phtrans_monai.networks import (
    AxialTransUNet,
    BiUNet,
    PDAUNet,
    PHTrans,
    SwinUNet,
    convert_authors,
    load_imagenet,
    load_imported,
)

phtrans = partial(PHTrans, 3, 1, channels=[24, 48, 96, 192, 312, 312], heads=[3, 6, 12, 24])
flat = [1, 2, 2]
bcv = partial(phtrans, 14, [48, 192, 192], strides=[flat, 2, 2, 2, flat], kernels=[[1, 3, 3]] + [3] * 5)
bcv = partial(bcv, window=[3, 6, 6], deep_supervision=5)
acdc = partial(phtrans, 4, [16, 256, 224], strides=[flat, flat, 2, flat, flat], kernels=[[1, 3, 3]] * 2 + [3] * 4)
acdc = partial(acdc, window=[2, 8, 7], deep_supervision=5)
tiny = partial(SwinUNet, 2, 3, 9, img_size=224, patch_size=4, embed_dim=96, depths=[2] * 4, heads=[3, 6, 12, 24])
tiny = partial(tiny, window=7)
biunet = partial(BiUNet, 2, 3, 2, 224, channels=[64, 128, 256, 512], heads=[2, 4, 8, 8], top_k=[1, 4, 16])
biunet_t, biunet_s = partial(biunet, depths=[2, 2, 8, 2]), partial(biunet, depths=[4, 4, 18, 4])
axial = partial(AxialTransUNet, 2, 3, 1, 256, [64, 128, 256, 512, 1024], [3] * 4, [256, 128, 64, 16], 512)
pdau_net = partial(PDAUNet, 2, 3, 2, 512, [32, 64, 128, 256, 512])


@pytest.fixture(scope="module")
def parity(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "parity" / "weights.py")))


def authors_state(parity, name):
    return {key: torch.from_numpy(array) for key, array in parity.state_dict(name).items()}


def parameter_count(build):
    with torch.device("meta"):
        return sum(p.numel() for p in build().parameters())


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (bcv, 36_432_636),
        (partial(bcv, input_projection=True, deep_supervision=4), 36_433_668 - 384),  # Less an unused norm.
        (tiny, 27_168_900),
    ],
)
def test_parameter_counts_are_those_of_the_authors_code(build, count):
    assert parameter_count(build) == count


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (partial(bcv, swin=False), 27_092_856),
        (acdc, 35_696_700),
        (partial(tiny, img_size=384, window=12), 27_216_420),
        (partial(tiny, embed_dim=128, heads=[4, 8, 16, 32], depths=[2, 2, 18, 2]), 149_222_064),
        (biunet_s, 28_101_250),
        (biunet_t, 15_707_778),
        (partial(biunet_s, upsample="bilinear"), 27_518_594),
        (axial, 15_704_561),
        (partial(pdau_net, deformable=False, attention=False), 9_159_912),
        (partial(pdau_net, attention=False), 9_305_118),
        (pdau_net, 9_393_530),
    ],
)
def test_our_reconstructions_keep_their_parameter_counts(build, count):
    """The authors released neither code nor settings for these, so the counts follow from our own choices."""
    assert parameter_count(build) == count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("phtrans_bcv", partial(bcv, deep_supervision=4, dropout=0)),
        ("phtrans_bcv_2022_04", partial(bcv, deep_supervision=4, dropout=0)),
        ("phtrans_acdc", partial(acdc, deep_supervision=4, dropout=0)),
        ("swin_unet_tiny", tiny),
    ],
)
def test_computes_the_authors_function(parity, name, build):
    state, arguments = convert_authors(authors_state(parity, name))
    network = build(drop_path=0, **arguments)
    load_imported(network, state, name)
    with torch.no_grad():
        outputs = network(torch.from_numpy(parity.example_input(name)))
    outputs = outputs if isinstance(outputs, list) else [outputs]
    for (key, expected), output in zip(sorted(parity.expected(name).items()), outputs, strict=True):
        np.testing.assert_allclose(parity.subsample(name, key, output.numpy()), expected, rtol=0, atol=5e-4)


@pytest.mark.slow
def test_another_window_with_as_many_offsets_is_refused(parity):
    with pytest.raises(UserError, match=r"position_table is \[1, 3, 3, 15, 13\]"):
        load_imported(acdc(window=[2, 7, 8]), authors_state(parity, "phtrans_acdc"), "acdc")


def test_biunets_encoder_is_biformer(parity, tmp_path):
    name, network, stages = "biformer_tiny", biunet_t().eval(), []
    torch.save({"model": authors_state(parity, name)}, tmp_path / "biformer.pth")
    assert "Loaded 12,628,736 parameters" in load_imagenet(network, tmp_path / "biformer.pth")
    for stage in network.encoder:
        stage.register_forward_hook(lambda module, inputs, tokens: stages.append(tokens.movedim(-1, 1).numpy()))
    with torch.no_grad():
        network(torch.from_numpy(parity.example_input(name)))
    for key, output in zip(["stage1", "stage2", "stage3", "stage4"], stages, strict=True):
        np.testing.assert_allclose(parity.subsample(name, key, output), parity.expected(name)[key], rtol=0, atol=5e-4)

    grey = BiUNet(2, 1, 2, 64, [64, 128], [1, 1], [2, 4], [1, 4])
    load_imagenet(grey, tmp_path / "biformer.pth")
    torch.testing.assert_close(grey.downs[0][0].weight, network.downs[0][0].weight.sum(1, keepdim=True))
    with pytest.raises(UserError, match="do not fit"):
        load_imagenet(BiUNet(2, 3, 2, 64, [32, 64], [1, 1], [2, 4], [1]), tmp_path / "biformer.pth")


def test_foreign_weights_are_refused():
    with pytest.raises(UserError, match="neither"):
        convert_authors({"conv1.weight": torch.zeros(1)})
