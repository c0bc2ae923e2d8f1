from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from phtrans_monai import UserError
from phtrans_monai.images.files import read_image, read_labels, read_labels_on, read_names, read_stamp, write_labels

RGB = np.random.default_rng(0).integers(256, size=(30, 44, 3), dtype=np.uint8)
BLOB = np.hypot(*(np.indices((30, 44)) - [[[12]], [[25]]])) < 9
MASK = Image.fromarray(np.uint8(255) * BLOB)


def upright(volume):
    return np.moveaxis(volume.oriented("SAL").data[:, 0], 0, -1)


def with_exif_turn(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


def as_jpeg(picture, quality):
    picture.save(buffer := BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def with_palette(indices, *colours):
    picture = Image.fromarray(np.uint8(indices))
    picture.putpalette(np.uint8(colours).tobytes())
    return picture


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
        ("a.bmp", lambda path: Image.fromarray(RGB).save(path), RGB),
        ("turned.tif", with_exif_turn, RGB),
        ("rgba.tif", lambda path: Image.fromarray(RGB).convert("RGBA").save(path), RGB),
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
        ("palette.gif", MASK),
        ("bits.tif", MASK.convert("1")),
        ("rgb.tif", MASK.convert("RGB")),
        ("red.png", Image.fromarray(np.uint8([200, 0, 0]) * BLOB[..., None])),
        ("lossy.jpg", MASK.convert("RGB")),
        ("smoothed.png", MASK.filter(ImageFilter.GaussianBlur(0.5))),
        ("once a jpeg.png", as_jpeg(MASK, 95)),
        ("once a fine jpeg.png", as_jpeg(MASK, 100)),
        ("once a poor jpeg.png", as_jpeg(MASK, 60)),
        ("cut out.png", Image.merge("RGBA", [Image.new("L", MASK.size, 255)] * 3 + [MASK])),
        ("black last.png", with_palette(~BLOB, [200, 0, 0], [0, 0, 0])),
    ],
)
def test_binary_masks_however_they_are_saved(tmp_path, name, mask):
    mask.save(tmp_path / name)
    np.testing.assert_array_equal(upright(read_labels(tmp_path / name))[..., 0], 255 * BLOB)


def test_shrunk_masks_and_a_red_jpeg_have_two_classes(tmp_path):
    large = np.kron(BLOB, np.ones((4, 4), np.uint8))[1:-1, 1:-1]
    Image.fromarray(255 * large).reduce(2).save(tmp_path / "halved.png")
    Image.fromarray(np.uint8([255, 0, 0]) * large[..., None]).save(tmp_path / "red.jpg")
    Image.fromarray(255 * np.pad(large, 200)).resize((58, 52), Image.Resampling.BILINEAR).save(tmp_path / "small.png")
    for name, area in (("halved.png", large.sum() / 4), ("small.png", large.sum() / 99), ("red.jpg", large.sum())):
        values, counts = np.unique(read_labels(tmp_path / name).data, return_counts=True)
        assert (values.tolist(), counts[1]) == ([0, 255], pytest.approx(area, rel=0.1))


@pytest.mark.parametrize("values", [range(0, 251, 25), [0, 1, 2, 254, 255], [*range(12), 255]])
def test_small_classes_beside_a_large_bright_one_are_not_taken_for_blur(tmp_path, values):
    labels = np.tile(np.uint8([*values, *[max(values)] * 30]).repeat(4), (9, 1))
    Image.fromarray(labels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(upright(read_labels(tmp_path / "a.png"))[..., 0], labels)


@pytest.mark.parametrize(("ground", "values"), [(255, (100, 200)), (0, (85, 170))])
def test_scribbles_are_not_taken_for_blur(tmp_path, ground, values):
    labels = np.full((200, 200), ground, np.uint8)
    labels[20, 10:60], labels[90:140, 50], labels[170, 10:60] = *values, 0
    Image.fromarray(labels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(upright(read_labels(tmp_path / "a.png"))[..., 0], labels)


def test_a_palettes_transparent_colour_is_background(tmp_path):
    with_palette(BLOB, [255] * 3, [255] * 3).save(tmp_path / "a.png", transparency=0)
    np.testing.assert_array_equal(upright(read_labels(tmp_path / "a.png"))[..., 0], 255 * BLOB)


def test_palette_indices_are_labels_named_by_their_colours(tmp_path):
    with_palette(RGB[..., 0] % 3, [0, 0, 0], [128, 0, 0], [0, 128, 0]).save(path := tmp_path / "a.png")
    np.testing.assert_array_equal(upright(read_labels(path))[..., 0], RGB[..., 0] % 3)
    assert read_names(path) == {1: "the colour (128, 0, 0)", 2: "the colour (0, 128, 0)"}


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("photograph.jpg", RGB // 2, "not black and white"),
        ("photograph.png", RGB // 2, "1,3.. colours, so it is a photograph"),
        ("greys.jpg", np.uint8([[0, 255, 255, 255, 0, 128]]).repeat(20, 0).repeat(20, 1), "not black and white"),
        ("colours.jpg", np.uint8([[[255, 0, 0], [0, 255, 0]]]).repeat(40, 0).repeat(40, 1), "several colours"),
    ],
)
def test_a_photograph_or_a_jpeg_of_several_classes_is_no_mask(tmp_path, name, pixels, message):
    Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path / name)


def test_the_mask_of_a_turned_picture_overlays_it_in_a_viewer(tmp_path):
    with_exif_turn(scan := tmp_path / "a.png")
    write_labels(tmp_path / "mask.png", np.uint8(read_image([scan]).data[0] > 99), scan)
    np.testing.assert_array_equal(Image.open(tmp_path / "mask.png"), RGB[..., 0] > 99)


def test_soft_maps_count_where_three_of_four_experts_agree(tmp_path):
    for kind, shares in (("OD", [0, 128, 191, 255, 255]), ("cup", [0, 0, 64, 128, 191])):
        Image.fromarray(np.uint8([shares] * 2)).save(tmp_path / f"drishtiGS_002_{kind}segSoftmap.png")
    np.testing.assert_array_equal(upright(read_labels(tmp_path))[0, :, 0], [0, 0, 128, 128, 255])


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
    mask = path.with_name("mask2d.tif")
    np.testing.assert_array_equal(upright(read_labels(mask))[..., 0], tifffile.imread(mask))


def test_colours_keep_their_meaning_in_a_mask_that_lacks_some(tmp_path):
    colours, values = np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 200], [255] * 3]), np.array([0, 1, 2, 255])
    table = {"the colour (255, 0, 0)": 1, "the colour (0, 0, 200)": 2}
    for present in ([0, 1, 2, 3], [0, 2], [0, 2, 3]):
        classes = np.array(present)[RGB[..., 0] % len(present)]
        Image.fromarray(colours[classes]).save(path := tmp_path / "a.png")
        labels = read_labels_on(path, read_image([path]).grid, path, table)
        np.testing.assert_array_equal(upright(labels)[..., 0], values[classes])


def test_a_mask_that_only_fits_the_upright_photo_needs_no_tag(tmp_path):
    with_exif_turn(photo := tmp_path / "a.jpg")
    MASK.save(mask := tmp_path / "a.png")
    np.testing.assert_array_equal(upright(read_labels_on(mask, read_image([photo]).grid, photo))[..., 0], 255 * BLOB)
    MASK.rotate(90, expand=True).save(mask)
    with pytest.raises(UserError, match="turned by 90 degrees by its EXIF tag"):
        read_labels_on(mask, read_image([photo]).grid, photo)


def test_an_animation_is_refused(tmp_path):
    MASK.save(tmp_path / "a.gif", append_images=[MASK.rotate(90)])
    with pytest.raises(UserError, match="an animation"):
        read_image([tmp_path / "a.gif"])
