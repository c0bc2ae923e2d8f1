import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import phtrans_monai as p
from phtrans_monai.transforms.augment_space import warp


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("in_plane", [False, True])
def test_warping_agrees_with_scipy(in_plane):
    image, label = torch.randn(1, 20, 30, 26), torch.randint(11, (1, 5, 6, 13), dtype=torch.uint8)
    label = torch.nn.functional.interpolate(label[None], image.shape[1:])[0]
    size = [20 if in_plane else 8, 12, 10]
    matrix = Rotation.from_euler("xyz", [25, 0, 0] if in_plane else [25, 10, -15], degrees=True).as_matrix()
    matrix[int(in_plane) :] *= 1.2
    offset = (np.array(image.shape[1:]) - 1) / 2 - matrix @ ((np.array(size) - 1) / 2)

    def moved(array):
        return ndimage.affine_transform(array.float().numpy(), matrix, offset, size, order=1, mode="grid-constant")

    new_image, new_label = warp(image, label, matrix[1:, 1:] if in_plane else matrix, size)
    np.testing.assert_allclose(new_image[0], moved(image[0]), atol=1e-4)
    expected = np.argmax([moved(label[0] == index) for index in range(11)], axis=0)
    assert (new_label[0].numpy() == expected).mean() > 0.999


@pytest.mark.parametrize(("patch", "degrees"), [([16, 20], [180]), ([4, 16, 20], [30]), ([12, 16, 20], [10] * 3)])
def test_image_and_label_move_together(patch, degrees):
    move = p.RandSpatiald(patch, degrees, 0.5, [0.7, 1.4], 0.5, turn_prob=0.3, mirror_axes=range(len(patch)))
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=move.source_size), 2) > 0
    label = torch.from_numpy(blobs).byte().expand(16, 1, *blobs.shape)
    batch = move({"image": label.float(), "label": label})
    assert batch["image"].shape == batch["label"].shape == (16, 1, *patch)
    assert ((batch["image"] > 0.5) == batch["label"]).float().mean() > 0.999
    assert len(batch["label"].unique(dim=0)) > 8


def test_a_turned_patch_stays_inside_its_source():
    move = p.RandSpatiald([16, 24], [180], 1, [1.39, 1.4], 1)
    ones = torch.ones(50, 1, *move.source_size)
    assert move({"image": ones, "label": ones.byte()})["image"].min() > 0.99


def changed(kind, amount, image):
    return kind(prob=1, between=[amount, amount])({"image": image.clone()})["image"]


@pytest.mark.parametrize("shape", [(12, 14), (6, 12, 14)])
def test_intensity_changes_follow_their_formulas(shape):
    image = torch.randn(1, 1, *shape)
    x = image[0, 0].numpy()
    curved = (x - x.min()) ** 1.4
    for kind, amount, expected in [
        (p.RandBlurd, 0.8, ndimage.gaussian_filter(x, 0.8)),
        (p.RandBrightnessd, 1.2, 1.2 * x),
        (p.RandContrastd, 1.2, ((x - x.mean()) * 1.2 + x.mean()).clip(x.min(), x.max())),
        (p.RandGammad, 1.4, (curved - curved.mean()) / curved.std() * x.std() + x.mean()),
        (p.RandLowResolutiond, 1, x),
    ]:
        np.testing.assert_allclose(changed(kind, amount, image)[0, 0], expected, atol=1e-4)
    torch.testing.assert_close(changed(p.RandInvertedGammad, 1.4, image), -changed(p.RandGammad, 1.4, -image))
    assert (changed(p.RandNoised, 0.1, image) - image).std() == pytest.approx(0.1, rel=0.2)
    assert changed(p.RandLowResolutiond, 0.5, image).diff().abs().mean() < 0.7 * image.diff().abs().mean()


def test_prob_is_the_share_of_samples_changed():
    image = p.RandBrightnessd(prob=0.3, between=[2, 2])({"image": torch.ones(1000, 1, 2, 2)})["image"]
    assert (image == 2).float().mean() == pytest.approx(0.3, abs=0.05)
