"""What DICOM-SEG and RTSTRUCT files share: the slices that they refer to, and how they name their maker."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...base.errors import UserError
from ...base.files import atomic
from .geometry import Slice, stack_up
from .headers import SECONDARY_CAPTURE, Kind, read_dataset, read_header
from .paths import is_dicom, is_segmentation, is_series, series_at

if TYPE_CHECKING:
    from pydicom import Dataset

MANUFACTURER = "phtrans-monai"
DESCRIPTION = "Automatic segmentation, for research only"


@dataclass(frozen=True)
class Source:
    """A scan with its mask.

    Attributes:
        slices: In order. A picture is one slice.
        labels: The mask on those slices, as (columns, rows, slices).
        study: The attributes of one of its files, for those of the patient and the study.
        frame_of_reference: Its UID, which is empty for a picture.
    """

    slices: Sequence[Slice]
    labels: np.ndarray
    study: "Dataset"
    frame_of_reference: str


def require_source(scan: Path, contours: bool = False) -> None:
    """Refuse a scan to which no DICOM-SEG can refer or, with `contours`, no RTSTRUCT."""
    flag = "--rtstruct" if contours else "--dicom-seg"
    if not (is_dicom(scan) or is_series(scan)):
        raise UserError(f"{flag} refers to the images of a DICOM series, but {scan} is none. Leave out {flag}.")
    series = series_at(scan)
    if series.first.kind is Kind.CLIP or (contours and series.first.kind is Kind.PICTURE):
        raise UserError(f"{scan} has no position in the patient, which {flag} needs. Leave out {flag}.")
    for header in series.headers:
        if not (header.uid and header.sop_class and header.series and header.study):
            raise UserError(
                f"{header.path} lacks the UID of its study, series, class or instance, so that {flag} cannot refer "
                "to it. Export the scan again with its UIDs."
            )


def read_mark(path: Path) -> str:
    """The name of this program for a DICOM-SEG or RTSTRUCT that it wrote, and otherwise nothing."""
    return MANUFACTURER if is_segmentation(path) and read_header(path).manufacturer == MANUFACTURER else ""


def source_of(scan: Path, labels: np.ndarray, frame: int) -> Source:
    """One phase of a scan with the `labels` on its grid."""
    from pydicom.uid import generate_uid

    series = series_at(scan)
    study = read_dataset(series.first, pixels=False)
    study.decode()  # its text will be written in another character set
    study.SOPClassUID = SECONDARY_CAPTURE  # highdicom copies by the modules of a class, and knows no private ones
    if series.first.kind is Kind.PICTURE:
        return Source([Slice(series.first, 0)], labels, study, "")
    stack = stack_up(series.headers, scan)
    uid = series.first.frame_of_reference or generate_uid(entropy_srcs=[series.first.series])
    return Source(stack.phases[frame], stack.labels_on_slices(labels), study, uid)


def image_reference(one: Slice) -> "Dataset":
    """The item that refers to a slice."""
    header = one.header
    number = {"ReferencedFrameNumber": one.number + 1} if len(header.frames) > 1 else {}
    return item(ReferencedSOPClassUID=header.sop_class, ReferencedSOPInstanceUID=header.uid, **number)


def by_series(slices: Iterable[Slice]) -> dict[str, list[Slice]]:
    """Slices by their series UID, of which a scan may have several."""
    groups: dict[str, list[Slice]] = {}
    for one in slices:
        groups.setdefault(one.header.series, []).append(one)
    return groups


def identity(model: str) -> dict[str, Any]:
    """The arguments that make a new series of one file, by this program."""
    from pydicom.uid import generate_uid

    return {
        "series_instance_uid": generate_uid(prefix=None),
        "sop_instance_uid": generate_uid(prefix=None),
        "instance_number": 1,
        "series_description": DESCRIPTION,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": long_string(model) or MANUFACTURER,
        "software_versions": version(),
        "device_serial_number": "0",
        "specific_character_set": "ISO_IR 192",  # UTF-8
    }


def version() -> str:
    """The version of this program."""
    try:
        return metadata.version(MANUFACTURER)
    except metadata.PackageNotFoundError:  # an exported bundle carries a copy of the code
        return "exported"


def long_string(name: str) -> str:
    """A name as DICOM's long string allows it: 64 bytes, without backslashes or control characters."""
    return re.sub(r"[\\\s\x00-\x1f\x7f]+", " ", name).strip().encode()[:64].decode(errors="ignore")


def item(**attributes: Any) -> "Dataset":
    """A data set of the given attributes, without sequences that have no item."""
    from pydicom import Dataset

    dataset = Dataset()
    for keyword, value in attributes.items():
        if value != []:
            setattr(dataset, keyword, value)
    return dataset


def save(dataset: "Dataset", path: Path) -> None:
    """Write a DICOM file, whole or not at all."""
    with atomic(path) as partial:
        dataset.save_as(partial, enforce_file_format=True)
