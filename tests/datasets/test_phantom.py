import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.orientations import aff2axcodes
from scipy.ndimage import binary_erosion, label

from phtrans_monai.datasets.phantom import ORGANS, make_phantom

seeds = st.integers(0, 2**32)


@given(seeds)
def test_organs_lie_where_anatomy_puts_them(seed):
    _, labels, affine = make_phantom(seed)
    centres = [apply_affine(affine, np.argwhere(labels == value).mean(0)) for value in ORGANS]
    right, front, up = (dict(zip((o.name for o in ORGANS.values()), a, strict=True)) for a in np.transpose(centres))
    assert min(right["liver"], right["right kidney"], right["gallbladder"]) > 30
    assert max(right["spleen"], right["left kidney"], right["stomach"]) < -30
    assert front["stomach"] > front["aorta"] > front["left kidney"]
    assert up["liver"] > up["gallbladder"] > up["right kidney"]


@given(seeds)
def test_organs_are_whole_thick_and_distinct(seed):
    ct, labels, _ = make_phantom(seed)
    assert (ct.dtype, labels.dtype, ct.shape) == (np.int16, np.uint8, labels.shape)
    assert np.diff(sorted(np.median(ct[labels == value]) for value in ORGANS)).min() > 25
    for value in ORGANS:
        assert label(labels == value, np.ones((3, 3, 3)))[1] == 1
        assert binary_erosion(labels == value, np.ones((4, 4, 4))).any()


def test_the_seed_decides_everything():
    for first, second in zip(make_phantom(3), make_phantom(3), strict=True):
        np.testing.assert_array_equal(first, second)
    affines = [make_phantom(seed)[2] for seed in range(8)]
    assert len({aff2axcodes(affine) for affine in affines}) > 4
    spacings = np.sort([voxel_sizes(affine) for affine in affines])
    assert np.all((spacings >= [3.5, 3.5, 5]) & (spacings <= [4.5, 4.5, 7])) and np.ptp(spacings, axis=0).all()
