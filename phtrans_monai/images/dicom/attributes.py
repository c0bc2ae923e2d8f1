"""Reading the few attributes that sorting and decoding need, at a fraction of the cost of a whole header."""

import logging
import math
import warnings
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pydicom import Dataset

# Anonymisers break the standard's rules for text in most files, which harms nothing here. pydicom says so twice.
warnings.filterwarnings("ignore", category=UserWarning, module="pydicom")
logging.getLogger("pydicom").addFilter(lambda record: record.levelno != logging.WARNING)

PIXEL_DATA, FLOAT_PIXEL_DATA = 0x7FE00010, 0x7FE00008
UNDEFINED_LENGTH = 0xFFFFFFFF

ENCODING = {  # as pydicom's decoders name these attributes
    "Rows": "rows",
    "Columns": "columns",
    "SamplesPerPixel": "samples_per_pixel",
    "PhotometricInterpretation": "photometric_interpretation",
    "PlanarConfiguration": "planar_configuration",
    "BitsAllocated": "bits_allocated",
    "BitsStored": "bits_stored",
    "PixelRepresentation": "pixel_representation",
}
TIMES = ("EchoNumbers", "TemporalPositionIdentifier", "TemporalPositionIndex", "TriggerTime", "AcquisitionNumber")
ATTRIBUTES = (
    *ENCODING,
    *TIMES,
    *("SOPClassUID", "SOPInstanceUID", "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
    *("Modality", "SeriesDescription", "SeriesNumber", "InstanceNumber", "ImageType", "Manufacturer"),
    *("NumberOfFrames", "ConcatenationUID", "RescaleSlope", "RescaleIntercept", "ReferencedSegmentNumber"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "SpacingBetweenSlices"),
)
GROUPS = (  # sequences whose first item holds some of the attributes above
    *("SharedFunctionalGroupsSequence", "PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"),
    *("PixelValueTransformationSequence", "FrameContentSequence", "SegmentIdentificationSequence"),
    "DetectorInformationSequence",
)
REFERENCES = ("ReferencedSeriesSequence", "SourceImageSequence", "ReferencedFrameOfReferenceSequence")
LISTS = ("PerFrameFunctionalGroupsSequence", "SegmentSequence", "StructureSetROISequence", "ROIContourSequence")


def read_up_to_pixels(path: Path) -> tuple["Dataset", int | None]:
    """The wanted attributes, and the `pixel_offset` of a header, which is None in a file without pixels."""
    from pydicom.dataelem import RawDataElement
    from pydicom.filereader import read_partial

    pixels = []

    def is_pixels(tag: int, representation: str | None, length: int) -> bool:
        if found := FLOAT_PIXEL_DATA <= int(tag) <= PIXEL_DATA:
            pixels.append((int(tag), 12 if representation else 8, length))
        return found

    with path.open("rb") as file:
        dataset = read_partial(file, is_pixels, force=True, specific_tags=_keywords())  # type: ignore[arg-type]
        element_start = file.tell()
    for element in dataset.values():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < UNDEFINED_LENGTH:
            raise EOFError("the file is truncated.")
    if not pixels:
        return dataset, None
    (tag, prefix, length), syntax = pixels[-1], transfer_syntax(dataset)
    is_plain = tag == PIXEL_DATA and length < UNDEFINED_LENGTH and syntax.is_little_endian and not syntax.is_deflated
    return dataset, element_start + prefix if is_plain else 0


def attributes_of(dataset: "Dataset") -> dict[str, Any]:
    """The attributes that have a value, with those of the standard's groups. Vendors' own groups are never entered."""
    found, grouped, keywords = {}, {}, _keywords()
    character_set = tuple(np.atleast_1d(dataset.original_character_set).tolist())
    for element in list(dataset.values()):
        keyword = keywords.get(tag := int(element.tag))
        if keyword in GROUPS:
            for item in (dataset[tag].value or ())[:1]:
                grouped.update(attributes_of(item))
        elif keyword and keyword not in REFERENCES + LISTS and element.value:
            found[keyword] = _decoded(tag, element.value, element.is_little_endian, character_set)  # type: ignore
    return {keyword: value for keyword, value in (found | grouped).items() if value != ""}


def transfer_syntax(dataset: "Dataset") -> Any:
    """The transfer syntax. A file without the usual preamble does not state it."""
    from pydicom import uid

    is_implicit, is_little_endian = dataset.original_encoding
    explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
    return dataset.file_meta.get("TransferSyntaxUID") or (uid.ImplicitVRLittleEndian if is_implicit else explicit)


@cache
def _keywords() -> dict[int, str]:
    from pydicom.datadict import keyword_dict

    return {keyword_dict[keyword]: keyword for keyword in (*ATTRIBUTES, *GROUPS, *REFERENCES, *LISTS)}


@lru_cache(maxsize=4096)
def _decoded(tag: int, stored: bytes, is_little_endian: bool, character_set: tuple[str, ...]) -> Any:
    """A value as text, a number or a tuple. The slices of a series share most values, so each is decoded once."""
    from pydicom.datadict import dictionary_VM, dictionary_VR
    from pydicom.dataelem import RawDataElement
    from pydicom.multival import MultiValue
    from pydicom.values import convert_value

    representation = dictionary_VR(tag)
    element = RawDataElement(tag, representation, len(stored), stored, 0, False, is_little_endian)  # type: ignore
    value = convert_value(representation, element, list(filter(None, character_set)))
    parts = list(value) if isinstance(value, MultiValue | list) else [value]
    if parts in ([""], [None]):
        return ""
    if representation in ("DS", "IS"):
        parts = [float(part) if isinstance(part, int | float) else math.nan for part in parts]
    parts = [part.strip() if isinstance(part, str) else part for part in parts]
    return tuple(parts) if len(parts) > 1 and dictionary_VM(tag) != "1" else parts[0]
