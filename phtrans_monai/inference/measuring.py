"""Measuring a scan's mask once, for its rows in all the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from torch import Tensor

from ..images.files import is_picture, read_notes
from ..images.geometry import Volume
from ..images.pieces import count_labels
from ..transforms.restore import best_class
from ..transforms.steps import Sample, as_volume, grid_of, loaded_grid
from .confidence import agreement, confidences, sample_probabilities
from .extras import frame_names
from .postprocessing import frames_of
from .profile import Profile
from .quality import Assessment, Evidence, assess, spacing_flags
from .ratios import cup_to_disc

Rows = dict[str, dict[str, Any]]  # for each frame's name, its rows by the kind of table
Pieces = dict[int, list[float]]  # by label value, the size of each connected piece in mm³ or pixels, largest first


@dataclass(frozen=True)
class Measurer:
    """Measures the masks of one model.

    Args:
        labels: The name of each label value, background first.
        regions: For labels that overlap, the values that each covers.
        profile: What is usual for the training cases.
    """

    labels: Mapping[int, str]
    regions: Sequence[Sequence[int]] | None
    profile: Profile

    @property
    def names(self) -> dict[int, str]:
        return {value: name for value, name in self.labels.items() if value}

    def measure_labels(self, mask: Path, scan: Sequence[Path], labels: MetaTensor) -> Rows:
        """Return the rows of labels that no network has made."""
        volume = as_volume(labels)
        return self._rows(mask, volume, _pieces(volume), is_flat=is_picture(scan[0]))

    def measure_prediction(
        self, mask: Path, scan: Sequence[Path], output: Sample, logits: Tensor
    ) -> tuple[Rows, Assessment]:
        """Return the rows of a post-processed sample, and the assessment of its worst frame."""
        image, frames, is_flat = output["image"], frames_of(logits), is_picture(scan[0])
        labels, grid = self._labels(output, frames), grid_of(image)
        pieces, percentiles = _pieces(labels), output.get("percentiles", [])
        rows, assessments = self._rows(mask, labels, pieces, is_flat=is_flat), []
        for frame, name in enumerate(rows):
            own = sample_probabilities((frames[frame], grid.affine), grid, len(self.labels))
            votes = [own, *(output["votes"][frame] if "votes" in output else ())]
            evidence = Evidence(
                pieces=pieces[frame],
                confidences=dict(zip(self.names, confidences(np.mean(votes, axis=0)).tolist(), strict=True)),
                agreement=agreement(votes),
                percentiles=percentiles[frame : frame + 1] if len(rows) > 1 else percentiles,
                is_picture=is_flat,
            )
            assessments.append(replace(assess(evidence, self.names, self.profile), frame=name))
        worst = min(assessments, key=Assessment.order)
        notes = [note for path in scan for note in read_notes(path)]
        flags = [*dict.fromkeys(notes), *spacing_flags(loaded_grid(image), self.profile), *worst.flags]
        return rows, replace(worst, flags=flags)

    def _labels(self, output: Sample, frames: Tensor) -> Volume:
        """Return the mask or, where post-processing has left none of ours, the best classes on the network's grid."""
        labels = output.get("pred")
        if isinstance(labels, MetaTensor) and not labels.is_floating_point() and len(labels) == len(frames):
            return as_volume(labels)
        values = np.array(list(self.labels), np.uint16)
        return Volume(values[best_class(frames, len(values))], output["image"].affine.numpy())

    def _rows(self, mask: Path, labels: Volume, pieces: Sequence[Pieces], *, is_flat: bool) -> Rows:
        regions = dict(zip(self.names.values(), self.regions or [[value] for value in self.names], strict=True))
        unit, size = ("pixels", 1) if is_flat else ("ml", 1000)
        rows = {}
        for name, frame, sizes in zip(frame_names(mask, len(pieces)), labels.data, pieces, strict=True):
            totals = {label: sum(sum(sizes.get(value, ())) for value in values) for label, values in regions.items()}
            volumes = {label: round(total) if is_flat else round(total / size, 4) for label, total in totals.items()}
            rows[name] = {"unit": unit, "volumes": volumes}
            if is_flat and len(self.names) > 1:
                rows[name]["cup_to_disc"] = cup_to_disc(frame, list(self.names)[-1])
        return rows


def _pieces(labels: Volume) -> list[Pieces]:
    voxel = abs(float(np.linalg.det(labels.affine)))
    counts = [count_labels(frame).piece_sizes for frame in labels.data]
    return [{value: [voxel * size for size in sizes] for value, sizes in frame.items()} for frame in counts]
