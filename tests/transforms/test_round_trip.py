"""Preprocessing and restoring, together."""

import subprocess
import sys
from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import Compose
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import phtrans_monai as p
from phtrans_monai.images.files import write_labels
from phtrans_monai.images.geometry import Grid
from phtrans_monai.transforms.restore import restore

TURNS = [np.column_stack(pair) for pair in product(permutations(range(3)), product([1, -1], repeat=3))]
VALUES = [0, 200, 310]


def preprocessing(spacing, coarsest_first=False):
    steps = p.LoadImaged(1, VALUES), p.Reorientd("SAL", coarsest_first), p.CropNonzerod(), p.Resampled(spacing)
    return Compose([*steps, p.Normalised([{"scheme": "zscore"}])])


def restored(sample):
    logits = torch.nn.functional.one_hot(sample["label"].as_tensor()[0].long(), 3).movedim(-1, 0).float()
    return p.Restored(VALUES)({**sample, "pred": logits})["pred"][0].numpy()


def scan(affine):
    labels = np.zeros((30, 26, 14), np.uint16)
    labels[5:13, 6:16, 3:7], labels[16:25, 10:21, 6:11] = VALUES[1:]
    image = np.zeros(labels.shape, np.float32)
    image[2:, 3:-1, 1:] = labels[2:, 3:-1, 1:] + 10
    return nibabel.Nifti1Image(image, affine), nibabel.Nifti1Image(labels, affine)


def saved(folder, image, labels):
    nibabel.save(image, folder / "image.nii")
    nibabel.save(labels, folder / "label.nii")
    return {"image": folder / "image.nii", "label": folder / "label.nii"}


@pytest.mark.parametrize("coarsest_first", [False, True])
def test_all_48_axis_orders_give_the_same_network_input_and_mask(tmp_path, coarsest_first):
    image, labels = scan(from_matvec(np.diag([1, 5, 1.2]), [4, -8, 30]))
    chain = preprocessing([None, 0.9, 0.7], coarsest_first)
    expected = chain(saved(tmp_path, image, labels))
    mask = nibabel.Nifti1Image(restored(expected), image.affine)
    for turn, other in zip(TURNS, reversed(TURNS), strict=True):  # the label is stored in yet another order
        sample = chain(saved(tmp_path, image.as_reoriented(turn), labels.as_reoriented(other)))
        np.testing.assert_allclose(sample["image"], expected["image"], atol=1e-5)
        np.testing.assert_array_equal(restored(sample), mask.as_reoriented(turn).dataobj)


@given(
    angles=st.tuples(*[st.floats(-180, 180)] * 3),
    spacing=st.tuples(st.floats(0.7, 1.5), st.floats(0.7, 1.5), st.floats(1, 6)),
    target=st.floats(0.5, 0.7),
    coarsest_first=st.booleans(),
)
def test_structures_keep_their_place_in_the_world(tmp_path_factory, angles, spacing, target, coarsest_first):
    affine = from_matvec(Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing, [10, -20, 5])
    image, labels = scan(affine)
    sample = preprocessing([target] * 3, coarsest_first)(saved(tmp_path_factory.mktemp("scan"), image, labels))
    truth = np.asarray(labels.dataobj)
    for index in (1, 2):
        before = apply_affine(affine, ndimage.center_of_mass(truth == VALUES[index]))
        after = apply_affine(sample["image"].affine, ndimage.center_of_mass(sample["label"][0].numpy() == index))
        assert np.linalg.norm(after - before) < target
    assert (restored(sample) != truth).sum() < 0.1 * (truth > 0).sum()


@given(
    turn=st.sampled_from(TURNS),
    angles=st.tuples(*[st.floats(-30, 30)] * 3),
    shape=st.tuples(*[st.integers(1, 12)] * 3),
    spacing=st.tuples(*[st.floats(0.2, 8)] * 3),
    values=st.sets(st.integers(1, 65535), min_size=1, max_size=6),
    coarsest_first=st.booleans(),
)
def test_any_label_map_comes_back_under_its_scans_header(
    tmp_path_factory, turn, angles, shape, spacing, values, coarsest_first
):
    folder, values = tmp_path_factory.mktemp("scan"), [0, *sorted(values)]
    affine = from_matvec(Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing, [10, -20, 5])
    labels = nibabel.Nifti1Image(np.random.default_rng(0).choice(np.uint16(values), shape), affine)
    image = nibabel.Nifti1Image(np.float32(labels.dataobj), affine).as_reoriented(turn)
    steps = p.LoadImaged(1, values), p.Reorientd("SAL", coarsest_first), p.CropNonzerod()
    sample = Compose(steps)(paths := saved(folder, image, labels))
    logits = torch.nn.functional.one_hot(sample["label"].as_tensor()[0].long(), len(values)).movedim(-1, 0).float()
    write_labels(folder / "mask.nii", p.Restored(values)({**sample, "pred": logits})["pred"][0].numpy(), paths["image"])
    mask, source = nibabel.load(folder / "mask.nii"), nibabel.load(paths["image"])
    np.testing.assert_array_equal(mask.dataobj, source.dataobj)
    changed = {key for key, value in source.header.items() if value.tobytes() != mask.header[key].tobytes()}
    assert changed == {"datatype", "bitpix", "intent_name"}


def test_restoring_agrees_with_interpolating_the_whole_volume(monkeypatch):
    monkeypatch.setattr("phtrans_monai.transforms.restore.SLAB", 5000)
    logits = torch.randn(4, 11, 9, 13, generator=torch.Generator().manual_seed(0))
    target = Grid((17, 20, 10), np.eye(4))
    expected = torch.nn.functional.interpolate(logits[None], target.shape, mode="trilinear")[0].argmax(0)
    np.testing.assert_array_equal(restore(logits, target.resized((11, 9, 13)).affine, target, range(4)), expected)


def test_labels_on_another_grid_or_with_unknown_values_are_refused(tmp_path):
    image, labels = scan(np.eye(4))
    nearly, moved = (scan(from_matvec(np.eye(3), [shift, 0, 0]))[1] for shift in (1e-3, 2))
    assert p.LoadImaged(1, VALUES)(saved(tmp_path, image, nearly))["label"].max() == 2
    with pytest.raises(p.UserError, match=r"(?s)label\.nii is not on the grid of .*image\.nii.*\(2\.0, .*\(0\.0, "):
        p.LoadImaged(1, VALUES)(saved(tmp_path, image, moved))
    with pytest.raises(p.UserError, match="310"):
        p.LoadImaged(1, [0, 200])(saved(tmp_path, image, labels))
    assert p.LoadImaged(1, [0, 200], as_background=[310])(saved(tmp_path, image, labels))["label"].sum() == 320


@pytest.mark.parametrize(("frames", "channels", "is_series"), [(1, 1, False), (3, 3, False), (3, 1, True)])
def test_a_fourth_axis_holds_the_models_channels_or_else_frames(tmp_path, save, frames, channels, is_series):
    data = np.random.default_rng(0).random((5, 4, 3, frames), np.float32)
    sample = p.LoadImaged(channels, VALUES)({"image": save(tmp_path / "a.nii", data)})
    np.testing.assert_array_equal(sample["image"], np.moveaxis(data, -1, 0))
    assert sample["is_series"] == is_series


def test_intensity_schemes(tmp_path):
    sample = p.LoadImaged(1, VALUES)(saved(tmp_path, *scan(np.eye(4))))
    raw = sample["image"].numpy()
    for rule, expected in [
        ({"scheme": "zscore"}, (raw - raw.mean()) / raw.std()),
        ({"scheme": "minmax"}, raw / 320),
        ({"scheme": "ct", "clip": [5, 300], "mean": 100, "std": 50}, (raw.clip(5, 300) - 100) / 50),
    ]:
        np.testing.assert_allclose(p.Normalised([rule])(sample)["image"], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_restoring_14_classes_to_a_full_ct_takes_under_half_a_gigabyte():
    program = """
import resource, numpy as np, torch
from phtrans_monai.images.geometry import Grid
from phtrans_monai.transforms.restore import restore
scan = Grid((147, 512, 512), np.diag([2.5, 0.68, 0.68, 1]))
logits = torch.ones(14, 122, 458, 458)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
restore(logits, scan.resized(logits.shape[1:]).affine, scan, range(14))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert 1024 * int(subprocess.check_output([sys.executable, "-c", program])) < 0.5e9
