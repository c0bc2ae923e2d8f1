import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

import phtrans_monai as p
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.geometry import IGNORED
from phtrans_monai.training.dice import intact_groups

ALL = [[5, 9], [5], [9]]


def case(truth, predicted, classes=3):
    return one_hot(torch.tensor([[[predicted]]]), classes).movedim(-1, 1).float(), torch.tensor([[[[truth]]]]).byte()


@pytest.mark.parametrize(
    ("truth", "predicted", "intact", "groups", "dice"),
    [
        ([1, 1, 2, 2, 0, 0], [1, 1, 2, 2, 0, 0], ALL, [], 1),
        ([1, 1, 2, 2, 0, 0], [1, 1, 2, 2, 0, 1], ALL, [[5, 9]], 1),
        ([1, 1, 2, 2, 0, 0], [1, 1, 2, 2, 0, 1], [[5], [9]], [[5]], 1),
        ([1, 1, 2, 2, 0, 0], [1, 1, 2, 2, 0, 1], [[9]], [], 0.9),  # a training case has two pieces of that label
        ([1, 1, 2, 2, 0, 0], [1, 1, 2, 2, 0, 1], [], [], 0.9),
        ([1, 1, 1, 0, 0, 0, 2], [1, 1, 1, 0, 1, 0, 2], ALL, [[5]], 1),
        ([1, 1, 0, 1, 0, 2], [1, 1, 0, 1, 0, 2], ALL, [], 1),
        ([1, 1, 0, 0], [1, 1, 0, 1], ALL, [[5]], 1),  # nothing is known of the other label, so it is not touched
    ],
)
def test_the_largest_piece_is_kept_only_where_that_is_safe_and_gains(truth, predicted, intact, groups, dice):
    metric = p.ValidationDice([0, 5, 9], intact_groups=intact)
    metric.update(case(truth, predicted))
    assert metric.compute()["keep_largest"] == []  # one case proves nothing
    metric.update(case(truth, predicted))
    assert metric.compute() == {"val_dice": pytest.approx(dice), "keep_largest": groups}


@pytest.mark.parametrize(
    ("odd_one", "groups"),
    [
        ([5, 5, 9, 0, 0], ALL),
        ([0, 0, 0, 0, 0], ALL),
        ([5, 0, 9, 0, 0], [[5], [9]]),
        ([5, 9, 5, 0, 0], [[5, 9], [9]]),
        ([5, 5, 9, 0, 5], [[9]]),
        ([5, 7, 9, 0, 0], [[5], [9]]),  # ignored voxels prove no connection
    ],
)
def test_one_case_with_a_second_piece_rules_a_group_out(tmp_path, save, odd_one, groups):
    for number, line in enumerate([[5, 9, 0, 0, 0], odd_one, [0, 5, 9, 9, 0]]):
        for kind in ("images", "labels"):
            save(tmp_path / kind / f"{number}.nii", np.tile(np.uint8(line), (3, 3, 1)))
    assert intact_groups(read_dataset(tmp_path).cases, [0, 5, 9]) == groups


def test_validation_leaves_ignored_voxels_out():
    metric = p.ValidationDice([0, 1])
    metric.update(case([1, IGNORED, IGNORED, 0, IGNORED], [1, 1, 1, 1, 0], classes=2))
    assert metric.compute()["val_dice"] == pytest.approx(2 / 3)


def test_overlapping_regions_are_scored_as_masks():
    metric = p.ValidationDice([0, 128, 255], [[128, 255], [255]])
    logits = torch.tensor([[1, 1, 1, 1], [-1, -1, 1, 1]]).float().view(1, 2, 1, 1, 4)
    metric.update((logits, torch.tensor([0, 1, 1, 2]).view(1, 1, 1, 1, 4)))
    assert metric.compute()["val_dice"] == pytest.approx((6 / 7 + 2 / 3) / 2)
