import gzip

import nibabel
import numpy as np
import pytest

from phtrans_monai.base.errors import UserError
from phtrans_monai.images.files import read_grid, read_image, read_labels, read_labels_on, read_stamp, write_labels

NOISE = np.random.default_rng(0).normal(size=(9, 8, 7)).astype(np.float32)


def test_acdc_takes_its_spacing_from_pixdim(shared):
    grid = read_grid(shared / "data/ACDC/training/patient001/patient001_frame01.nii.gz")
    np.testing.assert_allclose(grid.spacing, [1.5625, 1.5625, 10])


@pytest.mark.parametrize(("unit", "size"), [("meter", 0.002), ("micron", 2000), ("mm", 2)])
def test_distances_are_in_millimetres(tmp_path, unit, size):
    image = nibabel.Nifti1Image(NOISE, np.diag([size, size, size, 1]))
    image.header.set_xyzt_units(unit, "sec")
    nibabel.save(image, tmp_path / "a.nii")
    np.testing.assert_allclose(read_grid(tmp_path / "a.nii").spacing, 2, rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["example4d.nii.gz", "example_nifti2.nii.gz", "functional.nii", "resampled_anat_moved.nii"]
)
def test_real_files_are_read_and_their_headers_come_back(shared, tmp_path, name):
    path = shared / "data/formats/nibabel" / name
    source, volume = nibabel.load(path), read_image([path])
    expected = source.get_fdata().reshape(*source.shape[:3], -1)
    np.testing.assert_allclose(np.moveaxis(volume.data, 0, -1), np.nan_to_num(expected, nan=np.nanmin(expected)), 1e-6)

    labels = (volume.data[0] > volume.data.mean()).astype(np.uint8)
    write_labels(tmp_path / name, labels, like=path)
    written = nibabel.load(tmp_path / name)
    assert type(written) is type(source)
    np.testing.assert_array_equal(written.dataobj, labels)
    for field in ("srow_x", "srow_y", "srow_z", "quatern_b", "qoffset_x", "qform_code", "sform_code", "xyzt_units"):
        np.testing.assert_array_equal(written.header[field], source.header[field])


@pytest.mark.parametrize("damage", ["empty", "text", "cut", "one bit"])
def test_a_damaged_file_is_named(tmp_path, save, damage):
    path = save(tmp_path / "a.nii.gz", np.tile(NOISE, (4, 4, 4)))
    stored = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0))
    stored[len(stored) // 2] ^= 1
    path.write_bytes({"empty": b"", "text": b"hello", "cut": stored[:5000], "one bit": stored}[damage])
    with pytest.raises(UserError, match=r"Cannot read .*a\.nii\.gz"):
        read_image([path])


@pytest.mark.parametrize("dtype", [np.complex64, [(colour, "u1") for colour in "RGB"]])
def test_voxels_that_are_no_real_numbers_are_refused(tmp_path, save, dtype):
    with pytest.raises(UserError, match="colours or complex numbers"):
        read_labels(save(tmp_path / "a.nii", np.zeros((3, 3, 3), dtype)))


def test_labels_may_be_whole_floats_but_not_an_image(tmp_path, save):
    labels = read_labels(save(tmp_path / "a.nii", np.float32(300) * (NOISE > 0)))
    np.testing.assert_array_equal(labels.data[0], 300 * (NOISE > 0))
    with pytest.raises(UserError, match="not a label map"):
        read_labels(save(tmp_path / "b.nii", np.abs(NOISE)))


@pytest.mark.parametrize(("sform", "qform", "expected"), [(2, 3, 2), (None, 3, 3), (2, None, 2)])
def test_the_sform_comes_before_the_qform(tmp_path, sform, qform, expected):
    image = nibabel.Nifti1Image(NOISE, None)
    image.set_qform(qform and np.diag([qform] * 3 + [1]), code=1 if qform else 0)
    image.set_sform(sform and np.diag([sform] * 3 + [1]), code=1 if sform else 0)
    nibabel.save(image, tmp_path / "a.nii")
    np.testing.assert_allclose(read_grid(tmp_path / "a.nii").affine, np.diag([expected] * 3 + [1]))


@pytest.mark.parametrize("frames", [1, 3])
def test_skewed_4d_scans_give_masks_under_their_header(tmp_path, save, frames):
    skewed = np.array([[1, 0.02, 0, 5], [0, 2, 0.1, 6], [0, 0, 3, 7], [0, 0, 0, 1]])
    scan = save(tmp_path / "a.nii", np.stack([NOISE + frame for frame in range(frames)], axis=-1), skewed)
    assert len(read_image([scan]).data) == frames
    labels = np.uint8(np.moveaxis(read_image([scan]).data, 0, -1) > 1).squeeze()
    write_labels(tmp_path / "b.nii", labels, scan, "0123456789abcdef")
    np.testing.assert_array_equal(nibabel.load(tmp_path / "b.nii").dataobj, labels)
    np.testing.assert_array_equal(nibabel.load(tmp_path / "b.nii").affine, nibabel.load(scan).affine)
    assert [read_stamp(tmp_path / name) for name in ("a.nii", "b.nii", "c.nii")] == [None, "0123456789abcdef", None]


@pytest.mark.parametrize("name", ["anatomical", "reoriented_anat_moved"])
def test_big_endian_scans_with_labels_that_have_only_a_qform(shared, name):
    scan, label = (shared / f"data/formats/monai/{name}{ending}" for ending in (".nii", "_label.nii.gz"))
    image = read_image([scan])
    np.testing.assert_array_equal(image.data[0], nibabel.load(scan).dataobj)
    np.testing.assert_array_equal(read_labels_on(label, image.grid, scan).data[0], nibabel.load(label).dataobj)
