import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from phtrans_monai import UserError
from phtrans_monai.images import files
from phtrans_monai.images.files import is_picture, read_image, read_labels, read_notes

DATA = np.random.default_rng(0).integers(4096, size=(2, 5, 6, 7), dtype=np.uint16)  # channels, z, y, x
MICRONS = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm"}


def as_imagej(path):
    metadata = {"axes": "ZCYX", "unit": "\\u00B5m", "spacing": 2}
    tifffile.imwrite(path, DATA.swapaxes(0, 1), imagej=True, resolution=(2, 4), metadata=metadata)


def as_ome(path):
    tifffile.imwrite(path, DATA, ome=True, compression="lzw", metadata={"axes": "CZYX", **MICRONS})


@pytest.mark.parametrize("write", [as_imagej, as_ome])
def test_a_stack_has_its_channels_and_spacing_and_so_has_its_mask(tmp_path, write):
    write(scan := tmp_path / "a.tif")
    image = read_image([scan])
    assert not is_picture(scan)
    np.testing.assert_array_equal(image.data, DATA.transpose(0, 3, 2, 1))
    np.testing.assert_allclose(image.grid.spacing, [0.0005, 0.00025, 0.002])

    files.write_labels(mask := tmp_path / "out" / files.mask_name(scan), np.uint8(image.data[0] > 999), scan, "12ab")
    np.testing.assert_array_equal(tifffile.imread(mask), DATA[0] > 999)
    np.testing.assert_allclose(read_labels(mask).affine, image.affine)
    assert (mask.name, files.read_stamp(mask), files.read_stamp(scan)) == ("a.tif", "12ab", None)

    tifffile.imwrite(mask, DATA[1] % 3)  # without a spacing
    np.testing.assert_array_equal(files.read_labels_on(mask, image.grid, scan).data[0], DATA[1].T % 3)


def test_planes_appended_one_by_one_are_a_stack(tmp_path):
    for plane in DATA[0]:
        tifffile.imwrite(scan := tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(read_image([scan]).data[0], DATA[0].T)
    tifffile.imwrite(scan, DATA[0, 0, :2], append=True)
    assert "Only the first is read" in read_notes(scan)[0]


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_every_channel_of_a_picture_is_kept(tmp_path, channels):
    tifffile.imwrite(scan := tmp_path / "a.tif", DATA[0, :channels], imagej=True, metadata={"axes": "CYX"})
    assert is_picture(scan)
    np.testing.assert_allclose(read_image([scan]).data[..., 0], DATA[0, :channels].swapaxes(1, 2) / 257, rtol=1e-6)


def test_data_that_is_tagged_as_alpha_is_kept_or_mentioned(tmp_path):
    pixels = np.float32(DATA[0, :4].T)
    tifffile.imwrite(scan := tmp_path / "a.tif", pixels, photometric="rgb")
    np.testing.assert_array_equal(read_image([scan]).data[..., 0], pixels.T)
    tifffile.imwrite(scan, np.uint8(pixels // 16), photometric="rgb")
    assert len(read_image([scan]).data) == 3
    assert "tagged as transparency" in read_notes(scan)[0]


def test_twelve_bits_span_the_whole_range(tmp_path):
    tifffile.imwrite(scan := tmp_path / "a.tif", DATA[0, :3].T, photometric="rgb", bitspersample=12)
    np.testing.assert_allclose(read_image([scan]).data[..., 0], DATA[0, :3] * (255 / 4095), rtol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_pillow_turns_it(tmp_path, orientation):
    picture = Image.fromarray(np.uint8(DATA[0, 0] // 16))
    picture.getexif()[0x0112] = orientation
    tifffile.imwrite(scan := tmp_path / "a.tif", np.asarray(picture), extratags=[(0x0112, "H", 1, orientation)])
    np.testing.assert_array_equal(read_image([scan]).data[0, ..., 0].T, ImageOps.exif_transpose(picture))


def test_a_wrong_spacing_beside_a_stack_is_named(tmp_path):
    tifffile.imwrite(scan := tmp_path / "a_0000.tif", DATA[0])
    (tmp_path / "a.json").write_text('{"spacing": [1, 0]}')
    with pytest.raises(UserError, match=r"a\.json gives the spacing \[1, 0\]"):
        read_image([scan])
