"""Augmentation and the validation score on the card."""

import numpy as np
import pytest
import torch
from monai.transforms import Compose, RandAffined

import phtrans_monai as p
from phtrans_monai.training.augmentation import Augmentation


def every_transform(patch, degrees):
    kinds = p.RandBlurd, p.RandBrightnessd, p.RandContrastd, p.RandLowResolutiond, p.RandGammad, p.RandInvertedGammad
    return [
        p.RandSpatiald(patch, degrees, 0.4, [0.7, 1.4], 0.2, mirror_axes=range(len(patch)), shift=0.1, elastic=0.05),
        p.RandColourd(0.5, 20, [0.7, 1.3]),
        p.RandShadingd(0.5, [0.7, 1.3], 0.2),
        *(kind(0.5, [0.6, 1]) for kind in kinds),
    ]


def augmented(transforms, size, device):
    source, patch = transforms[0].source_size, transforms[0].patch_size
    torch.manual_seed(0)
    batch = {"image": torch.randn(size, 3, *source), "label": torch.randint(5, (size, 1, *source)).byte()}
    return Augmentation(Compose(transforms), 0, torch.device(device), source, patch)(batch, step=1)


@pytest.mark.parametrize(("patch", "degrees"), [([12, 10], [180]), ([3, 12, 10], [30]), ([8, 12, 10], [20] * 3)])
def test_augmentation_agrees_with_the_cpu(device, patch, degrees):
    stock = RandAffined(["image", "label"], prob=0.5, translate_range=[1], mode=["bilinear", "nearest"])
    expected, result = (augmented([*every_transform(patch, degrees), stock], 6, each) for each in ("cpu", device))
    assert result["image"].is_cuda and result["label"].is_cuda
    torch.testing.assert_close(result["image"].cpu(), expected["image"], atol=1e-3, rtol=0)
    assert (result["label"].cpu() != expected["label"]).float().mean() < 0.01


def test_augmentation_never_waits_and_its_calls_do_not_grow_with_the_batch(device, card):
    counts = []
    for size in (2, 12, 96):
        card.ops.clear()
        augmented([*every_transform([12, 10], [180]), p.RandNoised(0.5, [0, 0.1]), p.Polard()], size, device)
        counts.append(card.ops.total())
    assert counts[0] <= counts[1] == counts[2] < 300, counts  # a small batch may have no sample for some transform
    assert not [kind for kind, _ in card.events if kind.startswith("wait")]


def test_validation_brings_only_its_counts_to_the_host(device, card):
    logits, truth = torch.randn(1, 14, 30, 40, 40), torch.randint(14, (1, 1, 30, 40, 40)).byte()
    metric = p.ValidationDice(range(14), intact_groups=[[1], [2]])
    metric.is_last, on_card = False, (logits.to(device), truth.to(device))
    card.events.clear()
    card.volume.clear()
    metric.update(on_card)
    assert card.events.total() == 2 and card.volume.total() == 14 * 14 * 8, card.events
    masks = [(logits.argmax(dim=1) == index, truth[:, 0] == index) for index in range(1, 14)]
    expected = np.mean([2 * (found & true).sum() / (found.sum() + true.sum()) for found, true in masks])
    assert metric.compute()["val_dice"] == pytest.approx(expected)
