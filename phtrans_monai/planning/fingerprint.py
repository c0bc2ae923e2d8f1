"""Measuring the training cases: their grids, labels and intensities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ..base.progress import in_parallel
from ..datasets.cases import Case
from ..datasets.findings import AIR
from ..images.files import is_picture, read_grid, read_image, read_labels
from ..images.geometry import Volume, bounding_box, is_thick, nonzero_box
from ..transforms.air import TISSUE, labels_in_body

AXES = "SAL"  # slices, rows and columns of an axial scan
SAMPLES = 10_000  # labelled voxels of each case that enter the intensity statistics


@dataclass(frozen=True)
class CasePrint:
    """One case, turned to `AXES` and cropped to its non-zero part."""

    shape: np.ndarray
    spacing: np.ndarray
    extent: np.ndarray  # of all labels together, in mm
    volumes: dict[int, float]  # of each label value, in mm³
    object_size: float  # in a picture, the pixels of a typical connected part of the labels; else 0
    lowest: np.ndarray  # intensity of each channel
    samples: np.ndarray  # (channels, SAMPLES), or (channels, 0) without any label
    in_body: bool = False  # a CT whose air can be cropped away without touching a label


@dataclass(frozen=True)
class Fingerprint:
    cases: Sequence[CasePrint]
    modalities: Sequence[str]
    coarsest_first: bool
    pictures: bool = False

    @property
    def values(self) -> list[int]:
        return sorted({value for case in self.cases for value in case.volumes})

    @property
    def in_body(self) -> bool:
        return all(case.in_body for case in self.cases)

    def summary(self) -> dict[str, Any]:
        return {
            "cases": len(self.cases),
            "median_shape": np.median([case.shape for case in self.cases], axis=0).tolist(),
            "median_spacing": np.median([case.spacing for case in self.cases], axis=0).round(3).tolist(),
            "label_values": self.values,
            "intensity": self.intensity(),
        }

    def statistics(self, channel: int) -> dict[str, Any]:
        """nnU-Net's CT statistics: the 0.5 and 99.5 percentiles, mean and deviation of the labelled voxels."""
        samples = np.concatenate([case.samples[channel] for case in self.cases]).astype(float)
        low, high, mean, std = (
            float(f"{value:.6g}") for value in (*np.percentile(samples, [0.5, 99.5]), samples.mean(), samples.std())
        )
        lowest = round(np.median([case.lowest[channel] for case in self.cases]))
        return {"clip": [low, high], "mean": mean, "std": std, "lowest": lowest, "labels_in_body": self.in_body}

    def intensity(self) -> list[dict[str, Any]]:
        """A channel is CT if the data set says so or, failing that, if most of its scans reach down to air in HU."""
        lowest = np.median([case.lowest for case in self.cases], axis=0)
        declared = len(self.modalities) == len(lowest) and "unknown" not in self.modalities
        return [
            {"scheme": "ct", **self.statistics(channel)}
            if (self.modalities[channel].upper() == "CT" if declared else low < AIR)
            else {"scheme": "zscore"}
            for channel, low in enumerate(lowest)
        ]


def fingerprint(cases: Sequence[Case], modalities: Sequence[str] = (), ignore: int | None = None) -> Fingerprint:
    """Of cases that have passed `validate_dataset`."""
    # Thick MRI stacks are often oblique, so their slice axis is found by its spacing. CT is always near axial.
    is_ct = "CT" in map(str.upper, modalities) or read_image(cases[0].images).data.min() < AIR
    coarsest_first = not is_ct and all(is_thick(read_grid(case.images[0]).spacing) for case in cases)
    prints = in_parallel(lambda case: _measure(case, coarsest_first, ignore), cases, "Measuring")
    return Fingerprint(prints, modalities, coarsest_first, is_picture(cases[0].images[0]))


def _measure(case: Case, coarsest_first: bool, ignore: int | None) -> CasePrint:
    if is_picture(case.label):  # its pixels would not change the plan, and are slow to decode
        labels = read_labels(case.label)
        image = Volume(np.broadcast_to(np.True_, (3 * len(case.images), *labels.grid.shape)), labels.affine)
    else:
        image, labels = case.read()
    if ignore is not None:
        labels = Volume(labels.data * (labels.data != ignore), labels.affine)
    image, labels = (volume.oriented(AXES, coarsest_first) for volume in (image, labels))
    spacing = image.grid.spacing
    around = bounding_box(labels.data[0] > 0)
    inside = labels.data[0][around] > 0
    values, counts = np.unique(labels.data[0][around][inside], return_counts=True)
    voxels, lowest = image.data[:, *around][:, inside], image.data.min(axis=(1, 2, 3)).astype(float)
    return CasePrint(
        shape=np.array(image.cropped(nonzero_box(image)).grid.shape),
        spacing=spacing,
        extent=inside.shape * spacing * inside.any(),
        volumes=dict(zip(values.tolist(), (counts * spacing.prod()).tolist(), strict=True)),
        object_size=_object_size(inside) if is_picture(case.label) else 0,
        lowest=lowest,
        samples=np.random.default_rng(0).choice(voxels, SAMPLES if voxels.size else 0, axis=1),
        in_body=bool(lowest.max() < TISSUE) and labels_in_body(image, labels),
    )


def _object_size(mask: np.ndarray) -> float:
    """The size of the object that holds the median labelled pixel, so that specks do not count."""
    sizes = np.bincount(ndimage.label(mask[0])[0][mask[0]])
    return float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")) if mask.any() else 0
