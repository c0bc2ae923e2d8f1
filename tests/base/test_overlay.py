import io

import numpy as np
import pytest
from PIL import Image

from phtrans_monai.base.overlay import draw_overlay
from phtrans_monai.images.drawing import draw_labels
from phtrans_monai.images.files import read_image, read_labels
from phtrans_monai.images.geometry import Volume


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


@pytest.mark.parametrize(("shape", "planes"), [((8, 9), 1), ((1, 8, 9), 1), ((8, 9, 1), 1), ((7, 8, 9), 3)])
@pytest.mark.parametrize("label", [0, 1])
def test_each_mask_gets_its_planes(shape, planes, label):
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


def test_volumes_are_drawn_alike_however_they_are_stored():
    image = Volume(np.random.default_rng(0).random((2, 5, 6, 7)), np.diag([1, 2, 3, 1]))
    mask = Volume((image.data[:1] > 0.99).astype(np.uint8), image.affine)
    plain, turned = (
        pictures(draw_labels(image.oriented(first), {"truth": mask.oriented(second)}, {1: "spot"}))
        for first, second in (("SAL", "SAL"), ("LPI", "AIR"))
    )
    assert [picture.shape[:2] for picture in plain] == [(6, 5), (7, 5), (7, 6)]
    np.testing.assert_equal(plain, turned)


def test_a_picture_keeps_its_colours_and_stays_upright(tmp_path):
    pixels, mask = np.zeros((4, 6, 3), np.uint8), np.zeros((4, 6), np.uint8)
    pixels[0, 1], mask[3, 5] = (10, 255, 90), 1
    for name, array in (("image", pixels), ("mask", mask)):
        Image.fromarray(array).save(tmp_path / f"{name}.png")
    figure = draw_labels(read_image([tmp_path / "image.png"]), {"a": read_labels(tmp_path / "mask.png")}, {1: "spot"})
    assert np.argwhere((pictures(figure)[0] != pixels).any(axis=-1)).tolist() == [[3, 5]]
    outline = figure.axes[0].collections[-1].get_paths()[0].get_extents()
    assert outline.extents == pytest.approx([5 / 4, 0, 6 / 4, 1 / 4])
