"""Measuring the training cases: their grids, labels and intensities."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nibabel.affines import obliquity
from scipy import ndimage

from ..base.progress import in_parallel
from ..datasets.cases import Case
from ..images.files import is_picture, read_grid
from ..images.geometry import Volume, bounding_box, is_thick, nonzero_box
from ..images.intensity import Percentiles, channel_is_ct, mixes_units
from ..transforms.air import TISSUE, labels_in_body
from .anatomy import Shape, find_organs, measure_shapes
from .symmetry import Symmetry, judge_symmetry, measure_leans

AXES = "SAL"  # slices, rows and columns of an axial scan
SAMPLES = 10_000  # labelled voxels of each case that enter the intensity statistics
OBLIQUE = 20  # degrees off the patient's axes; a stack that is merely tilted stays below


@dataclass(frozen=True)
class CaseFingerprint:
    """The measures of one case, turned to `AXES` and cropped to its non-zero part."""

    shape: np.ndarray
    spacing: np.ndarray
    extent: np.ndarray  # of all labels together, in mm
    volumes: dict[int, float]  # of each label value, in mm³
    lowest: np.ndarray  # intensity of each channel
    percentiles: Sequence[Percentiles]  # of each channel
    samples: np.ndarray  # (channels, SAMPLES), or (channels, 0) without any label
    leans: dict[int, np.ndarray] = field(default_factory=dict)  # see `measure_leans`
    shapes: dict[int, Shape] = field(default_factory=dict)  # of each label value, in a volume
    tilt: float = 0  # the largest angle between an axis of the scan and the patient's nearest, in degrees
    object_size: float = 0  # in a picture, the pixels of a typical connected part of the labels
    in_body: bool = False  # a CT whose air can be cropped away without touching a label


@dataclass(frozen=True)
class Fingerprint:
    """What planning knows of a data set.

    Attributes:
        cases: The measures of each case.
        is_ct: For each channel, whether it is CT.
        coarsest_first: Whether the scans are thick stacks, whose slice axis is found by its spacing.
        pictures: Whether the images are photographs or the like, without a geometry.
        modalities: What the data set calls each channel, if it does.
    """

    cases: Sequence[CaseFingerprint]
    is_ct: Sequence[bool]
    coarsest_first: bool = False
    pictures: bool = False
    modalities: Sequence[str] = ()

    @property
    def values(self) -> list[int]:
        """The label values that occur, without the background."""
        return sorted({value for case in self.cases for value in case.volumes})

    @property
    def in_body(self) -> bool:
        """Whether the air around the body can be cropped in every case."""
        return all(case.in_body for case in self.cases)

    @property
    def mixes_units(self) -> bool:
        """Whether a channel is CT in some scans and something else in others."""
        by_channel = zip(*(case.percentiles for case in self.cases), strict=True)
        return not self.pictures and any(map(mixes_units, by_channel))

    @property
    def oblique(self) -> bool:
        """Whether most scans are oblique stacks, whose slices have no fixed up."""
        return self.coarsest_first and bool(np.median([case.tilt for case in self.cases]) > OBLIQUE)

    @property
    def only_lesions(self) -> bool:
        """Whether no label has the steady size of an organ in the cases that have it."""
        return not any(
            value in find_organs([case.shapes for case in self.cases if value in case.shapes], voxel=0)
            for value in {value for case in self.cases for value in case.shapes}
        )

    @property
    def symmetry(self) -> Symmetry:
        """The flips and turns that the labels forbid."""
        return judge_symmetry([case.leans for case in self.cases])

    def summary(self) -> dict[str, Any]:
        """Return the main figures as plain values."""
        return {
            "cases": len(self.cases),
            "median_shape": np.median([case.shape for case in self.cases], axis=0).tolist(),
            "median_spacing": np.median([case.spacing for case in self.cases], axis=0).round(3).tolist(),
            "label_values": self.values,
            "intensity": self.intensity(),
        }

    def statistics(self, channel: int) -> dict[str, Any]:
        """Return nnU-Net's CT statistics: the 0.5 and 99.5 percentiles, mean and deviation of the labelled voxels.

        The usual lowest value and percentiles of whole scans come with them, so that prediction can tell other units.
        """
        samples = np.concatenate([case.samples[channel] for case in self.cases]).astype(float)
        low, high, mean, std = _rounded([*np.percentile(samples, [0.5, 99.5]), samples.mean(), samples.std()])
        return {
            "clip": [low, high],
            "mean": mean,
            "std": std,
            "lowest": round(np.median([case.lowest[channel] for case in self.cases])),
            "percentiles": _rounded(np.median([case.percentiles[channel] for case in self.cases], axis=0)),
            "labels_in_body": self.in_body,
        }

    def intensity(self) -> list[dict[str, Any]]:
        """Choose how each channel is normalised: CT by the data set's statistics, and anything else scan by scan."""
        scan_by_scan = "zscore" if self.pictures else "robust"
        return [
            {"scheme": "ct", **self.statistics(channel)} if is_ct else {"scheme": scan_by_scan}
            for channel, is_ct in enumerate(self.is_ct)
        ]


def fingerprint(cases: Sequence[Case], modalities: Sequence[str] = (), ignore: int | None = None) -> Fingerprint:
    """Measure what planning needs beyond the facts that validation has found.

    Args:
        cases: The training and validation cases, as `validate_dataset` returns them.
        modalities: What the data set calls each channel, if it does.
        ignore: The label value of voxels that nobody labelled.
    """
    pictures, channels = is_picture(cases[0].images[0]), len(cases[0].facts.lowest)
    names = modalities if len(modalities) == channels else [""] * channels
    is_ct = [
        not pictures and channel_is_ct(name, [case.facts.percentiles[channel] for case in cases])
        for channel, name in enumerate(names)
    ]
    # Thick MRI stacks are often oblique, so their slice axis is found by its spacing. CT is always near axial.
    stacks = not (pictures or any(is_ct)) and all(is_thick(np.array(case.facts.spacing)) for case in cases)
    measured = in_parallel(lambda case: _measure(case, stacks, ignore), cases, "Measuring")
    return Fingerprint(measured, is_ct, stacks, pictures, modalities)


def _measure(case: Case, coarsest_first: bool, ignore: int | None) -> CaseFingerprint:
    facts, picture = case.facts, is_picture(case.images[0])
    image, labels = (volume.oriented(AXES, coarsest_first) for volume in _read(case, ignore))
    scan, around = nonzero_box(image), bounding_box(labels.data[0] > 0)
    scan_from_around = [slice(a.start - b.start, a.stop - b.start) for a, b in zip(scan, around, strict=True)]
    inside = labels.data[0][around] > 0
    voxels = image.data[:, *around][:, inside]
    return CaseFingerprint(
        shape=np.array(image.cropped(scan).grid.shape),
        spacing=image.grid.spacing,
        extent=inside.shape * image.grid.spacing * inside.any(),
        volumes={value: volume for value, volume in facts.volumes.items() if value != ignore},
        lowest=np.array(facts.lowest),
        percentiles=facts.percentiles,
        samples=np.random.default_rng(0).choice(voxels, SAMPLES if voxels.size else 0, axis=1),
        leans=measure_leans(labels.data[0][around], tuple(scan_from_around)),
        shapes={} if picture else measure_shapes(labels.data[0][around], image.grid.spacing),
        tilt=float(np.degrees(obliquity(image.affine).max())),
        object_size=_object_size(inside) if picture else 0,
        in_body=max(facts.lowest) < TISSUE and labels_in_body(image, labels),
    )


def _read(case: Case, ignore: int | None) -> tuple[Volume, Volume]:
    """Read the image, and its labels less the ignored ones. A picture's pixels would not change the plan."""
    if is_picture(case.images[0]):
        labels = case.read_labels(read_grid(case.images[0]))
        image = Volume(np.broadcast_to(np.True_, (len(case.facts.lowest), *labels.grid.shape)), labels.affine)
    else:
        image, labels = case.read()
    return image, labels if ignore is None else Volume(labels.data * (labels.data != ignore), labels.affine)


def _object_size(mask: np.ndarray) -> float:
    """Return the size of the object that holds the median labelled pixel, so that specks do not count."""
    sizes = np.bincount(ndimage.label(mask[0])[0][mask[0]])
    return float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")) if mask.any() else 0


def _rounded(values: Any) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
