"""The steps from logits to a mask on disk, as MONAI dictionary transforms on "pred"."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from ..datasets.scans import find_scans
from ..images.geometry import Grid
from ..images.nifti import write_labels
from ..transforms.preprocessing import Sample
from ..transforms.restore import restore
from .components import keep_largest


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
        if not self.groups:
            return data
        labels = keep_largest(data["pred"].as_tensor().numpy()[0], self.groups)
        return {**data, "pred": MetaTensor(torch.from_numpy(labels)[None], data["pred"].affine)}


@dataclass
class SaveImaged(Transform):
    """Write the labels under the scan's own header, to the sample's "output" or else under the scan's name."""

    output_dir: str | Path

    def __call__(self, data: Sample) -> Sample:
        scan = Path(data["image"].meta["filename_or_obj"])
        path = data.get("output") or find_scans(scan, self.output_dir, channels=1)[0]["output"]
        write_labels(Path(str(path)), data["pred"].as_tensor().numpy()[0], like=scan)
        return data
