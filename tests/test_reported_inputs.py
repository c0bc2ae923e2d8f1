"""Inputs that users of other tools have reported. The test data's script builds a folder for each test's name."""

import json
import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from PIL import Image

import phtrans_monai as p
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.files import is_picture, read_image

PLAIN_VOLUMES = [
    "analyze_pairs",
    "dicom_duplicate_slices",
    "dicom_series_uid_per_slice",
    "enhanced_philips_private_position",
    "label_without_geometry",
    "layout_bids",
    "layout_kits",
    "pixdim_disagrees_with_affine",
    "tiff_stacks",
]
PLAIN_PICTURES = ["bmp_pictures", "dicom_xrays_with_png_masks", "tiff_lzw_16bit_colour"]
REMARKS = {
    "pixdim_disagrees_with_affine": "pixdim says 2 × 1.5 × 1.5",
    "qform_and_sform_disagree": "qform is the left-right mirror of its sform",
    "label_without_geometry": "no geometry of its own",
}
REFUSALS = {
    "exif_turned_photo_plain_mask": r"c0\.jpg is turned by 180 degrees by its EXIF tag, while its mask.*mogrify",
    "ignore_twice": "ignore",
    "nifti_not_gzipped": r'(?s)c0\.nii\.gz(?!.*download).*Drop "\.gz"',
}
SPLITS = {
    "layout_amos": {"train": 4, "validation": 2},
    "layout_train_val_test": {"train": 4, "validation": 2, "test": 2},
}


@pytest.fixture(scope="module")
def script(shared):
    return SimpleNamespace(**runpy.run_path(str(shared / "data/reported_inputs.py")))


@pytest.fixture
def folder(request, script, tmp_path_factory):
    """The input that the test is named after, or its parameter `name`."""
    name = request.getfixturevalue("name") if "name" in request.fixturenames else request.node.name[len("test_") :]
    getattr(script, name)(folder := tmp_path_factory.mktemp("input"))
    return folder


@pytest.fixture(scope="module")
def mri_model(script, tmp_path_factory):
    data = tmp_path_factory.mktemp("mri")
    script.volume_set(data)
    bundle = p.plan(data, tmp_path_factory.mktemp("model"), minutes=0.1, device="cpu")
    network = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [4, 8], "strides": [2]}
    network |= {"_target_": "monai.networks.nets.UNet", "norm": "batch"}
    optimizer = {"_target_": "torch.optim.Adam", "params": "$@network.parameters()", "lr": 0.03}
    p.train(
        bundle,
        network_def=network,
        optimizer=optimizer,
        patch_size=[16] * 3,
        batch_size=2,
        epochs=1,
        steps_per_epoch=60,
    )
    return bundle


def checked(folder):
    return validate_dataset(read_dataset(folder))


def arrays(folder, count=4):
    """The image and the labels of each case, with their grid."""
    cases = sorted(checked(folder).cases, key=lambda case: case.id)
    assert len(cases) == count
    return [(image.data, labels.data[0], image.grid) for image, labels in (case.read() for case in cases)]


def stretched(array):
    return (array - array.min()) / np.ptp(array)


def scans_to_segment(folder, channels=1):
    return [[Path(path).name for path in scan["image"]] for scan in p.find_scans(folder, folder / "out", channels)]


def test_no_input_lacks_a_test(script):
    named = {name.removeprefix("test_") for name in globals()}
    assert {case.__name__ for case in script.CASES} <= {*named, *PLAIN_VOLUMES, *PLAIN_PICTURES, *REFUSALS, *SPLITS}


@pytest.mark.parametrize("name", PLAIN_VOLUMES)
def test_four_volumes(name, folder, script):
    for seed, (image, labels, grid) in enumerate(arrays(folder)):
        expected = script.phantom(seed, ct=name == "layout_kits")
        np.testing.assert_array_equal([image[0], labels], expected)
        np.testing.assert_allclose(grid.spacing, [1.5, 1.5, 2])


@pytest.mark.parametrize("name", PLAIN_PICTURES)
def test_four_pictures(name, folder, script):
    for seed, (image, labels, _) in enumerate(arrays(folder)):
        pixels, expected = script.picture(seed)
        np.testing.assert_allclose(stretched(image[0, ..., 0].T), stretched(pixels), atol=1e-5)
        np.testing.assert_array_equal(labels[..., 0].T, expected)


@pytest.mark.parametrize("name", REMARKS)
def test_a_doubtful_header_is_noted(name, folder, capsys):
    checked(folder)
    remark, _, files = capsys.readouterr().err.partition(REMARKS[name])
    assert "Note" in remark and "c0.nii.gz" in files and "c1.nii.gz" not in files


@pytest.mark.parametrize("name", REFUSALS)
def test_an_ambiguous_input_is_refused_with_its_cause(name, folder):
    with pytest.raises(p.UserError, match=REFUSALS[name]):
        checked(folder)


@pytest.mark.parametrize("name", SPLITS)
def test_folders_give_the_split(name, folder):
    assert Counter(case.role for case in checked(folder).cases) == SPLITS[name]


def test_qform_and_sform_disagree(folder, mri_model, tmp_path, capsys):
    p.predict(mri_model, folder / "images/c0.nii.gz", tmp_path)
    assert REMARKS["qform_and_sform_disagree"] in capsys.readouterr().err


def test_mri_with_overflowed_voxels(folder, mri_model, tmp_path):
    p.predict(mri_model, folder, tmp_path)
    clean, spoilt = (np.asarray(nibabel.load(tmp_path / f"{name}.nii.gz").dataobj) for name in ("clean", "overflow"))
    assert np.count_nonzero(clean) > 1000
    assert 2 * np.count_nonzero(clean * spoilt) / (np.count_nonzero(clean) + np.count_nonzero(spoilt)) > 0.98


def test_mixed_ct_and_mri(folder, tmp_path, capsys):
    bundle = p.plan(folder, tmp_path / "bundle", minutes=0.1, device="cpu")
    [rule] = json.loads((bundle / "configs/train.json").read_text())["intensity"]
    assert rule["scheme"] in ("zscore", "robust") and "clip" not in rule
    assert "c8.nii.gz" in capsys.readouterr().err


def test_smoothed_vessel_masks(folder):
    for seed, (_, labels, _) in enumerate(arrays(folder)):
        np.testing.assert_array_equal(
            labels[..., 0].T, 255 * (np.array(Image.open(folder / f"masks/c{seed}.png")) > 127)
        )


def test_enhanced_per_frame_rescale(folder):
    for seed, (image, _, _) in enumerate(arrays(folder)):
        np.testing.assert_allclose(image[0], nibabel.load(folder / f"expected/c{seed}.nii.gz").dataobj, atol=0.03)


def test_dicom_palette_ultrasound(folder, script):
    assert scans_to_segment(folder, channels=3) == [["us.dcm"]] and is_picture(folder / "us.dcm")
    np.testing.assert_allclose(read_image([folder / "us.dcm"]).data[..., 0], [script.picture(0)[0].T] * 3, atol=1e-3)


def test_labels_uint8_scaled(folder, script):
    for seed, (_, labels, _) in enumerate(arrays(folder)):
        np.testing.assert_array_equal(labels, np.array([0, 1, 12])[script.phantom(seed)[1]])


def test_nrrd_in_microns(folder):
    np.testing.assert_allclose([grid.spacing for *_, grid in arrays(folder)], 0.00038)


def test_tiff_fourth_channel(folder, script):
    for seed, (image, _, _) in enumerate(arrays(folder)):
        np.testing.assert_allclose(image[3:, ..., 0], [script.picture(seed)[0].T / 255], rtol=1e-6)


def test_masks_of_several_colours(folder, script):
    expected = [script.picture(seed)[1].T for seed in range(4)]
    np.testing.assert_array_equal([labels[..., 0] for _, labels, _ in arrays(folder)], expected)

    pixels = np.array(Image.open(folder / "masks/c3.png"))
    Image.fromarray(pixels * np.uint8([0, 1, 0])).save(folder / "masks/c3.png")  # Green stays 2 without any red.
    np.testing.assert_array_equal(arrays(folder)[3][1][..., 0], 2 * (expected[3] == 2))


def test_layout_busi(folder, script):
    (_, both, _), (_, single, _), *_ = arrays(folder, count=8)
    first = script.picture(0)[1]
    np.testing.assert_array_equal(both[..., 0].T, both.max() * ((first > 0) | (first[::-1, ::-1] > 1)))
    np.testing.assert_array_equal(single[..., 0].T, both.max() * (script.picture(1)[1] > 0))


def test_layout_kits(folder):
    assert scans_to_segment(folder) == [["imaging.nii.gz"]] * 4


def test_layout_brats(folder, script):
    for seed, (image, labels, _) in enumerate(arrays(folder)):
        first, expected = script.phantom(seed)
        np.testing.assert_array_equal([*image, labels], [*(first + channel for channel in range(4)), expected])


def test_layout_totalsegmentator(folder, script):
    assert checked(folder).label_names == {1: "liver", 2: "spleen"}
    np.testing.assert_array_equal([labels for _, labels, _ in arrays(folder)], [script.phantom(i)[1] for i in range(4)])
    assert scans_to_segment(folder) == [["ct.nii.gz"]] * 4


def test_layout_dicom_with_png_slices(folder, script):
    for seed, (image, labels, _) in enumerate(arrays(folder, count=2)):
        expected, inside = script.phantom(seed)
        np.testing.assert_array_equal([image[0], labels > 0], [expected, inside > 0])
