import numpy as np
import pytest

from phtrans_monai.planning.anatomy import find_organs, measure_shapes, reach_beyond


@pytest.mark.parametrize("spacing", [(1.0, 1.0, 1.0), (3.0, 0.8, 0.8)])
def test_a_balls_thickness_is_a_third_of_its_radius_at_any_spacing(spacing):
    places = (np.indices((64, 64, 64)) - 31.5) * np.reshape(spacing, (3, 1, 1, 1))
    [ball] = measure_shapes(np.uint8(np.linalg.norm(places, axis=0) < 24), np.array(spacing)).values()
    assert (ball.volume, ball.thickness) == pytest.approx((4 / 3 * np.pi * 24**3, 8), rel=0.02)


def test_organs_are_large_steady_and_in_every_case_and_a_stray_piece_reaches_beyond_them():
    cases = []
    for case in range(5):
        labels = np.zeros((40, 20, 20), np.uint8)
        labels[:10], labels[10, :2, :2], labels[11 : 12 + 19 * (case > 2)], labels[31:33] = 1, 2, 3, 4 * (case > 0)
        labels[39, 0, 0] = 1
        cases.append(measure_shapes(labels, np.full(3, 4.0)))
    assert find_organs(cases, voxel=64) == [1]
    assert reach_beyond([1], cases[0], extent=np.array([160, 80, 80])).tolist() == [120, 0, 0]
