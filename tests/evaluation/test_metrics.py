import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import (
    compute_average_surface_distance,
    compute_confusion_matrix_metric,
    compute_dice,
    compute_hausdorff_distance,
    compute_iou,
    compute_surface_dice,
    get_confusion_matrix,
)
from scipy.ndimage import binary_erosion, gaussian_filter
from scipy.ndimage import label as label_pieces
from scipy.spatial.distance import cdist

from phtrans_monai.base.errors import UserError
from phtrans_monai.evaluation.metrics import LESION_COUNTS, METRICS, dice_scores, score_case

LABELS = {200: "low", 210: "high"}


@st.composite
def cases(draw):
    """Two maps of blobs that touch the border, each in either memory order, and an anisotropic spacing."""
    shape = [draw(st.integers(4, 14)), *draw(st.lists(st.integers(1, 14), min_size=1, max_size=2))]
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))

    def blobs():
        field = gaussian_filter(rng.normal(size=shape), 1.5)
        label_map = np.array([200, 0, 210])[np.digitize(field, np.quantile(field, [0.3, 0.6]))]
        return label_map.astype(draw(st.sampled_from(["u1", "i2", "i8"])), order=draw(st.sampled_from("CF")))

    return blobs(), blobs(), rng.uniform(0.5, 4, len(shape)).tolist()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(cases(), st.floats(0, 5))
def test_standard_scores_equal_monai(case, tolerance):
    prediction, truth, spacing = case
    scores = score_case(prediction, truth, spacing, LABELS, tolerance=tolerance)
    for label, name in LABELS.items():
        pair = [torch.tensor(label_map == label)[None, None] for label_map in (prediction, truth)]
        expected = [
            compute_dice(*pair),
            compute_iou(*pair),
            compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing),
            compute_surface_dice(*pair, [tolerance], include_background=True, spacing=spacing),
            compute_average_surface_distance(*pair, include_background=True, symmetric=True, spacing=spacing),
            *(
                compute_confusion_matrix_metric(key, get_confusion_matrix(*(m.float() for m in pair)))
                for key in ("precision", "recall")
            ),
        ]
        assert [scores[name][key] for key in METRICS] == pytest.approx([x.item() for x in expected], rel=1e-5)


@given(cases(), st.sampled_from(["transunet", "nnformer"]))
def test_published_hd95_is_medpys_in_voxels(case, convention):
    prediction, truth, spacing = case
    scores = score_case(prediction, truth, spacing, LABELS, convention)
    for label, name in LABELS.items():
        distances = cdist(*(np.argwhere(m ^ binary_erosion(m)) for m in (prediction == label, truth == label)))
        assert scores[name]["hd95"] == pytest.approx(np.percentile([*distances.min(0), *distances.min(1)], 95))


@pytest.mark.parametrize(
    ("convention", "expected"),
    [
        ("standard", {"missed": (0, 10), "spurious": (0, 10), "absent": (None, None)}),
        ("transunet", {"missed": (0, 0), "spurious": (1, 0), "absent": (0, 0)}),
        ("nnformer", {"missed": (0, 0), "spurious": (0, 0), "absent": (1, 0)}),
    ],
)
def test_empty_masks(convention, expected):
    truth = np.ones((2, 4), np.uint8, order="F")
    scores = score_case(2 * truth, truth, (3, 2), dict(enumerate(expected, start=1)), convention)
    for status, (overlap, distance) in expected.items():
        values = [overlap, overlap, distance, overlap, distance, overlap, overlap, status]
        assert [scores[status][key] for key in (*METRICS, "status")] == values


@given(cases(), st.integers(0, 2**16))
def test_ignored_voxels_count_for_nothing(case, seed):
    prediction, truth, spacing = case
    ignored = np.random.default_rng(seed).random(truth.shape) < 0.3
    scores = score_case(np.where(ignored, 200, prediction), truth, spacing, LABELS, ignored=ignored)
    for label, name in LABELS.items():
        masks = [(label_map == label) & ~ignored for label_map in (prediction, truth)]
        if all(mask.any() for mask in masks):
            assert scores[name]["iou"] == pytest.approx(np.logical_and(*masks).sum() / np.logical_or(*masks).sum())
            surfaces = [np.argwhere(mask & ~binary_erosion(mask | ignored)) * spacing for mask in masks]
            distances = cdist(*surfaces)
            hd95 = max(np.percentile(distances.min(axis), 95) for axis in (0, 1)) if distances.size else None
            assert scores[name]["hd95"] == pytest.approx(hd95)


def test_a_scribble_has_overlap_but_no_surface():
    truth = np.pad(np.ones((2, 2), np.uint8), 2)
    scores = score_case(np.ones_like(truth), truth, (1, 1), {1: "scribble"}, ignored=truth == 0)["scribble"]
    assert [scores[key] for key in METRICS] == [1, 1, None, None, None, 1, 1]


def test_a_shift_of_exactly_the_tolerance_is_within_it():
    truth = np.pad(np.ones((5, 5), np.uint8), 3)
    scores = score_case(np.roll(truth, 1, 0), truth, np.float32([0.8, 0.8]), {1: "square"}, tolerance=0.8)
    assert scores["square"]["surface_dice"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"convention": "transunt"}, "Did you mean 'transunet'"),
        ({"tolerance": -1}, "not -1"),
        ({"tolerance": np.nan}, "not nan"),
        ({"truth": np.ones((2, 3), int)}, r"\(2, 2\).*\(2, 3\)"),
    ],
)
def test_bad_input_is_a_user_error(change, message):
    ones = np.ones((2, 2), int)
    with pytest.raises(UserError, match=message):
        score_case(**{"prediction": ones, "truth": ones, "spacing": (1, 1), "labels": {1: "a"}} | change)


def test_dice_scores_cover_the_foreground_classes():
    scores = dice_scores(np.array([0, 1, 1, 3]), np.array([0, 1, 2, 0]), classes=5)
    np.testing.assert_allclose(scores, [2 / 3, 0, 0, np.nan])


@given(st.integers(0, 2**16), st.sampled_from([(9, 12), (6, 7, 8)]), st.floats(0, 0.3))
def test_lesions_are_scipys_connected_components(seed, shape, density):
    prediction, truth = np.random.default_rng(seed).random((2, *shape)) < density
    scores = score_case(np.uint8(prediction), np.uint8(truth), [1] * len(shape), {1: "a"}, voxel_volume=0.5)["a"]
    (true, lesions), (predicted, candidates) = (label_pieces(m, np.ones([3] * m.ndim)) for m in (truth, prediction))
    detected, confirmed = (len(set(pieces[prediction & truth])) for pieces in (true, predicted))
    assert [scores[key] for key in LESION_COUNTS] == [lesions, detected, candidates, candidates - confirmed]
    assert (scores["true_volume"], scores["predicted_volume"]) == (truth.sum() / 2, prediction.sum() / 2)


@given(cases())
def test_a_region_scores_as_the_union_of_its_values(case):
    prediction, truth, spacing = case
    merged = score_case(np.uint8(prediction > 0), np.uint8(truth > 0), spacing, {1: "both"})["both"]
    scores = score_case(prediction, truth, spacing, {200: "both"}, regions=[[200, 210]])["both"]
    assert [scores[key] for key in METRICS] == pytest.approx([merged[key] for key in METRICS])
