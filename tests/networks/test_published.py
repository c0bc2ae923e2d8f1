"""The published networks: their sizes, and the authors' outputs for checkpoints in the authors' format."""

import runpy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from phtrans_monai.base.errors import UserError
from phtrans_monai.networks import PHTrans, SwinUNet, convert_authors, load_imported

phtrans = partial(PHTrans, 3, 1, channels=[24, 48, 96, 192, 312, 312], heads=[3, 6, 12, 24])
flat = [1, 2, 2]
bcv = partial(phtrans, 14, [48, 192, 192], strides=[flat, 2, 2, 2, flat], kernels=[[1, 3, 3]] + [3] * 5)
bcv = partial(bcv, window=[3, 6, 6], deep_supervision=5)
acdc = partial(phtrans, 4, [16, 256, 224], strides=[flat, flat, 2, flat, flat], kernels=[[1, 3, 3]] * 2 + [3] * 4)
acdc = partial(acdc, window=[2, 8, 7], deep_supervision=5)
tiny = partial(SwinUNet, 2, 3, 9, img_size=224, patch_size=4, embed_dim=96, depths=[2] * 4, heads=[3, 6, 12, 24])
tiny = partial(tiny, window=7)


@pytest.fixture(scope="module")
def parity(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "parity" / "weights.py")))


def authors_state(parity, name):
    return {key: torch.from_numpy(array) for key, array in parity.state_dict(name).items()}


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (bcv, 36_432_636),
        (partial(bcv, input_projection=True, deep_supervision=4), 36_433_668 - 384),  # Less an unused norm.
        (partial(bcv, swin=False), 27_092_856),
        (acdc, 35_696_700),
        (tiny, 27_168_900),
        (partial(tiny, img_size=384, window=12), 27_216_420),
        (partial(tiny, embed_dim=128, heads=[4, 8, 16, 32], depths=[2, 2, 18, 2]), 149_222_064),
    ],
)
def test_parameter_counts(build, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in build().parameters()) == count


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


def test_foreign_weights_are_refused():
    with pytest.raises(UserError, match="neither"):
        convert_authors({"conv1.weight": torch.zeros(1)})
