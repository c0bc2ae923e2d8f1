"""Each format against the NIfTI of the same scan."""

import signal
import sys
from contextlib import contextmanager

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from PIL import Image
from scipy.spatial.transform import Rotation

from phtrans_monai import UserError
from phtrans_monai.base.colours import colour_at
from phtrans_monai.images import files
from phtrans_monai.images.files import mask_name, read_grid, read_image, read_labels, read_stamp

CT = np.random.default_rng(0).integers(-1000, 1000, (9, 8, 7)).astype(np.int16)
LABELS = np.digitize(CT, [0, 500]).astype(np.uint8)
OBLIQUE = from_matvec(
    Rotation.from_euler("xyz", [20, -35, 50], degrees=True).as_matrix() * [0.7, 0.9, 2.5], [4, -8, 30]
)
STAMP = "0123456789abcdef"


def assert_same(volume, data, affine):
    np.testing.assert_array_equal(volume.data, np.reshape(data, volume.data.shape))
    np.testing.assert_allclose(volume.affine, affine, atol=1e-4)


def geometry(image):
    return image.GetSize(), *np.r_[image.GetSpacing(), image.GetOrigin(), image.GetDirection()].round(9)


@pytest.fixture
def nifti(tmp_path, save):
    return save(tmp_path / "nifti/a.nii", CT, OBLIQUE)


@given(
    ending=st.sampled_from([".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"]),
    shape=st.tuples(st.integers(2, 9), st.integers(2, 9), st.integers(1, 9)),
    angles=st.tuples(*[st.integers(-180, 180)] * 3),
    spacing=st.tuples(st.floats(0.1, 9), st.floats(0.1, 9), st.floats(1.1, 9) | st.floats(-9, -1.1)),
    values=st.sets(st.integers(0, 65535), min_size=1, max_size=5),
)
def test_scans_keep_their_place_and_masks_get_their_header(
    tmp_path_factory, save, ending, shape, angles, spacing, values
):
    folder = tmp_path_factory.mktemp("é scan")
    affine = from_matvec(Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing, [10, -20, 5])
    data = np.random.default_rng(0).choice(np.uint16(sorted(values)), shape)
    sitk.WriteImage(sitk.ReadImage(save(folder / "source.nii", data, affine)), scan := folder / f"a{ending}")
    assert_same(read_image([scan]), data, affine)
    files.write_labels(mask := folder / "out" / mask_name(scan), data, scan, STAMP)
    assert list(mask.parent.iterdir()) == [mask]
    assert geometry(sitk.ReadImage(mask)) == geometry(sitk.ReadImage(scan))
    assert_same(read_labels(mask), data, affine)
    assert (read_stamp(mask), read_stamp(scan)) == (STAMP, None)


@pytest.mark.parametrize("name", ["A.NRRD", "A.MHA", "A.NII.GZ"])
def test_upper_case_endings(tmp_path, nifti, name):
    sitk.WriteImage(sitk.ReadImage(nifti), tmp_path / name.lower())
    scan = (tmp_path / name.lower()).rename(tmp_path / name)
    assert_same(read_image([scan]), CT, OBLIQUE)
    files.write_labels(mask := tmp_path / "out" / mask_name(scan), LABELS, scan)
    assert mask.name.upper() == name
    assert_same(read_labels(mask), LABELS, OBLIQUE)


@pytest.mark.parametrize(("ending", "join"), [(e, j) for e in (".nrrd", ".mha") for j in ("Compose", "JoinSeries")])
def test_frames_and_channels(tmp_path, nifti, ending, join):
    image = sitk.ReadImage(nifti)
    sitk.WriteImage(source := getattr(sitk, join)([image, image + 1]), scan := tmp_path / f"a{ending}")
    assert_same(read_image([scan]), [CT, CT + 1], OBLIQUE)
    files.write_labels(mask := tmp_path / f"b{ending}", np.stack([LABELS, LABELS + 1], axis=-1), scan)
    assert geometry(sitk.ReadImage(mask)) == geometry(source)
    assert_same(files.read_label_frames(mask), [LABELS, LABELS + 1], OBLIQUE)
    files.write_labels(mask, LABELS, scan)
    assert_same(read_labels(mask), LABELS, OBLIQUE)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd"])
def test_probabilities_from_a_memory_map(tmp_path, nifti, name):
    sitk.WriteImage(sitk.ReadImage(nifti), tmp_path / name)
    maps = np.memmap(tmp_path / "maps", np.float32, "w+", shape=(3, *CT.shape), order="F")
    maps[:] = np.random.default_rng(0).random(maps.shape)
    files.write_maps(tmp_path / "maps.nii.gz", maps, tmp_path / name)
    written = nibabel.load(tmp_path / "maps.nii.gz")
    np.testing.assert_array_equal(written.dataobj, np.moveaxis(maps, 0, -1))
    np.testing.assert_allclose(written.affine, OBLIQUE, atol=1e-4)


def test_a_2d_metaimage(shared, tmp_path):
    scan = shared / "data/formats/monai/CT_2D_head_fixed.mha"
    pixels = np.frombuffer(scan.read_bytes()[-2 * 256 * 256 :], "<i2").reshape(256, 256).T
    assert_same(read_image([scan]), pixels, np.diag([-1, -1, 1, 1]))
    files.write_labels(tmp_path / "a.mha", np.uint8(pixels > 0)[..., None], scan)
    assert geometry(sitk.ReadImage(tmp_path / "a.mha")) == geometry(sitk.ReadImage(scan))
    assert_same(read_labels(tmp_path / "a.mha"), pixels > 0, np.diag([-1, -1, 1, 1]))


def test_slicers_own_files(shared):
    folder = shared / "data/formats/slicerio"
    scan, plain = folder / "CTChest4.nrrd", folder / "Segmentation.seg.nrrd"
    image = read_image([scan])
    labels = files.read_labels_on(plain, image.grid, scan)
    value = {name: value for value, name in files.read_names(plain).items()}
    right, left = (np.argwhere(labels.data[0] == value[f"{side} lung"]) for side in ("right", "left"))
    assert image.data[0][*right.T].mean() < -500
    assert (image.affine[0, :3] @ right.mean(axis=0)) > (image.affine[0, :3] @ left.mean(axis=0))
    with pytest.raises(UserError, match="'overlapping sphere' overlaps '"):
        read_labels(folder / "SegmentationOverlapping.seg.nrrd")


@pytest.mark.parametrize("noted", [False, True])
def test_cropped_segments_in_layers(tmp_path, save, nifti, noted):
    inside = np.zeros_like(LABELS)
    inside[2:7, 1:6, 3:] = LABELS[2:7, 1:6, 3:]
    whole = sitk.ReadImage(save(tmp_path / "labels.nii", inside, OBLIQUE))[2:7, 1:6, 3:]
    layers = sitk.Compose([whole == 1, whole == 2])
    layers["Segment0_Name"], layers["Segment1_Name"] = "liver", "spleen"
    if noted:
        numbers = ";".join(map(str, [*OBLIQUE.ravel(), 0, 8, 0, 7, 0, 6]))
        layers["Segmentation_ConversionParameters"] = f"Reference image geometry|{numbers};|A description&"
    sitk.WriteImage(layers, path := tmp_path / "a.seg.nrrd")
    assert_same(read_labels(path) if noted else files.read_labels_on(path, read_grid(nifti), nifti), inside, OBLIQUE)
    assert files.read_names(path) == {1: "liver", 2: "spleen"}


def test_a_written_segmentation_has_names_and_colours(tmp_path, nifti):
    files.write_segmentation(path := tmp_path / "a.seg.nrrd", LABELS, nifti, {0: "no", 1: "fo\nie", 2: "rate é:=1"})
    written = sitk.ReadImage(path)
    colour = " ".join(f"{part / 255:.6g}" for part in bytes.fromhex(colour_at(1)[1:]))
    assert [written[f"Segment1_{key}"] for key in ("Name", "LabelValue", "Color")] == ["rate é:=1", "2", colour]
    assert files.read_names(path) == {1: "fo ie", 2: "rate é:=1"}
    assert_same(read_labels(path), LABELS, OBLIQUE)


def test_synapse_comes_back_in_hounsfield_units_and_bcvs_values(tmp_path):
    windowed = (CT.clip(-125, 275) + 125) / 400
    np.savez(flat := tmp_path / "case0005_slice003.npz", image=windowed[..., 3], label=np.float32(LABELS[..., 3]))
    with h5py.File(whole := tmp_path / "case0001.npy.h5", "w") as file:
        file["image"], file["label"] = windowed.transpose(2, 0, 1), np.float32(LABELS.transpose(2, 0, 1))
    for path, part in ((flat, slice(3, 4)), (whole, slice(None))):
        np.testing.assert_allclose(read_image([path]).data[0], CT.clip(-125, 275)[..., part], atol=1e-3)
        np.testing.assert_array_equal(read_labels(path).data[0], np.array([0, 8, 4])[LABELS[..., part]])
    assert mask_name(whole) == "case0001.nii.gz"
    np.savez(flat, image=CT[..., 0], label=LABELS[..., 0] + 11)
    with pytest.raises(UserError, match="from 0 to 1"):
        read_image([flat])
    with pytest.raises(UserError, match="labels up to 13"):
        read_labels(flat)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_a_file_that_lacks_its_end_is_named(tmp_path, nifti, ending, compressed):
    sitk.WriteImage(sitk.ReadImage(nifti), scan := tmp_path / f"a{ending}", compressed)
    data = files.source_files(scan)[-1]
    data.write_bytes(data.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"Cannot read .*a\."):
        read_image([scan])


@pytest.mark.parametrize(
    ("unit", "mm"), [("mm", 2), ("", 2), ("microns", 0.002), ("µm", 0.002), ("cm", 20), ("ell", 0)]
)
def test_the_units_of_an_nrrd_become_millimetres_and_pass_to_its_mask(tmp_path, unit, mm):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1 1 2\nspace dimension: 3\nencoding: ascii\n"
    steps = f'space directions: (2,0,0) (0,2,0) (0,0,2)\nspace units: "{unit}" "{unit}" "{unit}"\n'
    (scan := tmp_path / "a.nrrd").write_text(f"{header}{steps}\n1 2\n", "utf-8")
    if not mm:
        with pytest.raises(UserError, match="spacing in 'ell'"):
            read_image([scan])
        return
    files.write_labels(mask := tmp_path / "b.nrrd", np.uint8([[[0, 1]]]), scan)
    np.testing.assert_allclose([read_image([scan]).grid.spacing, read_labels(mask).grid.spacing], mm)
    assert sitk.ReadImage(mask).GetSpacing() == (2, 2, 2)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Pair, "a.hdr"),
        (nibabel.Nifti1Pair, "a.hdr.gz"),
        (nibabel.Spm2AnalyzeImage, "a.hdr"),
        (nibabel.MGHImage, "a.mgz"),
        (nibabel.MGHImage, "a.mgh"),
    ],
)
def test_pairs_and_freesurfers_files_give_nifti_masks(tmp_path, kind, name):
    kind(CT, OBLIQUE).to_filename(scan := tmp_path / name)
    assert list(filter(files.is_scan, tmp_path.iterdir())) == [scan]
    assert_same(read_image([scan]), CT, OBLIQUE)
    assert len(files.source_files(scan)) == 1 + (".hdr" in name)
    assert bool(files.read_notes(scan)) == (kind is nibabel.Spm2AnalyzeImage)
    files.write_labels(mask := tmp_path / mask_name(scan), LABELS, scan, STAMP)
    assert (mask.name, read_stamp(mask), read_stamp(scan)) == ("a.nii.gz", STAMP, None)
    np.testing.assert_allclose(nibabel.load(mask).affine, OBLIQUE, atol=1e-4)


def test_channels_on_other_grids_are_resampled_in_world_space(tmp_path, save, nifti):
    def ramp(shape, affine):
        return np.float32(nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [1, 2, 3])

    around = from_matvec(np.diag([-4.0, 5, 3]), [40, -50, 0])
    pet = save(tmp_path / "pet.nii", ramp((20, 20, 25), around), around)
    np.testing.assert_allclose(read_image([nifti, pet]).data, [CT, ramp(CT.shape, OBLIQUE)], atol=1e-3)
    around[0, 3] = 400
    with pytest.raises(UserError, match="not on the grid"):
        read_image([nifti, save(pet, ramp((20, 20, 25), around), around)])


def test_segments_are_renumbered_by_name(tmp_path, nifti):
    files.write_segmentation(path := tmp_path / "a.seg.nrrd", LABELS, nifti, {1: "Liver", 2: "bone"})
    assert_same(files.read_labels_on(path, read_grid(nifti), nifti, {"liver": 300}), 300 * (LABELS == 1), OBLIQUE)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha", "a.tif"])
def test_no_text_of_a_scan_reaches_its_results(tmp_path, nifti, name):
    scan, secret = tmp_path / name, "Jane Doe"
    if name == "a.nii":
        image = nibabel.Nifti1Image(CT, OBLIQUE)
        for field in ("descrip", "db_name", "data_type", "aux_file", "intent_name"):
            image.header[field] = secret
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", secret.encode()))
        image.to_filename(scan)
    elif name == "a.tif":
        tifffile.imwrite(scan, CT.T, imagej=True, metadata={"Info": secret, "patient": secret})
    else:
        image = sitk.ReadImage(nifti)
        image["PatientName"] = image["NRRD_content"] = secret
        sitk.WriteImage(image, scan)
    assert secret.encode() in scan.read_bytes()
    files.write_labels(tmp_path / "out" / name, LABELS, scan)
    files.write_maps(tmp_path / "out/maps.nii", np.float32([LABELS, LABELS]), scan)
    files.write_segmentation(tmp_path / "out/a.seg.nrrd", LABELS, scan, {1: "a"})
    assert [secret.encode() in path.read_bytes() for path in (tmp_path / "out").iterdir()] == [False] * 3


@contextmanager
def room_for(size):
    """The system refuses to make any file larger, as it does on a full disk."""
    import resource

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of files")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.seg.nrrd", "a.mha", "a.tif", "a.png"])
def test_a_full_disk_is_an_error_and_keeps_the_earlier_mask(tmp_path, nifti, name):
    mask, scan = tmp_path / "out" / name, nifti
    if name == "a.png":
        Image.fromarray(LABELS[..., 0].T).save(scan := tmp_path / name)

    def write():
        if files.is_segmentation(mask):
            return files.write_segmentation(mask, LABELS, scan, {1: "a"})
        return files.write_labels(mask, LABELS[..., : read_grid(scan).shape[2]], scan)

    write()
    whole = mask.read_bytes()
    for size in (0, len(whole) // 2, len(whole) - 30, len(whole) - 6, len(whole) - 1):
        with pytest.raises(UserError, match=f"Cannot write .*{name}"), room_for(size):
            write()
        assert {path: path.read_bytes() for path in mask.parent.iterdir()} == {mask: whole}


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.png", "a.mgz"])
def test_only_a_damaged_file_is_to_be_downloaded_again(tmp_path, nifti, name):
    if name.endswith((".png", ".tif")):
        Image.fromarray(np.tile(LABELS[..., 0], (9, 9))).save(tmp_path / name)
    elif name == "a.mgz":
        nibabel.MGHImage(CT, OBLIQUE).to_filename(tmp_path / name)
    else:
        sitk.WriteImage(sitk.ReadImage(nifti), tmp_path / name, True)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) * 3 // 4])
    with pytest.raises(UserError, match="download it again"):
        read_image([tmp_path / name])
    h5py.File(tmp_path / name, "w").close()  # a sound file under the wrong ending
    with pytest.raises(UserError, match="ending matches its format") as error:
        read_image([tmp_path / name])
    assert "download" not in str(error.value).replace(str(tmp_path), "")
