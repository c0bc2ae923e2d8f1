import gzip
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine, from_matvec
from pydicom.data import get_testdata_file
from pydicom.pixels import apply_color_lut
from pydicom.uid import DigitalXRayImageStorageForPresentation, RLELossless, VLWholeSlideMicroscopyImageStorage
from scipy.spatial.transform import Rotation

from phtrans_monai.base.errors import UserError
from phtrans_monai.images import dicom, files
from phtrans_monai.images.files import read_image


def sample(name):
    return Path(get_testdata_file(name, download=False))


def assert_same(volume, voxels, affine):
    np.testing.assert_array_equal(volume.data, np.reshape(voxels, (-1, *np.shape(voxels)[-3:])))
    np.testing.assert_allclose(volume.affine, affine, atol=1e-4)


def assert_as_itk_reads(path, source, folder):
    sitk.WriteImage(sitk.ReadImage(source), folder / "itk.nii")
    expected = nibabel.load(folder / "itk.nii")
    assert_same(read_image([path]), expected.get_fdata(dtype=np.float32), expected.affine)


@pytest.mark.parametrize("one_file", [False, True])
def test_an_oblique_series_in_any_order(tmp_path, make, save_dicom, one_file):
    affine = from_matvec(Rotation.from_euler("xyz", [0.3, -0.5, 1]).as_matrix() * (0.7, 1.1, 3), (5, -60, 70))
    scan = save_dicom(tmp_path / "1.2.840", make.voxels, affine, order=[2, 3, 0, 5, 1, 4], one_file=one_file)
    assert files.is_scan(scan) and not files.is_picture(scan)
    assert_same(read_image([scan]), make.voxels, affine)
    files.write_labels(mask := tmp_path / files.mask_name(scan), np.uint8(make.voxels > 0), scan, "stamp")
    assert (mask.name, files.read_stamp(mask)) == ("1.2.840.nii.gz", "stamp")
    np.testing.assert_allclose(nibabel.load(mask).affine, affine, atol=1e-4)


def test_a_real_series_is_refused_for_its_gap_and_read_without_it(tmp_path, shared):
    with pytest.raises(UserError, match=r"CT_DICOM has gaps: its slices are from 1\.25 to 202\.5 mm"):
        read_image([real := shared / "data/formats/monai/CT_DICOM"])
    three = shutil.copytree(real, tmp_path / "three", ignore=shutil.ignore_patterns("7106"))
    assert_as_itk_reads(three, sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(three)), tmp_path)


@pytest.mark.parametrize("syntax", ["", "_implicit", "_bigendian", "_RLE", "_jp2klossless", "_jpeg_ls_lossless"])
def test_each_transfer_syntax_gives_the_same_scan(tmp_path, syntax):
    assert_as_itk_reads(sample(f"MR_small{syntax}.dcm"), sample("MR_small.dcm"), tmp_path)


@pytest.mark.parametrize("name", ["JPGExtended.dcm", "SC_rgb_jpeg_gdcm.dcm", "image_dfl.dcm"])
def test_12_bit_jpeg_lossless_jpeg_and_deflate(name):
    expected = np.atleast_3d(sitk.GetArrayFromImage(sitk.ReadImage(sample(name)))[0]).T
    read = read_image([sample(name)]).data[..., 0]
    np.testing.assert_allclose(read / read.max(), np.broadcast_to(expected / expected.max(), read.shape), atol=1e-6)


@pytest.mark.parametrize("kind", [np.int16, np.uint16])
def test_inverted_grey_and_fractional_slopes(tmp_path, make, kind):
    attributes = {"PhotometricInterpretation": "MONOCHROME1", "RescaleSlope": 0.37, "RescaleIntercept": -3.1}
    scan = make.save(make.slices(np.abs(make.voxels).astype(kind), **attributes)[0], tmp_path / "a.dcm")
    assert_as_itk_reads(scan, scan, tmp_path)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_each_frame_has_its_own_slope_and_no_private_position(tmp_path, make, is_compressed):
    dataset = make.enhanced(make.voxels[..., ::-1], range(15, -1, -3))
    for index, group in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        group.PixelValueTransformationSequence = [make.item(RescaleSlope=6 - index, RescaleIntercept=0.5)]
        block = group.private_block(0x2005, "Philips MR Imaging DD 005", create=True)
        block.add_new(0x0F, "SQ", [make.item(ImagePositionPatient=[0, 0, index], RescaleSlope=9)])
    if is_compressed:
        dataset.compress(RLELossless)
    assert_same(read_image([make.save(dataset, tmp_path / "a.dcm")]), make.voxels * range(1, 7) + 0.5, make.affine)


def test_a_real_philips_enhanced_volume(tmp_path):
    packed = Path(nibabel.__file__).parent / "nicom/tests/data/philips_mprage.dcm.gz"
    (path := tmp_path / "mprage.dcm").write_bytes(gzip.decompress(packed.read_bytes()))
    grid = files.read_grid(path)
    assert grid.shape == (256, 256, 176)
    np.testing.assert_allclose(grid.spacing, 1, atol=1e-3)


@pytest.mark.parametrize("sine", [-0.6, 0.6])
def test_a_tilted_gantry_gives_an_upright_grid_with_each_pixel_in_its_place(tmp_path, make, sine):
    scan = make.save_all(make.slices(ImageOrientationPatient=[1, 0, 0, 0, 0.8, sine]), tmp_path / "a")
    volume = read_image([scan])
    x, y, z = np.indices(make.voxels.shape).reshape(3, -1)
    places = np.column_stack([-10 - 2 * x, -20 - 0.8 * y, 3 * z + sine * y])
    indices = np.rint(apply_affine(np.linalg.inv(volume.affine), places)).astype(int)
    np.testing.assert_array_equal(volume.data[0][tuple(indices.T)], make.voxels.ravel())
    assert (volume.data > make.voxels.min()).sum() == (make.voxels > make.voxels.min()).sum()
    files.write_labels(mask := tmp_path / "a.nii.gz", np.uint8(volume.data[0] > 0), scan)
    assert_as_itk_reads(mask, mask, tmp_path)  # ITK refuses shear


@pytest.mark.parametrize("heights", [[0, 2, 4, 6, 11, 16, 21, 26], [0, 4, 8, 12, 13, 20, 27, 34]])
def test_uneven_slices_are_interpolated_at_their_true_heights(tmp_path, make, heights):
    ramp = np.broadcast_to(np.int16(heights), (4, 5, 8))
    volume = read_image([make.save_all(make.slices(ramp, heights), tmp_path)])
    true = volume.affine[2, 2] * np.arange(volume.data.shape[3]) + volume.affine[2, 3]
    np.testing.assert_allclose(true[[0, -1]], [0, heights[-1]])
    np.testing.assert_allclose(volume.data[0, 1, 1], true, atol=1e-4)
    assert volume.affine[2, 2] < 1.1 * heights[1]


@pytest.mark.parametrize(
    ("heights", "message"),
    [
        ([0, 3, 6, 12, 15, 18], "has gaps"),
        ([0, 6, 9, 12, 15, 18], "has gaps"),
        ([0, 3, 9, 15, 18, 21], "has gaps"),
        ([0, 3, 6, 6, 9, 12], "2 slices at one position"),
    ],
)
def test_missing_and_surplus_slices_are_refused(tmp_path, make, heights, message):
    with pytest.raises(UserError, match=message):
        read_image([make.save_all(make.slices(heights=heights), tmp_path / "slices")])
    with pytest.raises(UserError, match=message):
        read_image([make.save(make.enhanced(make.voxels, heights), tmp_path / "frames.dcm")])


def test_shifted_slices_are_refused(tmp_path, make):
    slices = make.slices(AcquisitionNumber=2)
    slices[2].ImagePositionPatient[0] = 14
    for name, datasets in {"one phase": slices, "two": make.slices() + slices}.items():
        with pytest.raises(UserError, match="shifted against each other"):
            read_image([make.save_all(datasets, tmp_path / name)])


def test_single_slices_of_several_patients_are_a_scan_each(tmp_path, make):
    make.save_all([make.slices(PatientID=name)[0] for name in "abc"], tmp_path)
    assert not dicom.is_series(tmp_path)
    assert_same(read_image([next(tmp_path.iterdir())]), make.voxels[..., :1], make.affine * [1, 1, 1 / 3, 1])


@pytest.mark.parametrize("has_uid_per_slice", [False, True])
def test_a_cine_series_has_its_phases_in_the_order_of_time(tmp_path, make, has_uid_per_slice):
    for phase, time in enumerate([0, 90, 400]):
        for index, dataset in enumerate(make.slices(make.voxels + phase, TriggerTime=time)):
            dataset.InstanceNumber = 100 - 10 * phase + index
            if has_uid_per_slice:
                dataset.SeriesInstanceUID, dataset.SeriesNumber = f"1.2.{index}", index
            make.save_all([dataset], tmp_path)
    assert_same(read_image([tmp_path]), [make.voxels + phase for phase in range(3)], make.affine)


def test_copies_strays_and_a_uid_for_each_slice_leave_one_volume(tmp_path, make):
    slices = make.slices()
    for index, dataset in enumerate(slices):
        dataset.SeriesInstanceUID += f".{index}"
    localiser = make.slices(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[0]
    make.save_all([*slices, slices[3], localiser, make.rtstruct({"a": [(1, 2, 1, 2, 0)]})], tmp_path)
    (tmp_path / "README").write_text("notes")
    assert_same(read_image([tmp_path]), make.voxels, make.affine)
    assert dicom.patient_id(tmp_path) == "p1" and dicom.patient_id(tmp_path / "README") == ""
    make.save_all(make.slices(SeriesInstanceUID="1.9", SeriesDescription="other"), tmp_path)
    with pytest.raises(UserError, match=r"holds 2 DICOM series: .*CT 'other' \(6 image.*--series"):
        read_image([tmp_path])


@pytest.mark.parametrize("length", [0, 200, 500, -40])
def test_a_last_slice_that_is_cut_short_is_named(tmp_path, make, length):
    *slices, last = make.slices()
    path = make.save(last, make.save_all(slices, tmp_path) / "last.dcm")
    read_image([tmp_path])
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=r"last\.dcm"):
        read_image([tmp_path])


def test_a_radiograph_is_a_picture_with_bone_bright(tmp_path, make):
    pixels = np.uint16([[4095, 3075, 15], [4095, 4095, 4095]])
    attributes = {"SOPClassUID": DigitalXRayImageStorageForPresentation, "Modality": "DX", "BitsStored": 12}
    path = make.save(make.image(pixels, PhotometricInterpretation="MONOCHROME1", **attributes), tmp_path / "a.dcm")
    assert files.is_picture(path) and files.mask_name(path) == "a.png" and not dicom.is_series(tmp_path)
    np.testing.assert_allclose(read_image([path]).data[..., 0].T, np.dstack([[[0, 63.75, 255], [0, 0, 0]]] * 3))


@pytest.mark.parametrize("name", ["examples_palette", "SC_ybr_full_422_uncompressed", "examples_ybr_color"])
def test_colour_is_as_pydicom_reads_it(name):
    dataset = pydicom.dcmread(path := sample(f"{name}.dcm"))
    expected = apply_color_lut(dataset.pixel_array, dataset) / 257 if "palette" in name else dataset.pixel_array
    np.testing.assert_allclose(read_image([path]).data.T.squeeze(), expected, rtol=1e-6)
    assert files.is_picture(path) == (expected.ndim == 3)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "is a mosaic"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "VFRAME"]}, "is a mosaic"),
        ({"SOPClassUID": VLWholeSlideMicroscopyImageStorage}, "is a tiled microscope slide"),
        ({"ImageOrientationPatient": [0] * 6}, "no usable geometry"),
        ({"NumberOfFrames": 2**30}, "claims 1,073,741,824 frames"),
    ],
)
def test_what_is_no_scan_is_refused_as_such(tmp_path, make, attributes, message):
    with pytest.raises(UserError, match=message):
        read_image([make.save(make.slices(**attributes)[0], tmp_path / "a.dcm")])
