import numpy as np
import pytest
import torch
from monai.transforms import Compose
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn.functional import interpolate

import phtrans_monai as p
from phtrans_monai.transforms.augment_batch import GENERATORS
from phtrans_monai.transforms.augment_space import crop, warp


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("in_plane", [False, True])
def test_warping_agrees_with_scipy(in_plane):
    image, label = torch.randn(1, 20, 30, 26), torch.randint(11, (1, 5, 6, 13), dtype=torch.uint8)
    label = interpolate(label[None], image.shape[1:])[0]
    size = [20 if in_plane else 8, 12, 10]
    matrix = Rotation.from_euler("xyz", [25, 0, 0] if in_plane else [25, 10, -15], degrees=True).as_matrix()
    matrix[int(in_plane) :] *= 1.2
    offset = (np.array(image.shape[1:]) - 1) / 2 - matrix @ ((np.array(size) - 1) / 2) + [0, 3, -2]

    def moved(array):
        return ndimage.affine_transform(array.float().numpy(), matrix, offset, size, order=1, mode="grid-constant")

    first = int(in_plane)  # the sample under test is the second of a batch
    matrices, shifts = np.stack([np.eye(3), matrix])[:, first:, first:], np.array([[0, 0, 0], [0, 3, -2]])[:, first:]
    batches = [torch.stack([tensor.flip(2), tensor]) for tensor in (image, label)]
    (_, new_image), (_, new_label) = warp(batches, matrices, shifts, size)
    np.testing.assert_allclose(new_image[0], moved(image[0]), atol=1e-4)
    expected = np.argmax([moved(label[0] == index) for index in range(11)], axis=0)
    assert (new_label[0].numpy() == expected).mean() > 0.999


@pytest.mark.parametrize("moving", [2, 3])
def test_a_lone_sample_that_threads_share_is_warped_as_in_a_batch(moving, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    images, matrices = torch.randn(2, 2, 8, 14, 16), np.random.default_rng(0).normal(size=(2, moving, moving))
    [both], [lone] = (warp([images[:n]], matrices[:n], np.zeros((n, moving)), [8, 12, 10]) for n in (2, 1))
    torch.testing.assert_close(lone, both[:1])


def test_bending_agrees_with_scipy():
    image, bends = torch.randn(1, 1, 14, 16, 18), np.random.default_rng(0).uniform(-2, 2, (1, 3, 5, 5, 5))
    size = np.array([8, 10, 12])
    moves = [ndimage.zoom(knots, size / 5, order=1, mode="nearest") for knots in bends[0]]
    expected = ndimage.map_coordinates(image[0, 0], np.indices(size) + 3 + np.array(moves), order=1)
    [bent] = warp([image], np.eye(3)[None], np.zeros((1, 3)), size.tolist(), bends)
    np.testing.assert_allclose(bent[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize(("patch", "degrees"), [([16, 20], [180]), ([4, 16, 20], [30]), ([12, 16, 20], [10] * 3)])
def test_image_and_label_move_together(patch, degrees):
    move = p.RandSpatiald(patch, degrees, 0.5, [0.7, 1.4], 0.5, turn_prob=0.3, mirror_axes=range(len(patch)))
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=move.source_size), 2) > 0
    label = torch.from_numpy(blobs).byte().expand(16, 1, *blobs.shape)
    batch = move({"image": label.float(), "label": label})
    assert batch["image"].shape == batch["label"].shape == (16, 1, *patch)
    assert ((batch["image"] > 0.5) == batch["label"]).float().mean() > 0.999
    assert len(batch["label"].unique(dim=0)) > 8


@pytest.mark.parametrize("deformation", [{}, {"stretch": 0.2, "elastic": 0.1}])
def test_a_turned_patch_stays_inside_its_source(deformation):
    move = p.RandSpatiald([16, 24], [180], 1, [1.39, 1.4], 1, **deformation)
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
    for factor in (0.5, 0.83):
        small = interpolate(image.view(-1, 1, 12, 14), [round(12 * factor), round(14 * factor)], mode="nearest-exact")
        expected = interpolate(small, (12, 14), mode="bicubic").view(image.shape)
        torch.testing.assert_close(changed(p.RandLowResolutiond, factor, image), expected)


def test_prob_is_the_share_of_samples_changed():
    image = p.RandBrightnessd(prob=0.3, between=[2, 2])({"image": torch.ones(1000, 1, 2, 2)})["image"]
    assert (image == 2).float().mean() == pytest.approx(0.3, abs=0.05)


def test_each_sample_is_cropped_at_its_own_shift():
    batch = torch.randn(2, 3, 2, 8, 9)
    expected = torch.stack([batch[0, ..., 3:7, 0:5], batch[1, ..., 2:6, 3:8]])
    assert torch.equal(crop(batch, np.array([[1, -2], [0, 1]]), [2, 4, 5]), expected)


@pytest.mark.parametrize(
    "transform",
    [
        p.RandSpatiald(
            [8, 6], [30], 0.5, [0.7, 1.4], 0.3, 0.2, [0, 1], 0.2, stretch=0.1, elastic=0.1, keys=["scan", "mask"]
        ),
        p.RandColourd(0.5, 20, [0.7, 1.3], keys="scan"),
        p.RandShadingd(0.5, [0.7, 1.3], 0.2, keys="scan"),
        Compose([p.RandBrightnessd(0.5, [0.5, 2], keys="scan")] * 2),  # the second must not depend on the others' first
        p.Polard(keys=["scan", "mask"]),
        *(kind(0.6, [0.5, 1], 0.6, keys="scan") for kind in (p.RandNoised, p.RandBlurd, p.RandLowResolutiond)),
        *(kind(0.6, [0.7, 1.5], 0.6, keys=["scan"]) for kind in (p.RandBrightnessd, p.RandContrastd, p.RandGammad)),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_sample_comes_out_of_a_batch_as_it_does_alone(transform):
    data = {"scan": torch.randn(8, 3, 16, 14), "mask": torch.randint(4, (8, 1, 16, 14)).byte()}
    before = data["scan"].clone()

    def run(index, generators):
        torch.manual_seed(1)
        result = transform({key: tensor[index] for key, tensor in data.items()} | {GENERATORS: generators})
        return result["scan"], result["mask"]

    together = run(slice(None), [np.random.default_rng(seed) for seed in range(8)])
    alone = zip(*(run(seed, np.random.default_rng(seed)) for seed in range(8)), strict=True)
    torch.testing.assert_close(together, tuple(map(torch.stack, alone)))
    assert torch.equal(data["scan"], before) and not torch.equal(together[0], before)
