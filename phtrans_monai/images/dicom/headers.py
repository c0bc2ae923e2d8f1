"""What one DICOM file says about itself. A header is parsed once, and again only when its file changes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...base.errors import UserError
from ..limits import reading
from .attributes import ENCODING, REFERENCES, TIMES, attributes_of, read_up_to_pixels, transfer_syntax

if TYPE_CHECKING:
    from pydicom import Dataset

STORAGE = "1.2.840.10008.5.1.4.1.1."
RTSTRUCT, SLIDE, SECONDARY_CAPTURE = STORAGE + "481.3", STORAGE + "77.1.6", STORAGE + "7"
SEG = (STORAGE + "66.4", STORAGE + "66.7")
RADIOGRAPHS, MOVING_PICTURES = ("CR", "DX", "MG", "IO", "PX"), ("US", "XA", "RF", "ES")
MOSAICS = {"MOSAIC", "VFRAME"}  # the image types of Siemens and of United Imaging
AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class Kind(Enum):
    SLICE = auto()  # a part of a scan, which other files complete
    VOLUME = auto()  # a whole scan of many frames
    PICTURE = auto()  # a radiograph, an ultrasound frame or a screenshot
    CLIP = auto()  # a film of pictures
    LABELS = auto()  # DICOM-SEG or RTSTRUCT
    OTHER = auto()  # a report, a dose, a DICOMDIR and the like
    DAMAGED = auto()


class Frame(NamedTuple):
    """One plane of pixels. Positions and directions are in DICOM's LPS millimetres."""

    position: tuple[float, ...] | None
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]  # between rows, then between columns
    thickness: float
    interval: float  # SpacingBetweenSlices, or 0
    slope: float
    intercept: float
    time: tuple[float, ...]  # orders the frames at one position
    segment: int  # in a DICOM-SEG


@dataclass(frozen=True, slots=True, eq=False)
class Header:
    """The attributes by which a file is sorted and decoded. Missing text is empty."""

    path: Path
    kind: Kind
    problem: str = ""  # why it cannot be read
    sop_class: str = ""
    uid: str = ""
    patient: str = ""
    study: str = ""
    series: str = ""
    frame_of_reference: str = ""
    modality: str = ""
    description: str = ""
    manufacturer: str = ""
    series_number: str = ""
    instance: float = 0
    image_type: tuple[str, ...] = ()
    frames: tuple[Frame, ...] = ()
    syntax: Any = None  # pydicom's UID of the transfer syntax
    encoding: Mapping[str, Any] = field(default_factory=dict)
    pixel_offset: int = 0  # where uncompressed little-endian pixels start in the file, and otherwise 0
    segments: Mapping[int, str] = field(default_factory=dict)  # the names of a label file's segments, by number
    references: frozenset[str] = frozenset()  # the UIDs of what those were drawn on

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of columns and of rows."""
        return self.encoding["columns"], self.encoding["rows"]

    @property
    def is_coloured(self) -> bool:
        return not self.encoding["photometric_interpretation"].startswith("MONOCHROME")


def read_header(path: Path) -> Header:
    """The header of a file. One that cannot be parsed is `DAMAGED`, and its `problem` says why."""
    try:
        with reading(path, "DICOM"):
            status = path.stat()
            return _parse(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns))
    except UserError as error:
        return Header(path, Kind.DAMAGED, str(error))


def read_dataset(header: Header, *, pixels: bool = True) -> "Dataset":
    """The whole file, as pydicom reads it."""
    import pydicom

    dataset = pydicom.dcmread(header.path, force=True, stop_before_pixels=not pixels)
    dataset.file_meta.TransferSyntaxUID = header.syntax
    return dataset


def require_readable(headers: Iterable[Header]) -> None:
    if problem := next((header.problem for header in headers if header.problem), ""):
        raise UserError(problem)


def closed_contours(dataset: "Dataset") -> dict[int, list["Dataset"]]:
    """The contours of an RTSTRUCT that enclose an area, by the number of their ROI. Points and lines have none."""
    contours: dict[int, list[Dataset]] = {}
    for roi in dataset.ROIContourSequence:
        for contour in roi.get("ContourSequence") or ():
            if contour.get("ContourGeometricType", "CLOSED").startswith("CLOSED"):
                contours.setdefault(int(roi.ReferencedROINumber), []).append(contour)
    return contours


@lru_cache(maxsize=2**17)
def _parse(path: Path, version: tuple[int, ...]) -> Header:
    dataset, pixel_offset = read_up_to_pixels(path)
    tags = attributes_of(dataset)
    sop_class = tags.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID", "")
    is_labels = sop_class in (*SEG, RTSTRUCT)
    has_pixels = pixel_offset is not None and "Rows" in tags and "Columns" in tags
    frames = _frames(dataset, tags) if has_pixels else ()
    kind = _kind(sop_class, tags, frames)
    image_type = tuple(np.atleast_1d(tags.get("ImageType", ())).tolist())
    return Header(
        path,
        kind,
        problem=_problem(path, kind, sop_class, image_type),
        sop_class=sop_class,
        uid=tags.get("SOPInstanceUID", ""),
        patient=str(tags.get("PatientID", "")),
        study=tags.get("StudyInstanceUID", ""),
        series=tags.get("SeriesInstanceUID", ""),
        frame_of_reference=tags.get("FrameOfReferenceUID", ""),
        modality=tags.get("Modality", ""),
        description=str(tags.get("SeriesDescription", "")),
        manufacturer=str(tags.get("Manufacturer", "")),
        series_number=f"{tags['SeriesNumber']:.0f}" if "SeriesNumber" in tags else "",
        instance=_number(tags, "InstanceNumber"),
        image_type=image_type,
        frames=frames,
        syntax=transfer_syntax(dataset),
        encoding=_encoding(*(tags.get(keyword) for keyword in ENCODING)),
        pixel_offset=pixel_offset or 0,
        segments=_segments(dataset, sop_class) if is_labels else {},
        references=_references(dataset) if is_labels else frozenset(),
    )


def _number(tags: Mapping[str, Any], keyword: str) -> float:
    """An attribute that the scan can do without, or 0."""
    value = tags.get(keyword, 0)
    return value if isinstance(value, int | float) and math.isfinite(value) else 0


def _frames(dataset: "Dataset", tags: dict[str, Any]) -> tuple[Frame, ...]:
    """Frames without positions of their own follow each other along their normal, unless they are a film."""
    count = int(tags.get("NumberOfFrames") or 1)
    groups = [tags | attributes_of(group) for group in dataset.get("PerFrameFunctionalGroupsSequence") or ()]
    if groups and len(groups) != count:
        raise ValueError(f"it claims {count} frames, but describes {len(groups)}.")
    if count > 2**20:
        raise ValueError(f"it claims {count:,} frames, and a file may have {2**20:,}.")
    frames = [_frame(group) for group in groups] or [_frame(tags)] * count
    first = frames[0]
    has_own_positions = all(group.get("ImagePositionPatient") for group in groups or [{}])
    is_film = not first.interval and (tags.get("Modality") in MOVING_PICTURES or tags.get("SamplesPerPixel") == 3)
    if count == 1 or has_own_positions or is_film or tags.get("SOPClassUID") in SEG:
        return tuple(frames)
    step = np.cross(first.orientation[:3], first.orientation[3:]) * (first.interval or 1)
    positions = np.add(first.position or 0, np.outer(range(count), step)).tolist()
    return tuple(frame._replace(position=tuple(position)) for frame, position in zip(frames, positions, strict=True))


def _frame(tags: Mapping[str, Any]) -> Frame:
    position, orientation = tags.get("ImagePositionPatient"), tags.get("ImageOrientationPatient", AXIAL)
    spacing = tags.get("PixelSpacing", (1.0, 1.0))
    spacing = spacing if isinstance(spacing, tuple) else (spacing, spacing)
    slope, intercept = tags.get("RescaleSlope") or 1.0, tags.get("RescaleIntercept", 0.0)
    numbers = np.hstack([position or (0, 0, 0), orientation, spacing, slope, intercept])
    if len(numbers) != 13 or not np.isfinite(numbers).all():
        raise ValueError("its position, orientation, pixel spacing or rescaling is not a valid list of numbers.")
    thickness, interval = _number(tags, "SliceThickness"), _number(tags, "SpacingBetweenSlices")
    time = tuple(_number(tags, keyword) for keyword in (*TIMES, "InstanceNumber"))
    segment = tags.get("ReferencedSegmentNumber", 0)
    return Frame(position, orientation, spacing, thickness, interval, slope, intercept, time, segment)


def _kind(sop_class: str, tags: Mapping[str, Any], frames: tuple[Frame, ...]) -> Kind:
    from pydicom.uid import UID

    if sop_class == RTSTRUCT or (frames and sop_class in SEG):
        return Kind.LABELS
    if not frames:
        is_image = not sop_class or sop_class in SEG or "Image Storage" in UID(sop_class).name
        return Kind.DAMAGED if is_image else Kind.OTHER
    if sop_class.startswith(STORAGE + "481."):  # doses and portal images
        return Kind.OTHER
    if len(frames) == 1:
        return Kind.SLICE if frames[0].position and tags.get("Modality") not in RADIOGRAPHS else Kind.PICTURE
    is_one_plane = len({frame.position for frame in frames}) == 1
    if is_one_plane and (not frames[0].position or tags.get("Modality") in MOVING_PICTURES):
        return Kind.CLIP
    return Kind.SLICE if is_one_plane or "ConcatenationUID" in tags else Kind.VOLUME


def _problem(path: Path, kind: Kind, sop_class: str, image_type: tuple[str, ...]) -> str:
    if kind is Kind.DAMAGED:
        return f"Cannot read {path} as DICOM: it ends before its pixels. Copy the file again, or remove it."
    if MOSAICS.intersection(image_type):
        return f"{path} is a mosaic of many slices in one picture. Convert it to NIfTI with dcm2niix."
    if sop_class == SLIDE:
        return f"{path} is a tiled microscope slide. Export the regions to segment as PNG or TIFF pictures."
    return ""


@lru_cache
def _encoding(*values: Any) -> Mapping[str, Any]:
    given = {name: value for name, value in zip(ENCODING.values(), values, strict=True) if value is not None}
    bits = given.get("bits_allocated", 8)
    plain = {"samples_per_pixel": 1, "photometric_interpretation": "MONOCHROME2", "pixel_representation": 0}
    return plain | {"planar_configuration": 0, "bits_allocated": bits, "bits_stored": bits} | given


def _segments(dataset: "Dataset", sop_class: str) -> dict[int, str]:
    if sop_class == RTSTRUCT:
        areas = closed_contours(dataset)
        names = {int(roi.ROINumber): roi.get("ROIName") for roi in dataset.StructureSetROISequence}
        names = {number: name for number, name in names.items() if number in areas}
    else:
        names = {int(segment.SegmentNumber): _segment_name(segment) for segment in dataset.SegmentSequence}
        names.pop(0, None)  # the background of a label map
    return {number: " ".join(str(name or f"segment {number}").split()) for number, name in names.items()}


def _segment_name(segment: "Dataset") -> str:
    codes = segment.get("SegmentedPropertyTypeCodeSequence") or [{}]
    return segment.get("SegmentLabel") or codes[0].get("CodeMeaning", "")


def _references(dataset: "Dataset") -> frozenset[str]:
    items = [item for keyword in REFERENCES for item in dataset.get(keyword) or ()]
    return frozenset(str(element.value) for item in items for element in item.iterall() if element.VR == "UI")
