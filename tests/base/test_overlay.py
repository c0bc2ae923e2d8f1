import io

import numpy as np
import pytest

from phtrans_monai.base.overlay import draw_overlay


def pictures(figure):
    return [np.asarray(panel.images[0].get_array()) for panel in figure.axes]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_planes_cut_the_label_as_radiologists_expect():
    mask = np.zeros((10, 20, 30), np.uint8)
    mask[-1, -1, -1] = 1  # superior, anterior, left
    figure = draw_overlay(np.zeros(mask.shape), {"truth": mask}, (6, 2, 1), {1: "corner"})
    coloured = [np.argwhere(np.ptp(picture, axis=-1)).tolist() for picture in pictures(figure)]
    assert coloured == [[[0, 29]], [[0, 29]], [[0, 0]]]
    assert [panel.images[0].get_extent()[1] for panel in figure.axes] == pytest.approx([30 / 40, 30 / 60, 40 / 60])


@pytest.mark.parametrize(("shape", "planes"), [((8, 9), 1), ((1, 8, 9), 1), ((7, 8, 9), 3)])
@pytest.mark.parametrize("label", [0, 1])
def test_one_row_for_each_mask(shape, planes, label):
    mask = np.full(shape, label)
    figure = draw_overlay(np.zeros(shape), {"a": mask, "b": mask}, [1] * len(shape), {1: "all"})
    figure.savefig(io.BytesIO())
    assert len(figure.axes) == 2 * planes


def test_air_and_metal_do_not_flatten_soft_tissue():
    image, mask = np.full((60, 60), -1000), np.zeros((60, 60), np.uint8)
    image[10:50, 10:30], image[10:50, 30:50], image[20, 20:40], mask[16:44, 16:44] = -100, 50, 3000, 1
    (picture,) = pictures(draw_overlay(image, {"truth": mask}, (1, 1), {1: "organ"}))
    assert picture[12, 40, 0] > picture[12, 20, 0] + 50


def test_names_stay_text():
    mask = np.ones((4, 4), np.uint8)
    figure = draw_overlay(mask, {r"$\nothing$": mask}, (1, 1), {1: r"_$\nothing$"})
    figure.savefig(io.BytesIO())
    assert legend(figure) == [r"_$\nothing$"]


def test_the_largest_of_many_labels_get_the_colours():
    mask = np.tril(np.arange(1, 31)[:, None].repeat(30, axis=1))
    figure = draw_overlay(mask, {"truth": mask}, (1, 1), {label: str(label) for label in range(1, 31)})
    assert legend(figure) == [*map(str, range(11, 31)), "other"]
