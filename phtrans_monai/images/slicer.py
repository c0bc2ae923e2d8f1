"""3D Slicer's segmentations: NRRD files with named segments, which may be cropped and lie in several layers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from PIL import ImageColor

from ..base.colours import colour_at
from ..base.errors import UserError
from . import itk
from .geometry import Grid, Volume
from .limits import checked_grid, reading

ENDING = ".seg.nrrd"
KIND = "a 3D Slicer segmentation"


@dataclass(frozen=True)
class Segment:
    name: str
    layer: int
    stored: int  # its value within that layer


def read_labels(path: Path) -> Volume:
    """Read the segments as one map, on the whole grid of their scan where the file records it."""
    layers, fields = itk.read_labels(path), itk.read_fields(path)
    with reading(path, KIND):
        segments = _segments(fields)
        if len(layers.data) > 1:
            layers = Volume(_flattened(layers.data, segments, path)[None], layers.affine)
        reference = _reference(fields, path)
    return layers.padded_to(reference) if reference else layers


def read_names(path: Path) -> dict[int, str]:
    with reading(path, KIND):
        return {value: segment.name for value, segment in _segments(itk.read_fields(path)).items()}


def write(path: Path, labels: np.ndarray, grid: Grid, names: Mapping[int, str], mark: str) -> None:
    fields = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for index, value in enumerate(sorted(filter(None, names))):
        colour = ImageColor.getrgb(colour_at(index))
        segment = {
            "ID": f"Segment_{value}",
            "Name": " ".join(names[value].split()),
            "Color": " ".join(f"{part / 255:.6g}" for part in colour),
            "LabelValue": str(value),
            "Layer": "0",
            "Extent": " ".join(f"0 {length - 1}" for length in grid.shape),
        }
        fields |= {f"Segment{index}_{key}": text for key, text in segment.items()}
    itk.write(path, labels, grid, mark, fields)


def _segments(fields: Mapping[str, str]) -> dict[int, Segment]:
    """Key the segments by their stored value or, where layers use the same ones, by their place in Slicer's list."""
    segments = [
        Segment(
            fields[f"Segment{index}_Name"],
            int(fields.get(f"Segment{index}_Layer", index)),  # until Slicer 4.10, each had a layer of its own
            int(fields.get(f"Segment{index}_LabelValue", 1)),
        )
        for index in takewhile(lambda index: f"Segment{index}_Name" in fields, count())
    ]
    by_value = {segment.stored: segment for segment in segments}
    return by_value if len(by_value) == len(segments) else dict(enumerate(segments, start=1))


def _flattened(layers: np.ndarray, segments: Mapping[int, Segment], path: Path) -> np.ndarray:
    labels = np.zeros_like(layers[0], np.min_scalar_type(max(segments)))
    for value, segment in segments.items():
        inside = layers[segment.layer] == segment.stored
        if (covered := labels[inside]).any():
            raise UserError(
                f"In {path}, the segment '{segment.name}' overlaps '{segments[covered.max()].name}', but a voxel can "
                "have only one label. Subtract one from the other with the Segment Editor's Logical operators."
            )
        labels[inside] = value
    return labels


def _reference(fields: Mapping[str, str], path: Path) -> Grid | None:
    """Read the scan's grid, which Slicer notes as a 4 × 4 matrix to RAS and the first and last index on each axis."""
    found = re.search(r"Reference image geometry\|([^|]+)", fields.get("Segmentation_ConversionParameters", ""))
    if not found:
        return None
    numbers = np.array(found[1].rstrip(";").split(";"), float)
    first, last = numbers[16:].astype(int).reshape(3, 2).T
    return checked_grid(path, (last - first + 1).tolist(), numbers[:16].reshape(4, 4) @ from_matvec(np.eye(3), first))
