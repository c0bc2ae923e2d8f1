"""Writing a mask as a DICOM-SEG."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ImageColor

from ...base.colours import colour_at
from .codes import meaning_of
from .geometry import Slice
from .headers import SECONDARY_CAPTURE
from .sources import (
    DESCRIPTION,
    MANUFACTURER,
    Source,
    by_series,
    identity,
    image_reference,
    item,
    long_string,
    require_source,
    save,
    source_of,
    version,
)

if TYPE_CHECKING:
    from pydicom import Dataset

SERIES_NUMBER = 9001  # viewers list it after the scanner's series
UNKNOWN = (  # highdicom asks for these, and the scan's own values then take their place
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
LOSSY = ("LossyImageCompressionRatio", "LossyImageCompressionMethod")


def write_seg(
    path: Path, labels: np.ndarray, scan: Path, names: Mapping[int, str], *, frame: int = 0, model: str = ""
) -> None:
    """Write a binary DICOM-SEG, whose segments are numbered from 1 in the order of their label values.

    Args:
        path: The file to write.
        labels: The label map, on the grid of `scan`.
        scan: The DICOM series or picture that was segmented.
        names: The name of each label value. Other values are not written.
        frame: The phase of a 4D series to which the labels belong.
        model: The name of the model, for the file's description of its algorithm.
    """
    import highdicom

    require_source(scan)
    source, values = source_of(scan, labels, frame), sorted(filter(None, names))
    numbers = np.zeros(max(*values, int(labels.max())) + 1, np.min_scalar_type(len(values)))
    numbers[values] = range(1, len(values) + 1)
    filled = np.flatnonzero(source.labels.any(axis=(0, 1))).tolist()
    kept = range(filled[0], filled[-1] + 1) if filled else range(1)  # a file needs a frame, even an empty one
    segmentation = highdicom.seg.Segmentation(
        source_images=_stand_ins(source, kept),
        pixel_array=numbers[source.labels.T[kept.start : kept.stop]],
        segmentation_type="BINARY",
        omit_empty_frames=bool(filled),
        segment_descriptions=[_segment(index, names[value], model) for index, value in enumerate(values)],
        content_label="RESEARCH",
        content_description=DESCRIPTION,
        content_qualification="RESEARCH",
        series_number=SERIES_NUMBER,
        **identity(model),
    )
    segmentation.setdefault("ContentCreatorName", None)
    if not source.frame_of_reference:
        segmentation.PatientOrientation = source.study.get("PatientOrientation")
    segmentation.copy_patient_and_study_information(source.study)
    _refer_to_slices(segmentation, source)
    save(segmentation, path)


def _stand_ins(source: Source, indices: Sequence[int]) -> list["Dataset"]:
    """A plain image for each of these slices, whose UID ends in its index.

    highdicom takes only sources that keep the standard to the letter: one series UID, one multi-frame file, and
    orientations that agree to the last digit. Real scans often do not.
    """
    header, frame = source.slices[0].header, source.slices[0].frame
    common = {
        **dict.fromkeys(UNKNOWN),
        "SOPClassUID": SECONDARY_CAPTURE,
        "StudyInstanceUID": header.study,
        "SeriesInstanceUID": header.series,
        "Columns": header.size[0],
        "Rows": header.size[1],
        "LossyImageCompression": source.study.get("LossyImageCompression") or "00",
    }
    common |= {keyword: source.study[keyword].value for keyword in LOSSY if keyword in source.study}
    if not source.frame_of_reference:
        return [item(SOPInstanceUID="1.0", **common)]
    positions = np.array([one.frame.position for one in source.slices], float)
    steps = np.diff(positions @ np.cross(frame.orientation[:3], frame.orientation[3:])).tolist() or [1]
    step = np.mean(steps) if np.ptp(steps) < np.mean(steps) / 2 else np.quantile(steps, 0.25, method="lower")
    common |= {
        "FrameOfReferenceUID": source.frame_of_reference,
        "ImageOrientationPatient": _decimals(frame.orientation),
        "PixelSpacing": _decimals(frame.spacing),
        "SliceThickness": _decimals([frame.thickness or step]),
        "SpacingBetweenSlices": _decimals([step]),
    }
    return [item(SOPInstanceUID=f"1.{i}", ImagePositionPatient=_decimals(positions[i]), **common) for i in indices]


def _decimals(numbers: Iterable[float]) -> list[str]:
    from pydicom.valuerep import format_number_as_ds

    return [format_number_as_ds(float(number)) for number in numbers]


def _refer_to_slices(segmentation: "Dataset", source: Source) -> None:
    """Put the real slices in the place of their stand-ins."""
    groups = segmentation.PerFrameFunctionalGroupsSequence
    references = [group.DerivationImageSequence[0].SourceImageSequence[0] for group in groups]
    indices = [int(reference.ReferencedSOPInstanceUID.removeprefix("1.")) for reference in references]
    for reference, index in zip(references, indices, strict=True):  # segments on one slice share their item
        reference.update(image_reference(source.slices[index]))

    def files(slices: Iterable[Slice]) -> list["Dataset"]:
        headers = dict.fromkeys(one.header for one in slices)
        return [item(ReferencedSOPClassUID=one.sop_class, ReferencedSOPInstanceUID=one.uid) for one in headers]

    segmentation.SourceImageSequence = files(source.slices)
    segmentation.ReferencedSeriesSequence = [
        item(SeriesInstanceUID=uid, ReferencedInstanceSequence=files(slices))
        for uid, slices in by_series(source.slices).items()
    ]


def _segment(index: int, name: str, model: str) -> Any:
    import highdicom
    from pydicom.sr.codedict import codes

    meaning = meaning_of(name)
    segment = highdicom.seg.SegmentDescription(
        segment_number=index + 1,
        segment_label=long_string(name),
        segmented_property_category=meaning.category,
        segmented_property_type=meaning.type,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            long_string(model) or MANUFACTURER, codes.DCM.ArtificialIntelligence, version()
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*ImageColor.getrgb(colour_at(index))),
    )
    if meaning.side:
        side = highdicom.sr.CodedConcept.from_code(meaning.side)
        segment.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [side]
    return segment
