"""The CUDA path of prediction."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import phtrans_monai as p
from phtrans_monai.images.geometry import Grid
from phtrans_monai.inference import sliding_window
from phtrans_monai.transforms.restore import mean_probabilities, restore


@pytest.fixture
def network():
    torch.manual_seed(0)  # heads of 13 channels, which the fused kernels take only when padded
    return p.PHTrans(3, 1, 3, 16, [8, 26], [2], [3, 3], [2], 4).eval().requires_grad_(False)


@pytest.mark.parametrize("room", [2**40, 0])
def test_windows_in_half_precision_agree_with_the_cpu(network, device, room, monkeypatch):
    image = torch.randn(1, 1, 20, 24, 18)
    expected = p.SlidingWindow([16] * 3, amp=False)(image, network)
    monkeypatch.setattr(sliding_window, "free_memory", lambda _: room)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):
        logits = p.SlidingWindow([16] * 3)(image.to(device), p.place(deepcopy(network), device))
    assert logits.device.type == (device if room else "cpu")
    assert (logits.cpu() - expected).abs().mean() < 0.03 * expected.abs().mean()


def test_restoring_on_the_card_agrees_with_the_cpu(device):
    logits, scan = torch.randn(4, 6, 9, 8), Grid((9, 14, 13), np.eye(4))
    affine = scan.resized((6, 9, 8)).affine
    labels = [restore(each, affine, scan, range(4)) for each in (logits, logits.to(device))]
    assert (labels[0] != labels[1]).mean() < 0.002
    assert (mean_probabilities([lambda: (logits.to(device), affine)], scan, 4).argmax(0) != labels[0]).mean() < 0.002
