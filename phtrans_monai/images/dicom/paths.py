"""From a path to the DICOM files that it names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...base.errors import UserError
from ...base.progress import listing
from .headers import Header, Kind, read_header, require_readable
from .sorting import SERIES_PREFIX, Contents, Series, sort_headers

ENDINGS = (".dcm", ".dicom", ".ima")
OTHER_ENDINGS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gz", ".nii", ".nrrd", ".mha")  # not worth opening

_files_of_series: dict[Path, list[Path]] = {}  # so that reading each series of a tree does not sort the tree again


def is_dicom(path: Path) -> bool:
    """Whether a path is a DICOM image, or names a series in a mixed folder. A damaged file counts."""
    return _names_series(path) or _kind(path) not in (None, Kind.LABELS, Kind.OTHER)


def is_picture(path: Path) -> bool:
    """Whether a file is a radiograph, an ultrasound frame or another image without a place in the patient."""
    return _kind(path) is Kind.PICTURE


def is_segmentation(path: Path) -> bool:
    """Whether a file is a DICOM-SEG or an RTSTRUCT."""
    return _kind(path) is Kind.LABELS


def is_series(folder: Path) -> bool:
    """Whether a folder holds the slices of a scan, and not whole scans, pictures or one slice of each study."""
    studies = set()
    for header in _headers(_files_in(folder)):
        if header.kind is Kind.SLICE:
            if (header.patient, header.study) in studies:
                return True
            studies.add((header.patient, header.study))
    return len(studies) == 1


def patient_id(path: Path) -> str:
    """The PatientID of a scan. It is empty if the scan has none, or is not DICOM."""
    files = source_files(path) if _names_series(path) or path.is_dir() else [path]
    return next((header.patient for header in _headers(files) if header.patient), "")


def source_files(path: Path) -> list[Path]:
    """Every file that reading `path` may open."""
    if not _names_series(path):
        return _files_in(path) if path.is_dir() else [path]
    if path.absolute() not in _files_of_series:
        sort_tree(path.parent)
    return _files_of_series.get(path.absolute(), [path])


def sort_tree(folder: Path) -> Contents:
    """Sort all DICOM files below a folder, but for hidden ones."""
    contents = sort_headers(_headers(_files_below(folder)))
    for series in contents.series:
        if series.path.name.startswith(SERIES_PREFIX):
            _files_of_series[series.path.absolute()] = [h.path.absolute() for h in (*series.headers, *series.damaged)]
    return contents


def series_at(path: Path) -> Series:
    """The one series that a path names, whose files are all readable."""
    if path.is_dir():
        found = sort_headers(_headers(_files_in(path))).series
        require_readable(header for series in found for header in (*series.headers, *series.damaged))
        if not found:
            raise UserError(f"{path} holds no DICOM images.")
        if len(found) > 1:
            raise UserError(
                f"{path} holds {len(found)} DICOM series: {listing(found)}. "
                "Choose one with --series, or put each in a folder of its own."
            )
        return found[0]
    headers = [read_header(file) for file in source_files(path)]
    require_readable(headers)
    if headers[0].kind in (Kind.LABELS, Kind.OTHER):
        raise UserError(f"{path} is a DICOM file of the modality {headers[0].modality or 'none'}, and not a scan.")
    return Series(path, headers)


def _names_series(path: Path) -> bool:
    return path.name.startswith(SERIES_PREFIX) and not path.exists()


def _kind(path: Path) -> Kind | None:
    return read_header(path).kind if _is_dicom_file(path) else None


def _headers(files: Iterable[Path]) -> Iterator[Header]:
    return map(read_header, filter(_is_dicom_file, files))


def _is_dicom_file(path: Path) -> bool:
    """Go by the ending or, since scanners give their files any ending or none, by the standard's prefix."""
    ending = path.suffix.lower()
    if ending in OTHER_ENDINGS or path.name.startswith(".") or not path.is_file():
        return False
    if ending in ENDINGS:
        return True
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return not ending[1:].isalpha()  # it may be a slice, and reading it will say what is wrong


def _files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def _files_below(folder: Path) -> Iterator[Path]:
    """In the order of their names, through links to folders, and each folder once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(files) if is_new)
