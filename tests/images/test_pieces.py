import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from
from scipy import ndimage

from phtrans_monai.images.pieces import count_labels


@given(arrays(np.uint16, array_shapes(min_dims=3, max_dims=3, max_side=7), elements=sampled_from([0, 0, 0, 0, 1, 300])))
def test_counts_equal_scipys_in_any_memory_order(labels):
    for view in (labels, labels.T[::-1]):
        counts, values = count_labels(view), set(view[view > 0].tolist())
        assert counts.voxels == {value: (view == value).sum() for value in values}
        assert counts.pieces == {value: ndimage.label(view == value, np.ones((3, 3, 3)))[1] for value in values}
        assert counts.foreground_pieces == ndimage.label(view, np.ones((3, 3, 3)))[1]
