"""DICOM: sorting a tree into series, reading scans and their labels, and writing masks as DICOM-SEG and RTSTRUCT.

pydicom and highdicom are imported only when a DICOM file is met.
"""

from .headers import Header
from .labels import Fit, fit, read_labels_on, read_names
from .paths import ENDINGS, is_dicom, is_picture, is_segmentation, is_series, patient_id, sort_tree, source_files
from .rtstruct import write_rtstruct
from .scans import read_grid, read_image, read_labels, slice_boxes, slice_files
from .seg import write_seg
from .sorting import Contents, Series
from .sources import read_mark, require_source

__all__ = [
    "ENDINGS",
    "Contents",
    "Fit",
    "Header",
    "Series",
    "fit",
    "is_dicom",
    "is_picture",
    "is_segmentation",
    "is_series",
    "patient_id",
    "read_grid",
    "read_image",
    "read_labels",
    "read_labels_on",
    "read_mark",
    "read_names",
    "require_source",
    "slice_boxes",
    "slice_files",
    "sort_tree",
    "source_files",
    "write_rtstruct",
    "write_seg",
]
