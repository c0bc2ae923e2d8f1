import shutil

import numpy as np
import pytest
from pydicom.uid import SecondaryCaptureImageStorage

from phtrans_monai.base.errors import UserError
from phtrans_monai.datasets.dicom_trees import dicom_tree, find_series
from phtrans_monai.images import dicom, files
from phtrans_monai.images.dicom import paths

BOX = [(2, 5, 1, 3, 6)]


def study(make, patient="p1"):
    """A CT, a PET with other slices and an MRI, whose voxels start with 1, 2 and 3."""
    own = {"PatientID": patient, "StudyInstanceUID": f"1.{patient[1:]}"}
    kinds = [("CT", "Abdomen 3.0", None), ("PT", "PET CT corrected", [1, 5, 9, 13, 17, 21]), ("MR", "t1 tra", None)]
    return [
        make.slices(
            make.voxels * 0 + number,
            heights,
            Modality=modality,
            SeriesDescription=description,
            SeriesNumber=number,
            SeriesInstanceUID=f"2.{patient[1:]}.{number}",
            **own,
        )
        for number, (modality, description, heights) in enumerate(kinds, 1)
    ]


@pytest.mark.parametrize("folders", [1, 4])
def test_series_are_sorted_out_of_mixed_folders(tmp_path, make, folders):
    images = [dataset for patient in ("p1", "p2") for series in study(make, patient) for dataset in series]
    planes = [[1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]]
    images += [one for plane in planes for one in make.slices(ImageOrientationPatient=plane, Modality="MR")[:2]]
    images += [make.image(make.voxels[0], SOPClassUID=SecondaryCaptureImageStorage), images[0]]
    for index, dataset in enumerate(images):
        make.save_all([dataset], tmp_path / f"DIR{index % folders if index < 36 else 0}")
    found = find_series(tmp_path)
    kinds = ["CT1_Abdomen_3_0", "PT2_PET_CT_corrected", "MR3_t1_tra"]
    assert list(found.scans) == [f"{patient}_{kind}" for patient in ("p1", "p2") for kind in kinds]
    reasons = sorted(reason for _, reason in found.passed_over)
    assert reasons == ["a copy of a slice", *["a localiser"] * 6, "a screenshot"]
    paths._files_of_series.clear()  # as in a worker process
    for index, (path,) in enumerate(found.scans.values()):
        image = files.read_image([path])
        assert image.data.shape == (1, 13, 11, 6) and (image.data == index % 3 + 1).all()
        assert files.is_scan(path) and len(files.source_files(path)) == 6
        assert dicom.patient_id(path) == f"p{index // 3 + 1}"


def test_series_are_chosen_by_modality_or_description_and_form_channels(tmp_path, make):
    for name, series in zip("abc", study(make), strict=True):
        make.save_all(series, tmp_path / name / "image")
    make.save_all(study(make, "p2")[0], tmp_path / "d")
    chosen = {text: list(find_series(tmp_path, [text]).scans) for text in ("ct", "PET", "MR TRA", "corrected")}
    assert chosen == {"ct": ["a_image", "d"], "PET": ["b_image"], "MR TRA": ["c_image"], "corrected": ["b_image"]}
    found = find_series(tmp_path, ["CT", "PT"])
    assert found.scans == {"a_image": (tmp_path / "a/image", tmp_path / "b/image")}
    assert "0 series for 'PT'" in dict(found.passed_over)[tmp_path / "d"]
    with pytest.raises(UserError, match=r"(?s)matches --series 'flair'.*MR 3 't1 tra'"):
        find_series(tmp_path, ["flair"])


def test_folders_of_other_scans_under_one_uid_stay_apart(tmp_path, make):
    make.save_all(make.slices(), tmp_path / "a")
    make.save_all(make.slices(make.voxels[..., :4] + 1, [1, 4, 7, 10]), tmp_path / "b")
    assert find_series(tmp_path).scans == {"a": (tmp_path / "a",), "b": (tmp_path / "b",)}


def test_unnumbered_slices_in_two_folders_are_one_scan(tmp_path, make):
    for index, dataset in enumerate(make.slices()):
        del dataset.InstanceNumber
        make.save_all([dataset], tmp_path / f"part{index // 3}")
    (scan,) = find_series(tmp_path).scans.values()
    np.testing.assert_array_equal(files.read_image(scan).data[0], make.voxels)


def test_labels_go_to_their_series_by_reference_or_else_by_position(tmp_path, make):
    for patient in ("p1", "p2"):
        for name, series in zip(("CT", "PET", "MR"), study(make, patient), strict=True):
            make.save_all(series, tmp_path / patient / name / "image")
    make.save(make.rtstruct({"Liver": BOX, "GTV": BOX}, "2.1.1"), tmp_path / "elsewhere/RS1")
    make.save(make.rtstruct({"GTV": BOX, "liver": BOX}, "9.9", PatientID="p2"), tmp_path / "p2/CT/mask/RS2")
    make.save(make.rtstruct({"hot": [(2, 5, 1, 3, 9), (2, 5, 1, 3, 13)]}, "9.9"), tmp_path / "elsewhere/RS3")
    (fault,) = dicom_tree(tmp_path).faults
    assert "Choose --series CT or --series PET" in fault
    dataset = dicom_tree(tmp_path, ["CT"])
    cases = [(case.id, case.patient, case.label.name) for case in dataset.cases]
    assert cases == [("p1_CT_image", "p1", "RS1"), ("p2_CT_image", "p2", "RS2")]
    assert [name.lower() for name in dataset.label_names.values()] == ["gtv", "liver"]
    assert (dataset.modalities, dataset.faults) == (("CT",), [])
    assert [case.label.name for case in dicom_tree(tmp_path, ["PET"]).cases] == ["RS3"]
    assert "No labelled series" in dicom_tree(tmp_path, ["MR"]).faults[0]


def test_folders_of_the_split_give_the_roles_and_series_of_one_modality_keep_their_names(tmp_path, make):
    for number, side in enumerate(["train", "Test"], start=1):
        own = {"PatientID": f"p{number}", "StudyInstanceUID": f"1.{number}", "Modality": "MR"}
        for index, name in enumerate(["t1", "t2"]):
            series = make.slices(SeriesInstanceUID=f"2.{number}.{index}", SeriesDescription=name, **own)
            make.save_all(series, tmp_path / side / name)
        make.save(make.rtstruct({"GTV": BOX}, f"2.{number}.0", PatientID=f"p{number}"), tmp_path / side / "RS")
    dataset = dicom_tree(tmp_path, ["t2", "t1"])
    assert {case.patient: case.role for case in dataset.cases} == {"p1": "train", "p2": "test"}
    assert dataset.modalities == ("t2", "t1")


def test_patients_of_one_anonymous_id_are_told_by_study(tmp_path, make):
    for number in (1, 2):
        make.save_all(make.slices(StudyInstanceUID=f"1.{number}", SeriesInstanceUID=f"2.{number}"), tmp_path)
        make.save_all([make.rtstruct({"liver": BOX}, f"2.{number}")], tmp_path)
    cases = dicom_tree(tmp_path).cases
    assert len({case.id for case in cases}) == 2 and [case.patient for case in cases] == ["1.1", "1.2"]


def test_doubtful_labels_are_faults_and_our_predictions_are_no_truth(tmp_path, make):
    ct, _, mr = (make.save_all(series, tmp_path / name) for name, series in zip("abc", study(make), strict=True))
    assert not dicom_tree(tmp_path).cases and not dicom_tree(tmp_path).faults
    for write in (dicom.write_seg, dicom.write_rtstruct):
        write(tmp_path / f"out/{write.__name__}.dcm", np.uint8(make.voxels > 0), mr, {1: "liver"})
    assert [[mask.path.name for mask in case.masks] for case in dicom_tree(tmp_path).cases] == [["write_seg.dcm"]]
    first = make.save(make.rtstruct({"liver": BOX}, "2.1.1"), tmp_path / "RS1.dcm")
    shutil.copy(first, tmp_path / "RS1 copy.dcm")
    dataset = dicom_tree(tmp_path)
    assert [case.images for case in dataset.cases] == [(ct,)] and not dataset.faults
    for message, structures in {
        "several versions of liver": make.rtstruct({"Liver": BOX}, "2.1.1"),
        "A label without an image": make.rtstruct({"liver": BOX}, "9.9", PatientID="p7"),
        "alike. Choose one with --series": make.rtstruct({"spleen": BOX}, "9.9"),
    }.items():
        second = make.save(structures, tmp_path / "RS2.dcm")
        (fault,) = dicom_tree(tmp_path).faults
        assert message in fault and "RS2.dcm" in fault
    second.write_bytes(second.read_bytes()[:-30])
    assert "RS2.dcm" in dicom_tree(tmp_path).faults[0]
