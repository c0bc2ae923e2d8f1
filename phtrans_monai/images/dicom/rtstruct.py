"""Writing a mask as the contours of an RT Structure Set."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nibabel.affines import apply_affine
from PIL import ImageColor
from scipy.ndimage import find_objects

from ...base.colours import colour_at
from .codes import meaning_of
from .geometry import Slice, plane_affine
from .headers import RTSTRUCT
from .polygons import trace
from .sources import (
    DESCRIPTION,
    Source,
    by_series,
    identity,
    image_reference,
    item,
    long_string,
    require_source,
    save,
    source_of,
)

if TYPE_CHECKING:
    from pydicom import Dataset

SERIES_NUMBER = 9002  # viewers list it after the scanner's series
DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"  # the class under which an RTSTRUCT refers to a study


def write_rtstruct(
    path: Path, labels: np.ndarray, scan: Path, names: Mapping[int, str], *, frame: int = 0, model: str = ""
) -> None:
    """Write an RTSTRUCT with an ROI for each label, numbered by its value. The arguments are those of `write_seg`."""
    import highdicom

    require_source(scan, contours=True)
    source, values = source_of(scan, labels, frame), sorted(filter(None, names))
    first, boxes = source.study, find_objects(source.labels, max(values))
    structures = highdicom.SOPClass(
        study_instance_uid=first.StudyInstanceUID,
        sop_class_uid=RTSTRUCT,
        modality="RTSTRUCT",
        series_number=SERIES_NUMBER,
        **identity(model),
    )  # in implicit VR, since explicit VR limits a contour to 64 kB
    structures.copy_patient_and_study_information(first)
    rois = [_roi(source, index, value, names[value], boxes[value - 1]) for index, value in enumerate(values)]
    descriptions, contours, observations = map(list, zip(*rois, strict=True))
    structures.update(
        item(
            OperatorsName=None,
            FrameOfReferenceUID=source.frame_of_reference,
            PositionReferenceIndicator=first.get("PositionReferenceIndicator"),
            StructureSetLabel="RESEARCH",
            StructureSetDescription=DESCRIPTION,
            StructureSetDate=structures.InstanceCreationDate,
            StructureSetTime=structures.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[_referenced_frame_of_reference(source)],
            StructureSetROISequence=descriptions,
            ROIContourSequence=contours,
            RTROIObservationsSequence=observations,
        )
    )
    save(structures, path)


def _referenced_frame_of_reference(source: Source) -> "Dataset":
    series = [
        item(SeriesInstanceUID=uid, ContourImageSequence=list(map(image_reference, slices)))
        for uid, slices in by_series(source.slices).items()
    ]
    study = item(
        ReferencedSOPClassUID=DETACHED_STUDY,
        ReferencedSOPInstanceUID=source.study.StudyInstanceUID,
        RTReferencedSeriesSequence=series,
    )
    return item(FrameOfReferenceUID=source.frame_of_reference, RTReferencedStudySequence=[study])


def _roi(source: Source, index: int, value: int, name: str, box: tuple[slice, ...] | None) -> tuple["Dataset", ...]:
    """An ROI's items in the three lists of an RTSTRUCT. `box` bounds its voxels, if it has any."""
    from highdicom.sr import CodedConcept

    meaning = meaning_of(name)
    code = CodedConcept.from_code(meaning.type)
    if meaning.side:
        code.SegmentedPropertyTypeModifierCodeSequence = [CodedConcept.from_code(meaning.side)]
    description = item(
        ROINumber=value,
        ROIName=long_string(name),
        ReferencedFrameOfReferenceUID=source.frame_of_reference,
        ROIGenerationAlgorithm="AUTOMATIC",
    )
    contours = item(
        ReferencedROINumber=value,
        ROIDisplayColor=list(ImageColor.getrgb(colour_at(index))),
        ContourSequence=_contours(source, value, box) if box else [],
    )
    observation = item(
        ObservationNumber=value,
        ReferencedROINumber=value,
        SegmentedPropertyCategoryCodeSequence=[CodedConcept.from_code(meaning.category)],
        RTROIIdentificationCodeSequence=[code],
        RTROIInterpretedType="ORGAN" if meaning.category.meaning == "Anatomical Structure" else None,
        ROIInterpreter=None,
    )
    return description, contours, observation


def _contours(source: Source, value: int, box: tuple[slice, ...]) -> list["Dataset"]:
    contours = []
    for index in range(box[2].start, box[2].stop):
        one = source.slices[index]
        affine = plane_affine(one.frame)
        for polygon in trace(source.labels[box[0], box[1], index] == value):
            points = apply_affine(affine, np.pad(polygon + [side.start for side in box[:2]], [(0, 0), (0, 1)]))
            contours.append(_contour(points, one))
    return contours


def _contour(points: np.ndarray, plane: Slice) -> "Dataset":
    contour = item(
        ContourImageSequence=[image_reference(plane)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # Given as bytes, since pydicom would make an object of each number. Implicit VR stores both alike.
    text = "\\".join(f"{number:.8g}" for number in points.round(5).ravel().tolist()).encode()
    contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
    return contour
