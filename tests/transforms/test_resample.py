import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from phtrans_monai.images.geometry import Grid
from phtrans_monai.transforms.resample import resize_image, resize_labels, spline_orders

shapes = st.tuples(st.integers(2, 12), st.integers(2, 20), st.integers(2, 150))


def zoom(array, shape, order):
    return ndimage.zoom(array.astype(float), np.divide(shape, array.shape), order=order, mode="nearest", grid_mode=True)


@given(shapes, shapes)
def test_images_agree_with_scipys_cubic_spline(old, new):
    image = np.random.default_rng(0).uniform(-1000, 1000, old).astype(np.float32)
    resized = resize_image(torch.from_numpy(image)[None], new, [3, 3, 3])
    np.testing.assert_allclose(resized[0], zoom(image, new, 3), atol=2e-3)


def test_thick_slices_are_picked_and_not_blended():
    image = np.random.default_rng(0).normal(size=(5, 20, 20)).astype(np.float32)
    resized = resize_image(torch.from_numpy(image)[None], (8, 27, 15), [0, 3, 3])
    expected = zoom(np.stack([zoom(plane, (27, 15), 3) for plane in image]), (8, 27, 15), 0)
    np.testing.assert_allclose(resized[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("spacing", "orders"),
    [((3, 0.76, 0.76), [0, 3, 3]), ((1, 5, 1), [3, 0, 3]), ((2, 1, 1), [3] * 3), ((4, 4, 1), [3] * 3)],
)
def test_only_a_lone_coarse_axis_takes_the_nearest_slice(spacing, orders):
    assert spline_orders(3, Grid((9, 9, 9), np.diag([*spacing, 1]))) == orders


@given(shapes, shapes)
def test_labels_agree_with_interpolated_one_hot_masks(old, new):
    labels = zoom(np.random.default_rng(1).choice([0, 0, 1, 2, 7], (2, 3, 5)), old, 0).astype(np.uint8)
    resized = resize_labels(labels, new, [1, 1, 1])
    for value in (1, 2, 7):
        share = zoom(labels == value, new, 1)
        decided = np.abs(share - 0.5) > 1e-4
        np.testing.assert_array_equal((resized == value)[decided], (share > 0.5)[decided])
