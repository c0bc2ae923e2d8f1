"""The steps from logits to a mask on disk, as MONAI dictionary transforms on "pred"."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from ..base.files import literal, write_csv
from ..datasets.scans import find_scans
from ..images.files import write_labels
from ..images.geometry import Grid
from ..transforms.preprocessing import Sample
from ..transforms.restore import restore
from .components import keep_largest, solid_regions
from .ratios import RATIOS, cup_to_disc


@dataclass
class Restored(Transform):
    """Turn logits on the grid of "image" into label `values` on the grid that the scan was loaded with."""

    values: Sequence[int]

    def __call__(self, data: Sample) -> Sample:
        image = data["image"]
        scan = Grid(tuple(map(int, image.meta["spatial_shape"])), np.asarray(image.meta["original_affine"]))
        labels = restore(data["pred"].as_subclass(torch.Tensor), image.affine.numpy(), scan, self.values)
        return {**data, "pred": MetaTensor(torch.from_numpy(labels)[None], torch.from_numpy(scan.affine))}


@dataclass
class KeepLargestd(Transform):
    """Keep the largest component of each group of label values."""

    groups: Sequence[Sequence[int]] | None

    def __call__(self, data: Sample) -> Sample:
        return _relabelled(data, keep_largest(_labels(data), self.groups)) if self.groups else data


@dataclass
class SolidRegionsd(Transform):
    """Keep the largest component of each of a picture's `regions`, and fill its holes."""

    values: Sequence[int]
    regions: Sequence[Sequence[int]]

    def __call__(self, data: Sample) -> Sample:
        return _relabelled(data, solid_regions(_labels(data), self.values[1:], self.regions))


@dataclass
class SaveImaged(Transform):
    """Write the labels under the scan's own header, to the sample's "output" or else under the scan's name."""

    output_dir: str | Path

    def __call__(self, data: Sample) -> Sample:
        scan = Path(data["image"].meta["filename_or_obj"])
        path = data.get("output") or find_scans(scan, self.output_dir, channels=1)[0]["output"]
        write_labels(Path(str(path)), _labels(data), like=scan)
        return data


@dataclass
class SaveRatiosd(Transform):
    """Enter the picture's cup-to-disc ratios in `cup_to_disc.csv`. The cup has the last of `values`."""

    output_dir: str | Path
    values: Sequence[int]

    def __call__(self, data: Sample) -> Sample:
        path, name = Path(self.output_dir, "cup_to_disc.csv"), Path(data["image"].meta["filename_or_obj"]).stem
        earlier = list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1:] if path.exists() else []
        row = [name, *cup_to_disc(_labels(data), self.values[-1]).values()]
        write_csv(path, [["case", *RATIOS], *(other for other in earlier if other[:1] != [literal(name)]), row])
        return data


def _labels(data: Sample) -> np.ndarray:
    return data["pred"].as_tensor().numpy()[0]


def _relabelled(data: Sample, labels: np.ndarray) -> Sample:
    return {**data, "pred": MetaTensor(torch.from_numpy(labels)[None], data["pred"].affine)}
