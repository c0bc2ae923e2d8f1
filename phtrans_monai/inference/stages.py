"""Preprocessing steps that take a centre, a region or maps from an earlier stage of the model."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch.nn import functional

from ..images.geometry import IGNORED, Grid, Volume, bounding_box
from ..transforms.preprocessing import load
from ..transforms.restore import Prediction
from ..transforms.steps import Sample, Step, as_volume
from .components import keep_largest

EarlierStage = Callable[[Volume], Prediction]


@dataclass
class CropAroundd(Step):
    """Cut a square out of a picture, around its labels or, without labels, the largest object that a stage finds.

    Args:
        size: The side of the square, in pixels.
        stage: A model with one sigmoid output for each label. If it finds nothing, its best guess is taken.
    """

    size: int
    stage: EarlierStage

    def __call__(self, data: Sample) -> Sample:
        image = self.image(data)
        if "label" in data:
            centre = _centroid(np.isin(as_volume(data["label"]).data[0], (0, IGNORED), invert=True))
        else:
            outputs, affine = self.stage(image)
            logits = outputs.amax(dim=0).cpu().numpy()
            found = keep_largest((logits >= min(0, logits.max())).astype(np.uint8), [[1]])
            centre = apply_affine(np.linalg.solve(image.affine, affine), _centroid(found > 0))
        corner = np.array([0, *np.rint(centre[1:] - (self.size - 1) / 2)], int)
        return self.change(data, lambda volume: volume.cut(corner, [volume.grid.shape[0], self.size, self.size]))


@dataclass
class CropToStaged(Step):
    """Crop a scan to the box around all that an earlier stage finds. If it finds nothing, the scan stays whole.

    Args:
        stage: A model whose first output is the background.
        margin: Millimetres to add on every side.
    """

    stage: EarlierStage
    margin: float

    def __call__(self, data: Sample) -> Sample:
        data, (logits, affine) = _with_prediction(data, self.stage)
        grid = self.image(data).grid
        found = bounding_box((logits[1:].amax(dim=0) > logits[0]).cpu().numpy())
        corners = list(product(*((side.start - 0.5, side.stop - 0.5) for side in found)))
        moved, margin = apply_affine(np.linalg.solve(grid.affine, affine), corners) + 0.5, self.margin / grid.spacing
        starts = np.floor(moved.min(axis=0) - margin).clip(0).astype(int)
        stops = np.minimum(np.ceil(moved.max(axis=0) + margin), grid.shape).astype(int)
        return self.change(data, lambda volume: volume.cropped(tuple(map(slice, starts, stops))))


@dataclass
class AppendStaged(Step):
    """Append an earlier stage's probability of each label to the image, as further channels.

    Args:
        stage: A model whose first output is the background.
    """

    stage: EarlierStage

    def __call__(self, data: Sample) -> Sample:
        data, (logits, affine) = _with_prediction(data, self.stage)
        image = self.image(data)
        maps = _sampled(logits.float().softmax(dim=0)[1:].cpu(), affine, image.grid)
        joined = Volume(np.concatenate([image.data, maps.numpy()]), image.affine)
        return {**data, "image": self.updated(data["image"], joined)}


def _with_prediction(data: Sample, stage: EarlierStage) -> tuple[Sample, Prediction]:
    """Run a stage on the scan as it was loaded. The sample keeps the result for further steps."""
    key = f"stage {id(stage)}"
    prediction = data[key] if key in data else stage(load(data["source"]))
    return {**data, key: prediction}, prediction


def _sampled(maps: torch.Tensor, affine: np.ndarray, target: Grid) -> torch.Tensor:
    """Interpolate (channels, *grid) linearly at the voxels of `target`, with zeros beyond the maps."""

    def from_unit_cube(grid: Grid) -> np.ndarray:  # torch counts the axes backwards, from −1 to 1.
        shape = np.array(grid.shape)
        return grid.affine @ from_matvec(np.diag(shape / 2)[:, ::-1], (shape - 1) / 2)

    theta = np.linalg.solve(from_unit_cube(Grid(tuple(maps.shape[1:]), affine)), from_unit_cube(target))
    places = functional.affine_grid(torch.tensor(theta[None, :3]).float(), [1, 1, *target.shape], align_corners=False)
    return functional.grid_sample(maps[None], places, align_corners=False)[0]


def _centroid(mask: np.ndarray) -> np.ndarray:
    """Return the mean index of the true voxels, or the middle if there is none."""
    return np.argwhere(mask).mean(axis=0) if mask.any() else (np.array(mask.shape) - 1) / 2
