import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from phtrans_monai import UserError
from phtrans_monai.images.files import read_image, read_labels, read_stamp, write_labels

RGB = np.random.default_rng(0).integers(256, size=(30, 44, 3), dtype=np.uint8)
BLOB = np.hypot(*(np.indices((30, 44)) - [[[12]], [[25]]])) < 9
MASK = Image.fromarray(np.uint8(255) * BLOB)


def upright(volume):
    return np.moveaxis(volume.oriented("SAL").data[:, 0], 0, -1)


def with_exif_turn(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("rgb.PNG", lambda path: Image.fromarray(RGB).save(path), RGB),
        ("rgba.png", lambda path: Image.fromarray(RGB).convert("RGBA").save(path), RGB),
        ("turned.png", with_exif_turn, RGB),
        ("grey.png", lambda path: Image.fromarray(RGB[..., 0]).save(path), RGB[..., [0, 0, 0]]),
        ("grey16.png", lambda path: Image.fromarray(RGB[..., 0] * np.uint16(257)).save(path), RGB[..., [0, 0, 0]]),
        ("lzw.tif", lambda path: Image.fromarray(RGB).save(path, compression="tiff_lzw"), RGB),
        ("rgb16.tif", lambda path: tifffile.imwrite(path, RGB * np.uint16(257), photometric="rgb"), RGB),
        ("clinic.tif", lambda path: tifffile.imwrite(path, RGB, photometric="minisblack", planarconfig="contig"), RGB),
    ],
)
def test_pictures_are_read_as_a_viewer_shows_them(tmp_path, name, write, expected):
    write(tmp_path / name)
    np.testing.assert_allclose(upright(read_image([tmp_path / name])), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("grey.png", MASK),
        ("bits.png", MASK.convert("1")),
        ("palette.png", MASK.convert("P")),
        ("rgb.tif", MASK.convert("RGB")),
        ("red.png", Image.fromarray(np.uint8([200, 0, 0]) * BLOB[..., None])),
        ("lossy.jpg", MASK.convert("RGB")),
        ("smoothed.png", MASK.filter(ImageFilter.GaussianBlur(0.5))),
    ],
)
def test_binary_masks_however_they_are_saved(tmp_path, name, mask):
    mask.save(tmp_path / name)
    np.testing.assert_array_equal(upright(read_labels(tmp_path / name))[..., 0], 255 * BLOB)


@pytest.mark.parametrize(("name", "message"), [("a.jpg", "not black and white"), ("a.png", "several colours")])
def test_a_photograph_is_no_mask(tmp_path, name, message):
    Image.fromarray(RGB // 2).save(tmp_path / name)
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path / name)


@pytest.mark.parametrize("values", [np.uint8([0, 128, 255]), np.uint16([0, 1, 300])])
def test_a_written_mask_keeps_its_values_and_its_mark(tmp_path, values):
    labels = values[RGB[..., 0] % 3]
    Image.fromarray(labels).save(tmp_path / "true.png")
    write_labels(tmp_path / "ours.png", read_labels(tmp_path / "true.png").data[0], tmp_path / "true.png", "12ab")
    np.testing.assert_array_equal(Image.open(tmp_path / "ours.png"), labels)
    assert (read_stamp(tmp_path / "ours.png"), read_stamp(tmp_path / "true.png")) == ("12ab", None)


def test_a_cut_picture_is_named(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:900])
    with pytest.raises(UserError, match=r"a\.jpg as a picture"):
        read_image([tmp_path / "a.jpg"])


def test_a_real_16_bit_tiff(shared):
    path = shared / "data/formats/stardist/img2d.tif"
    np.testing.assert_allclose(upright(read_image([path]))[..., 1], tifffile.imread(path) / 257, rtol=1e-5)
