import numpy as np
import torch
from scipy import ndimage

import phtrans_monai as p
from phtrans_monai.transforms.polar import OUTSIDE, from_polar, to_polar

PICTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 7).astype(np.float32)
MAPS = torch.from_numpy(PICTURE)[None, None]


def test_the_polar_form_follows_its_formula():
    radius, angle = np.meshgrid(32 * np.arange(64) / 64, 2 * np.pi * np.arange(64) / 64, indexing="ij")
    places = [31.5 + radius * np.sin(angle), 31.5 + radius * np.cos(angle)]
    expected = ndimage.map_coordinates(PICTURE, places, order=1, mode="nearest")
    np.testing.assert_allclose(to_polar(MAPS)[0, 0], expected, atol=1e-5)


def test_the_inverse_gives_the_picture_back_inside_the_circle():
    back, radius = from_polar(to_polar(MAPS))[0, 0].numpy(), np.hypot(*(np.indices((64, 64)) - 31.5))
    np.testing.assert_allclose(back[radius < 31], PICTURE[radius < 31], atol=0.15 * PICTURE.std())
    assert (back[radius > 32] == OUTSIDE).all()


def test_the_network_sees_the_polar_form_only_when_asked():
    seen = []
    for polar in (True, False):
        p.PolarWindow((64, 64), polar=polar)(MAPS[:, :, None], lambda maps: seen.append(maps) or maps)
    torch.testing.assert_close(seen, [to_polar(MAPS), MAPS])


def test_colour_changes_keep_grey_and_lightness():
    image = torch.cat([torch.rand(1, 3, 4, 4), torch.ones(1, 3, 4, 4)])
    changed = p.RandColourd(1, 40, [0.5, 0.5])({"image": image.clone()})["image"]
    torch.testing.assert_close(changed.mean(dim=1), image.mean(dim=1))
    torch.testing.assert_close(changed.std(dim=1), image.std(dim=1) / 2)
