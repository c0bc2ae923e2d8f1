"""The measures and flags behind quality.csv."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from phtrans_monai.datasets.facts import Facts
from phtrans_monai.images.geometry import Grid
from phtrans_monai.images.intensity import LEVELS
from phtrans_monai.inference.confidence import agreement, confidences, sample_probabilities
from phtrans_monai.inference.profile import make_profile
from phtrans_monai.inference.quality import Evidence, assess

NAMES = {1: "liver", 2: "spleen", 3: "gland", 4: "kidney", 7: "lesion"}
VOLUMES = {1: 1.5e6, 2: 2e5, 3: 4e3, 4: 1.5e5}
RAMP = [float(level) ** 3 for level in LEVELS]


def cases(count):
    def case(index):
        volumes = (
            {value: size * (0.9 + 0.02 * index) for value, size in VOLUMES.items()} | {7: 500} if index else VOLUMES
        )
        pieces = dict.fromkeys(volumes, 1) | {7: 9}
        return SimpleNamespace(facts=Facts(spacing=[1, 1, 3], percentiles=[RAMP], volumes=volumes, pieces=pieces))

    return list(map(case, range(count)))


PROFILE = json.loads(json.dumps(make_profile(cases(10))))


def judged(pieces=None, confidence=0.95, profile=PROFILE, **evidence):
    sizes = {value: [size] for value, size in VOLUMES.items()} | (pieces or {})
    sizes = {value: each for value, each in sizes.items() if each}
    return assess(Evidence(sizes, dict.fromkeys(NAMES, confidence), **evidence), NAMES, profile)


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"pieces": {2: []}}, "spleen is missing"),
        ({"pieces": {1: [5e4]}}, "liver has 50 ml where 1500 ml is typical"),
        ({"pieces": {4: [9e4, 6e4]}}, "kidney lies in 2 pieces where 1 is usual"),
        ({"pieces": dict.fromkeys(VOLUMES)}, "The mask is empty"),
        ({"pieces": dict.fromkeys(VOLUMES), "profile": {}}, "The mask is empty"),
        ({"confidence": 0.7, "profile": {}}, "unsure, with a confidence of 0.70"),
        ({"agreement": 0.5}, "disagree, with a Dice of 0.50"),
        ({"percentiles": [[RAMP[-1] - value for value in reversed(RAMP)]]}, "intensities unlike"),
    ],
)
def test_each_fault_has_its_flag_and_ranks_below_a_sound_mask(change, flag):
    assessment = judged(**change)
    assert len(assessment.flags) == 1 and flag in assessment.flags[0]
    assert assessment.order() < judged().order()


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"confidence": 0.7, "profile": {"confidence": 0.75}},
        {"pieces": {3: []}},
        {"pieces": {7: [100] * 5}},
        {"percentiles": [[5 * value + 9 for value in RAMP]]},
    ],
)
def test_what_the_training_cases_allow_is_not_flagged(change):
    assert judged(**change).flags == []


def test_a_profile_of_two_cases_keeps_nothing_of_their_anatomy():
    assert make_profile(cases(2)) == {"spacing": [[1, 1, 3]] * 2}


def test_confidence_and_agreement_follow_their_formulas():
    first, second = np.array([[0.9, 0.7, 0.2, 0.01], [0, 0, 0.3, 0]]), np.array([[0.9, 0, 0, 0], [0, 0.9, 0.8, 0]])
    np.testing.assert_allclose(confidences(first), [2 * 1.6 / (2 + 1.8), np.nan])
    assert agreement([first, second]) == 2 * 1 / (2 + 3) and agreement([first]) is None


def test_logits_on_another_grid_are_sampled_at_the_same_places():
    logits, grid = torch.randn(3, 6, 8, 4), Grid((6, 8, 4), np.eye(4))
    expected = logits.softmax(0)[1:, ::2, ::2, ::2].clone()
    np.testing.assert_allclose(sample_probabilities((logits, grid.affine), grid, 3), expected.flatten(1), atol=1e-6)
    flipped_part = logits[:, :4].flip(1), np.array([[-1, 0, 0, 3], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    expected[:, 2:] = 0
    np.testing.assert_allclose(sample_probabilities(flipped_part, grid, 3), expected.flatten(1), atol=1e-6)
