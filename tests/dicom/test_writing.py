import shutil
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.uid import DigitalXRayImageStorageForPresentation

from phtrans_monai.base.errors import UserError
from phtrans_monai.images import dicom, files
from phtrans_monai.images.dicom.codes import meaning_of

NAMES = {0: "background", 2: "left_kidney", 5: "Läsion\\\n" + "ä" * 40, 9: "absent"}
WRITERS = [dicom.write_seg, dicom.write_rtstruct]


def labels_for(shape):
    labels = np.random.default_rng(2).choice(np.uint8([0, 2, 2, 2, 5]), shape)
    labels[..., 1:2] = 0
    return labels


def read_back(path, scan):
    values = dict(zip(files.read_names(path).values(), (2, 5, 9), strict=False))
    return dicom.read_labels_on([path], files.read_grid(scan), scan, values).data[0]


@pytest.fixture
def scan(tmp_path, make):
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg", "PatientSex": "M"}
    study = {"StudyDate": "20200101", "StudyTime": "120000", "StudyID": "7"}
    return make.save_all(make.slices(**patient, **study), tmp_path / "scan")


def test_a_seg_gives_each_slice_its_mask_and_says_what_it_is(tmp_path, make, scan):
    labels = labels_for(make.voxels.shape)
    dicom.write_seg(path := tmp_path / "seg.dcm", labels, scan, NAMES, model="kidneys")
    seg = highdicom.seg.segread(path)
    uids = [pydicom.dcmread(file).SOPInstanceUID for file in dicom.slice_files(scan)]
    planes = seg.get_pixels_by_source_instance(uids, combine_segments=True, assert_missing_frames_are_empty=True)
    np.testing.assert_array_equal(np.array([0, 2, 5])[planes].T, labels)
    assert (seg.PatientName, seg.StudyInstanceUID, seg.FrameOfReferenceUID) == ("Müller^Jörg", "1.1", "1.3")
    assert (seg.ContentQualification, seg.ReferencedSeriesSequence[0].SeriesInstanceUID) == ("RESEARCH", "1.2")
    kidney, lesion, _ = seg.SegmentSequence
    code = kidney.SegmentedPropertyTypeCodeSequence[0]
    assert (code.CodeValue, code.SegmentedPropertyTypeModifierCodeSequence[0].CodeValue) == ("64033007", "7771000")
    assert (kidney.SegmentAlgorithmType, kidney.SegmentAlgorithmName) == ("AUTOMATIC", "kidneys")
    assert lesion.SegmentLabel == "Läsion " + "ä" * 28
    assert kidney.RecommendedDisplayCIELabValue != lesion.RecommendedDisplayCIELabValue
    assert files.read_stamp(path) == "" and files.read_stamp(dicom.slice_files(scan)[0]) is None


def test_an_rtstruct_puts_each_contour_on_the_slice_that_it_refers_to(tmp_path, make, scan):
    labels = np.zeros(make.voxels.shape, np.uint8)
    labels[3:7, 2:5, 4] = 2
    dicom.write_rtstruct(path := tmp_path / "rs.dcm", labels, scan, NAMES)
    structures = pydicom.dcmread(path)
    (contour,) = structures.ROIContourSequence[0].ContourSequence
    points = np.reshape(contour.ContourData, (-1, 3))
    np.testing.assert_allclose([points.min(0), points.max(0)], [[15, 21.5, 12], [23, 24.5, 12]], atol=0.03)
    source = pydicom.dcmread(dicom.slice_files(scan)[4])
    assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    rois = [(roi.ROINumber, roi.ROIGenerationAlgorithm) for roi in structures.StructureSetROISequence]
    assert rois == [(2, "AUTOMATIC"), (5, "AUTOMATIC"), (9, "AUTOMATIC")]
    assert (structures.PatientName, structures.ApprovalStatus) == ("Müller^Jörg", "UNAPPROVED")


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, of Debian's dicom3tools")
@pytest.mark.parametrize("write", WRITERS)
def test_dciodvfy_finds_no_error(tmp_path, make, scan, write):
    write(path := tmp_path / "a.dcm", labels_for(make.voxels.shape), scan, NAMES)
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert [line for line in report.splitlines() if "Error" in line] == []


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("kind", ["tilted", "uneven", "enhanced", "untidy", "empty"])
def test_the_mask_comes_back(tmp_path, make, write, kind):
    slices = make.slices(**{"ImageOrientationPatient": [1, 0, 0, 0, 0.8, -0.6]} if kind == "tilted" else {})
    if kind == "uneven":
        slices = make.slices(np.zeros((13, 11, 8), np.int16), [0, 1, 2, 3, 6, 9, 12, 15])
    for index, dataset in enumerate(slices if kind == "untidy" else []):
        dataset.SeriesInstanceUID, dataset.PatientSex = f"1.2.{index}", "U"
        dataset.ImageOrientationPatient[1] = index * 1e-6
        del dataset.FrameOfReferenceUID, dataset.SliceThickness
    scan = make.save_all(slices, tmp_path / "scan")
    if kind == "enhanced":
        scan = make.save(make.enhanced(make.voxels, [15, 12, 9, 0, 3, 6]), tmp_path / "scan.dcm")
    labels = labels_for(files.read_grid(scan).shape) * np.uint8(kind != "empty")
    if kind == "tilted":
        labels *= files.read_image([scan]).data[0] > make.voxels.min()  # none in the margin beside the slices
    write(path := tmp_path / "a.dcm", labels, scan, NAMES)
    nearest = [0, 1, 2, 3, 3, 6, 6, 6, 9, 9, 9, 12, 12, 12, 15, 15] if kind == "uneven" else range(6)
    np.testing.assert_array_equal(read_back(path, scan), labels[..., nearest])


def test_a_phase_refers_to_its_own_frames(tmp_path, make):
    scan = make.save(make.enhanced(make.voxels, [0, 0, 3, 3, 6, 6]), tmp_path / "cine.dcm")
    dicom.write_seg(path := tmp_path / "a.dcm", np.full((13, 11, 3), 2), scan, NAMES, frame=1)
    groups = pydicom.dcmread(path).PerFrameFunctionalGroupsSequence
    numbers = {group.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber for group in groups}
    assert numbers == {2, 4, 6}


def test_a_radiograph_gets_a_seg_but_no_rtstruct_and_nifti_neither(tmp_path, make, save):
    image = make.image(make.voxels[..., 0].T, SOPClassUID=DigitalXRayImageStorageForPresentation, Modality="DX")
    scan, labels = make.save(image, tmp_path / "x.dcm"), labels_for((13, 11, 1))
    dicom.write_seg(path := tmp_path / "a.dcm", labels, scan, NAMES)
    np.testing.assert_array_equal(read_back(path, scan), labels)
    with pytest.raises(UserError, match="no position in the patient, which --rtstruct needs"):
        dicom.write_rtstruct(path, labels, scan, NAMES)
    save(nifti := tmp_path / "a.nii", make.voxels)
    with pytest.raises(UserError, match=r"a\.nii is none"):
        dicom.require_source(nifti)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Spleen", ("Anatomical Structure", "78961009", None)),
        ("Kidney_R", ("Anatomical Structure", "64033007", "24028007")),
        ("left ventricle", ("Anatomical Structure", "87878005", None)),
        ("tumour", ("Morphologically Abnormal Structure", "108369006", None)),
        ("left thing", ("Tissue", "85756007", None)),
    ],
)
def test_names_get_snomed_codes(name, expected):
    meaning = meaning_of(name)
    assert (meaning.category.meaning, meaning.type.value, meaning.side and meaning.side.value) == expected
