"""Our dictionary transforms among MONAI's own: `keys`, `Invertd`, and images that a host has loaded."""

import numpy as np
import pytest
import torch
from monai import transforms as t
from monai.data import MetaTensor

import phtrans_monai as p

AFFINE = np.array([[0, -1.5, 0, 9], [1.0, 0, 0, -4], [0, 0, 2, 2], [0, 0, 0, 1]])
ZSCORE = [{"scheme": "zscore"}]


@pytest.fixture
def case(save, tmp_path):
    labels = np.zeros((20, 16, 12), np.uint8)
    labels[4:10, 3:9, 2:6], labels[12:17, 8:13, 6:10] = 1, 2
    image = np.zeros(labels.shape, np.float32)
    image[2:, 1:-1, 1:] = 10.0 + 50 * labels[2:, 1:-1, 1:]
    return {"image": save(tmp_path / "a.nii", image, AFFINE), "label": save(tmp_path / "b.nii", labels, AFFINE)}, labels


def steps(**keys):
    spatial = p.Reorientd("SAL", **keys), p.CropNonzerod(**keys), p.Resampled([1, 0.5, 0.75], **keys)
    return [p.LoadImaged(1, [0, 1, 2], **keys), *spatial]


def one_hot(sample, key="label"):
    return torch.nn.functional.one_hot(sample[key].as_tensor()[0].long(), 3).movedim(-1, 0).float()


def test_keys_name_the_items_to_act_on(case):
    files, labels = case
    expected = t.Compose([*steps(), p.Normalised(ZSCORE)])(files)
    chain = t.Compose([*steps(keys=["ct", "seg"]), p.Normalised(ZSCORE, keys="ct")])
    sample = chain({"ct": files["image"], "seg": files["label"], "label": "untouched"})
    assert torch.equal(sample["ct"], expected["image"]) and torch.equal(sample["seg"], expected["label"])
    after = t.Compose([p.Restored([0, 1, 2], keys="out", image_key="ct"), p.KeepLargestd([[1, 2]], keys="out")])
    result = after({**sample, "out": one_hot(sample, "seg")})
    assert np.array_equal(result["out"][0], labels == 1) and result["label"] == "untouched"


@pytest.mark.parametrize("options", [{"keys": "imgae"}, {"keys": ["image", "imgae"], "allow_missing_keys": False}])
def test_a_key_that_the_sample_lacks_is_named(case, options):
    with pytest.raises(p.UserError, match="CropNonzerod acts on 'imgae'"):
        p.CropNonzerod(**options)(p.LoadImaged(1, [0, 1, 2])(case[0]))


@pytest.mark.parametrize("nearest", [False, True])
def test_invertd_undoes_our_steps_and_monais_between_them(case, nearest):
    files, labels = case
    both = ["image", "label"]
    load, turn, crop, resize = steps()
    chain = t.Compose([load, turn, t.Flipd(both, 1), crop, resize, p.Normalised(ZSCORE), t.SpatialPadd(both, 40)])
    sample = chain(files)
    inverted = t.Invertd("pred", chain, "image", nearest_interp=nearest)({**sample, "pred": one_hot(sample)})
    rounded_corners = 2 if nearest else 0
    assert np.count_nonzero(inverted["pred"].numpy().argmax(0) != labels) == rounded_corners
    np.testing.assert_allclose(inverted["pred"].affine, AFFINE, atol=1e-6)
    with pytest.raises(p.UserError, match="Remove either it or `Invertd`"):
        p.Restored([0, 1, 2])(inverted)


def test_inverting_interpolates_as_restoring_does(case):
    chain = t.Compose(steps())
    sample = chain({"image": case[0]["image"]})
    sample["pred"] = torch.randn(3, *sample["image"].shape[1:], generator=torch.Generator().manual_seed(0))
    inverted = t.Invertd("pred", chain, "image", nearest_interp=False)(sample)["pred"]
    np.testing.assert_array_equal(inverted.numpy().argmax(0), p.Restored([0, 1, 2])(sample)["pred"][0])


@pytest.mark.parametrize("first_step", [p.LoadImaged(1, [0]), p.Reorientd("SAL")])
@pytest.mark.parametrize(
    "wrap",
    [np.asarray, torch.as_tensor, MetaTensor, lambda x: MetaTensor(x, meta={"original_channel_dim": "no_channel"})],
)
def test_voxels_without_their_geometry_are_refused(first_step, wrap):
    with pytest.raises(p.UserError, match="without the spacing and orientation"):
        first_step({"image": wrap(np.ones((4, 5, 6), np.float32))})


def test_a_hosts_image_with_its_geometry_is_taken_as_its_file_would_be(case):
    files = {"image": case[0]["image"]}
    expected, stock = t.Compose(steps())(files)["image"], t.LoadImaged("image")(files)["image"]
    lps = MetaTensor(stock.as_tensor(), torch.tensor(np.diag([-1, -1, 1, 1]) @ AFFINE), {"space": "LPS"})
    for image in (stock, MetaTensor(stock.as_tensor(), torch.tensor(AFFINE)), lps):
        assert torch.equal(t.Compose(steps()[1:])({"image": image})["image"], expected)
