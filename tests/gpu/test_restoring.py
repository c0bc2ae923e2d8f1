"""Restoring logits that lie on the card."""

import numpy as np
import torch

from phtrans_monai.images.geometry import Grid
from phtrans_monai.transforms import restore as restoring


def test_restoring_on_cuda_waits_four_times_however_many_slabs(device, card, monkeypatch):
    monkeypatch.setattr(restoring, "GPU_SLAB", 1)  # a slab for each of a CT's 147 slices
    logits, scan = torch.randn(14, 122, 12, 12), Grid((147, 16, 16), np.diag([2.5, 2, 2, 1]))
    affine, on_card = scan.resized((122, 12, 12)).affine, logits.to(device)
    card.events.clear()
    labels = restoring.restore(on_card, affine, scan, range(14))
    assert card.events.total() == 4, card.events
    assert (labels != restoring.restore(logits, affine, scan, range(14))).mean() < 1e-4
