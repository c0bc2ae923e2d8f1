import io

import numpy as np
import pytest
from PIL import Image, ImageColor
from scipy.spatial.distance import pdist
from skimage.color import rgb2xyz, xyz2lab
from skimage.color.colorconv import rgb_from_xyz, xyz_from_rgb

from phtrans_monai.base.canvas import LINE
from phtrans_monai.base.colours import COLOURS
from phtrans_monai.base.overlay import ERRORS, PANEL, draw_overlay
from phtrans_monai.base.painting import intensity_window
from phtrans_monai.base.views import choose_views
from phtrans_monai.images.drawing import draw_labels
from phtrans_monai.images.files import read_image, read_labels
from phtrans_monai.images.geometry import Volume

VISION = {  # Machado, Oliveira and Fernandes 2009, on linear RGB
    "normal": np.eye(3),
    "protanopia": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deuteranopia": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.01182, 0.04294, 0.968881]],
    "tritanopia": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.3039]],
}


def pixels(figure):
    return np.asarray(figure.axes[0].images[0].get_array())


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def places(picture, colour):
    """The rows and columns of the pixels that have exactly this colour."""
    return np.nonzero((picture == ImageColor.getrgb(colour)).all(axis=-1))


def test_planes_cut_the_label_as_radiologists_expect():
    mask = np.zeros((10, 20, 30), np.uint8)
    mask[-1, -1, -1] = 1  # superior, anterior, left
    views = choose_views([mask], (3, 2, 1), 6)
    assert [np.argwhere(mask[view.index]).tolist() for view in views] == [[[0, 29]], [[0, 29]], [[0, 0]]]
    assert [(view.height, view.width, view.sides) for view in views] == [(40, 30, "RL"), (30, 30, "RL"), (30, 40, "AP")]


@pytest.mark.parametrize(("shape", "planes"), [((8, 9), 1), ((1, 8, 9), 1), ((8, 9, 1), 1), ((7, 8, 9), 3)])
@pytest.mark.parametrize("label", [0, 1])
def test_each_mask_gets_its_planes(shape, planes, label):
    mask = np.full(shape, label)
    assert len(choose_views([mask], [1] * len(shape), 6)) == planes
    assert texts(draw_overlay(np.zeros(shape), {"a": mask, "b": mask}, [1] * len(shape), {1: "x"})) == ["a", "b", "x"]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_thick_stack_is_a_montage_of_its_labelled_slices(axis):
    mask = np.zeros((10, 60, 60), np.uint8)
    mask[2:7, 20:40, 20:40] = 1
    mask = np.moveaxis(mask, 0, axis)
    views = choose_views([mask], np.roll([10, 1, 1], axis), 6)
    assert [view.caption for view in views] == ["3/10", "4/10", "5/10", "6/10", "7/10"]
    assert [mask[view.index].sum() for view in views] == [400] * 5


def test_views_zoom_to_the_labels_of_all_masks():
    first, second = np.zeros((2, 1000, 1000), np.uint8)
    first[100:150, 700:750], second[150:200, 750:800] = 1, 1
    (view,) = choose_views([first, second], (1, 1), 6)
    assert (first[view.index].sum(), second[view.index].sum()) == (2500, 2500)
    assert max(view.height, view.width) < 150


def test_air_and_metal_do_not_flatten_soft_tissue_and_a_hot_spot_is_not_cut_off():
    image, mask = np.full((60, 60), -1000), np.zeros((60, 60), bool)
    image[10:50, 10:30], image[10:50, 30:50], image[20, 20:40], mask[16:44, 16:44] = -100, 50, 3000, True
    low, high = intensity_window([image], [mask])
    assert -400 < low < -100 and 50 < high < 400
    pet = np.random.default_rng(0).random((60, 60))
    pet[30:34, 30:34] = 20
    assert intensity_window([pet], [pet == 20])[1] == 20


def test_names_stay_text():
    mask = np.ones((4, 4), np.uint8)
    figure = draw_overlay(mask, {r"$\nothing$": mask}, (1, 1), {1: r"_$\nothing$"})
    figure.savefig(io.BytesIO())
    assert texts(figure) == [r"$\nothing$", r"_$\nothing$"]


@pytest.mark.parametrize("vision", VISION)
@pytest.mark.parametrize(("colours", "least"), [(COLOURS, 13), (ERRORS.values(), 25)])
def test_colour_blind_readers_can_tell_the_colours_apart(vision, colours, least):
    linear = rgb2xyz(np.array([ImageColor.getrgb(colour) for colour in colours]) / 255) @ rgb_from_xyz.T
    seen = np.clip(linear @ np.transpose(VISION[vision]), 0, 1)
    assert pdist(xyz2lab(seen @ xyz_from_rgb.T)).min() > least


def test_many_labels_are_numbered_and_those_in_view_are_listed():
    mask = np.uint8([[3, 30], [99, 0]]).repeat(4, axis=0).repeat(4, axis=1)
    figure = draw_overlay(mask, {"truth": mask}, (1, 1), {value: f"organ {value}" for value in range(1, 41)})
    assert texts(figure) == ["truth", "3", "30", "99", "3  organ 3", "30  organ 30", "other"]


def test_errors_tell_false_positives_from_false_negatives():
    masks = {"truth": np.uint8([[0, 1, 1, 1]] * 4), "prediction": np.uint8([[1, 0, 2, 1]] * 4)}
    picture = pixels(draw_overlay(np.zeros((4, 4)), masks, (1, 1), {1: "a", 2: "b"}, errors=True))
    errors = picture[LINE : LINE + PANEL, -PANEL:]
    columns = {kind: set(places(errors, colour)[1] * 4 // PANEL) for kind, colour in ERRORS.items()}
    assert columns == {"false positive": {0}, "false negative": {1}, "wrong label": {2}}


def test_volumes_are_drawn_alike_however_they_are_stored_with_every_channel_and_their_sides():
    image = Volume(np.random.default_rng(0).random((2, 5, 6, 7)), np.diag([1, 2, 3, 1]))
    mask = Volume(np.zeros((1, 5, 6, 7), np.uint8), image.affine)
    mask.data[0, -1, 3, 3] = 1  # the patient's right
    plain, turned = (
        draw_labels(image.oriented(first), {"t": mask.oriented(second)}, {1: "spot"}, channels=["CT", "PET"])
        for first, second in (("SAL", "SAL"), ("LPI", "AIR"))
    )
    np.testing.assert_equal(pixels(plain), pixels(turned))
    assert [text for text in texts(plain) if "·" in text] == ["t  ·  CT", "t  ·  PET"]
    right, left = (plain.axes[0].texts[texts(plain).index(side)].get_position()[0] for side in "RL")
    spot = places(pixels(plain)[LINE : LINE + PANEL, :left], COLOURS[0])[1].mean()
    assert abs(spot - right) < abs(spot - left)


def test_a_picture_keeps_its_colours_and_stays_upright(tmp_path):
    image, mask = np.zeros((6, 6, 3), np.uint8), np.zeros((6, 6), np.uint8)
    image[:2, :3], mask[5, 3] = (10, 255, 90), 1
    for name, array in (("image", image), ("mask", mask)):
        Image.fromarray(array).save(tmp_path / f"{name}.png")
    figure = draw_labels(read_image([tmp_path / "image.png"]), {"a": read_labels(tmp_path / "mask.png")}, {1: "spot"})
    picture, pixel = pixels(figure)[LINE : LINE + PANEL], PANEL // 6
    assert picture[pixel, 2 * pixel].tolist() == [10, 255, 90]
    assert [set(side // pixel) for side in places(picture, COLOURS[0])] == [{5}, {3}]
    assert texts(figure) == ["a", "spot"]  # a picture has no left, right or millimetres
