import math
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import phtrans_monai
from phtrans_monai import UserError
from phtrans_monai.base import scratch
from phtrans_monai.inference.components import keep_largest

SlidingWindow = partial(phtrans_monai.SlidingWindow, amp=False)
torch.manual_seed(0)
NETWORKS = {2: nn.Conv2d(2, 3, 3, padding=1), 3: nn.Conv3d(2, 3, 3, padding=1)}
for network in NETWORKS.values():
    network.requires_grad_(False)


def whole_volume(image, network, roi, overlap):
    """Sums of weighted logits and of weights over the whole volume, divided at the end."""
    offsets = np.moveaxis(np.indices(roi), 0, -1) - np.array(roi) // 2
    bell = torch.tensor(np.exp(-0.5 * ((offsets / (np.array(roi) / 8)) ** 2).sum(axis=-1)))
    total, weights = torch.zeros(len(image), 3, *image.shape[2:]).double(), torch.zeros(image.shape[2:]).double()
    starts = [
        np.linspace(0, n - r, math.ceil((n - r) / (r * (1 - share))) + 1).round().astype(int)
        for n, r, share in zip(image.shape[2:], roi, np.broadcast_to(overlap, len(roi)), strict=True)
    ]
    for corner in product(*starts):
        box = [slice(start, start + r) for start, r in zip(corner, roi, strict=True)]
        total[:, :, *box] += bell * network(image[:, :, *box])
        weights[*box] += bell
    return (total / weights).float()


@given(
    st.tuples(*[st.integers(8, 20)] * 3),
    st.tuples(*[st.integers(4, 8)] * 3),
    st.sampled_from([0, 0.25, 0.5, [0.5, 0, 0.2]]),
)
def test_blending_agrees_with_the_whole_volume_version(shape, roi, overlap):
    image = torch.randn(2, 2, *shape)
    expected = whole_volume(image, NETWORKS[3], roi, overlap)
    torch.testing.assert_close(SlidingWindow(roi, overlap)(image, NETWORKS[3]), expected)


def test_a_2d_network_goes_slice_by_slice():
    image = torch.randn(1, 2, 5, 13, 17)
    expected = whole_volume(image[0].movedim(1, 0), NETWORKS[2], (8, 8), 0.5).movedim(0, 1)
    torch.testing.assert_close(SlidingWindow((8, 8))(image, NETWORKS[2])[0], expected)


def test_a_small_scan_is_padded_and_cropped_back():
    image = torch.randn(1, 2, 3, 8, 5)
    torch.testing.assert_close(SlidingWindow((8, 8, 8))(image, NETWORKS[3]), NETWORKS[3](image))


@pytest.mark.parametrize("axes", [[1], [0, 1, 2]])
def test_mirroring_averages_every_combination(axes):
    image = torch.randn(1, 2, 6, 6, 6)
    flips = [[axis + 2 for axis, on in zip(axes, ons, strict=True) if on] for ons in product([0, 1], repeat=len(axes))]
    expected = torch.stack([NETWORKS[3](image.flip(flip)).flip(flip) for flip in flips]).mean(dim=0)
    torch.testing.assert_close(SlidingWindow((6, 6, 6), mirror_axes=axes)(image, NETWORKS[3]), expected)


def test_logits_on_disk_equal_logits_in_memory(monkeypatch):
    image, inferer = torch.randn(1, 2, 12, 12, 12), SlidingWindow((8, 8, 8))
    expected = inferer(image, NETWORKS[3])
    monkeypatch.setattr("phtrans_monai.base.scratch.IN_MEMORY", 0)
    on_disk = inferer(image, NETWORKS[3])
    assert scratch._mapped
    assert torch.equal(on_disk, expected)


def test_windows_are_split_when_memory_runs_out():
    def cramped(windows):
        if len(windows) > 3:
            raise torch.OutOfMemoryError
        return NETWORKS[3](windows)

    image, inferer = torch.randn(1, 2, 12, 12, 12), SlidingWindow((8, 8, 8))
    torch.testing.assert_close(inferer(image, cramped), inferer(image, NETWORKS[3]))


def test_non_finite_logits_do_not_pass_for_background():
    with pytest.raises(UserError, match="not finite"):
        SlidingWindow((4, 4))(torch.zeros(1, 1, 6, 6), lambda windows: windows / 0)


def test_the_largest_component_of_each_group_is_kept():
    labels = np.array([[1, 1, 2, 0, 2, 2, 0, 1, 0, 3]], np.uint8)
    assert keep_largest(labels, [[1, 2]]).tolist() == [[1, 1, 2, 0, 0, 0, 0, 0, 0, 3]]
    assert keep_largest(labels, [[1], [2], [9]]).tolist() == [[1, 1, 0, 0, 2, 2, 0, 0, 0, 3]]


def test_a_piece_that_rivals_the_largest_stays():
    labels = np.array([[1, 1, 1, 0, 1, 1, 1, 1, 0, 1, 1]], np.uint8)
    assert keep_largest(labels, [[1]], rival=0.5).tolist() == [[1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 0]]
