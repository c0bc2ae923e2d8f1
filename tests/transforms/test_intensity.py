"""Extreme voxels, and CT in other units."""

import nibabel
import numpy as np
import pytest
from monai.transforms import Compose

import phtrans_monai as p
from phtrans_monai.images.geometry import Volume

ROBUST = [{"scheme": "robust"}]
CT = {"scheme": "ct", "clip": [-100, 300], "mean": 80, "std": 60, "lowest": -1024}


def prepared(voxels, intensity=ROBUST):
    steps = p.LoadImaged(1, [0]), p.Reorientd("RAS"), p.CompressOutliersd(intensity), p.CropNonzerod()
    chain = Compose([*steps, p.Resampled([0.8] * 3), p.Normalised(intensity)])
    return chain({"image": Volume(voxels[None].astype(np.float32), np.eye(4))})["image"].numpy()[0]


@pytest.fixture
def mri():
    return np.pad(np.random.default_rng(0).normal(500, 100, (36, 40, 36)), 6)


def test_extreme_voxels_change_neither_the_crop_nor_the_scale_and_ring_little(mri):
    spoilt, rng = mri.copy(), np.random.default_rng(1)
    spoilt[*rng.integers(1, 47, (3, 60))] = rng.choice([-32767, 32767], 60)
    assert spoilt[:6].any()
    clean, result = prepared(mri), prepared(spoilt)
    assert result.shape == clean.shape == (45, 50, 45)
    assert np.median(np.abs(result - clean)) < 0.02 and np.abs(result).max() < 12
    assert np.mean(np.abs(result - clean) > 0.5) < 0.015


def test_a_clean_scan_gets_nearly_its_z_score_and_zscore_keeps_its_meaning(mri):
    plain = prepared(mri, [{"scheme": "zscore"}])
    assert np.abs(prepared(mri) - plain).mean() < 0.02
    mri[20, 20, 20] = 32767
    assert prepared(mri, [{"scheme": "zscore"}]).max() > 50


def test_small_hot_lesions_stay_bright_and_in_order(mri):
    mri[10:13, 10:13, 10:13], mri[30:33, 30:33, 30:33] = 3000, 9000
    result = p.CompressOutliersd(ROBUST)(p.LoadImaged(1, [0])({"image": Volume(mri[None], np.eye(4))}))["image"][0]
    assert result[14:28].max() + 100 < result[11, 11, 11] < result[31, 31, 31] - 50


@pytest.mark.parametrize("level", [0, 7])
def test_a_flat_scan_stays_finite(level):
    assert np.abs(prepared(np.full((4, 4, 4), level))).max() < 3


@pytest.fixture(scope="module")
def ct(shared):
    return nibabel.load(next((shared / "data/abdomen").glob("ct.nii*"))).get_fdata(dtype="f4")


def judged(voxels, rule=CT):
    return p.RequireHounsfieldd([rule])(p.LoadImaged(1, [0])({"image": Volume(voxels[None], np.eye(4))}))


@pytest.mark.parametrize("convert", [lambda hu: hu + 1024, lambda hu: (hu + 1024) / 4096, lambda hu: hu.clip(0, 255)])
def test_a_ct_in_other_units_is_refused_even_with_a_negative_voxel(ct, convert):
    other = convert(ct)
    other[0, 0, 0] = -1000
    with pytest.raises(p.UserError, match=r"The image: .*Hounsfield units.*--any-units"):
        judged(other)


def test_hounsfield_units_pass_and_so_does_what_the_model_was_trained_on(ct):
    for voxels, rule in [(ct, CT), (ct.clip(-125, 275), CT), (ct + 1024, CT | {"lowest": 0}), (ct + 1024, ROBUST[0])]:
        assert np.array_equal(judged(voxels, rule)["image"][0], voxels)
