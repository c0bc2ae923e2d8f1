"""Transforms that take a centre, a region or maps from an earlier stage of the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import torch
from monai.config import KeysCollection
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from torch.nn import functional

from ..base.scratch import release_scratch
from ..images.geometry import IGNORED, Grid, Volume, bounding_box
from ..transforms.preprocessing import load
from ..transforms.restore import Prediction, best_class
from ..transforms.steps import Sample, Step, as_volume, grid_of
from .components import RIVAL, keep_largest, main_pieces
from .postprocessing import frames_of

EarlierStage = Callable[[Volume], Prediction]

SLICES = 16  # The logits are guided this many slices at a time.
REACH = 2  # This many voxels of an earlier stage count as nearby.
RULED_OUT = -20.0  # It is the logarithm of a probability that no later stage overcomes.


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
    """Crop a scan to the box around its labels or, without labels, around what an earlier stage finds.

    If there is nothing, the scan stays whole. The stage is shown the image as it is, so this step comes before
    resampling and normalising.

    Args:
        stage: A model whose first output is the background.
        margin: Millimetres to add on every side, or on both sides of each axis.
        organs: The indices of some outputs. If any are given, the box holds only the main piece of each.
    """

    stage: EarlierStage
    margin: float | Sequence[float]
    organs: Sequence[int] = ()

    def __call__(self, data: Sample) -> Sample:
        image = self.image(data)
        if "label" in data:
            labels = as_volume(data["label"]).data[0]
            found, affine = (labels > 0) & (labels != IGNORED), image.affine
        else:
            logits, affine = prediction = self.stage(image)
            data, classes = {**data, _key(self.stage): prediction}, _best_classes(logits)
            pieces = [_main_piece(frame == organ) for frame in classes for organ in self.organs]
            found = np.any(pieces or classes, axis=0)
        corners = list(product(*((side.start - 0.5, side.stop - 0.5) for side in bounding_box(found))))
        moved = apply_affine(np.linalg.solve(image.affine, affine), corners) + 0.5
        margin = np.divide(self.margin, image.grid.spacing)
        starts = np.rint(moved.min(axis=0) - margin).clip(0).astype(int)
        stops = np.minimum(np.rint(moved.max(axis=0) + margin), image.grid.shape).astype(int)
        return self.change(data, lambda volume: volume.cropped(tuple(map(slice, starts, stops))))


@dataclass
class AppendStaged(Step):
    """Append an earlier stage's probability of each label to the image, as further channels.

    Args:
        stage: A model whose first output is the background.
    """

    stage: EarlierStage

    def __call__(self, data: Sample) -> Sample:
        (logits, affine), image = _prediction(data, self.stage), self.image(data)
        maps = _sampled(logits.float().softmax(dim=0)[1:].cpu(), affine, image.grid)
        joined = Volume(np.concatenate([image.data, maps.numpy()]), image.affine)
        return {**data, "image": self.updated(data["image"], joined)}


@dataclass
class GuideByStaged(Step):
    """Lower the logits of organs wherever an earlier stage, which saw more, finds nothing of them nearby.

    Each organ, and the background, gains the logarithm of that stage's highest probability within `REACH`. No other
    class is ever lowered, so a lesion that the stage has missed survives. The logits are changed in place.

    Args:
        stage: A model with the same outputs, whose grid has the same axes.
        organs: The indices of the outputs that it is trusted to find.
        unbroken: Those of them that are always one piece. They are ruled out far from the stage's main piece.
    """

    stage: EarlierStage
    organs: Sequence[int]
    unbroken: Sequence[int] = ()
    keys: KeysCollection = field(default="pred", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        (coarse, affine), grid = _prediction(data, self.stage), grid_of(data["image"])
        to_coarse = np.linalg.solve(affine, grid.affine)
        slices, rows, columns = (
            torch.from_numpy(np.rint(np.arange(size) * to_coarse[axis, axis] + to_coarse[axis, 3]).clip(0, most - 1))
            .long()
            .to(coarse.device)
            for axis, (size, most) in enumerate(zip(grid.shape, coarse.shape[-3:], strict=True))
        )
        for key in self.present(data):
            for logits, first in zip(frames_of(data[key]), frames_of(coarse), strict=True):
                prior = self._prior(first).movedim(0, -1)
                for part, indices in zip(logits.split(SLICES, dim=1), slices.split(SLICES), strict=True):
                    part += prior[indices][:, rows][:, :, columns].movedim(-1, 0).to(part.device)
                    release_scratch()
        return data

    def _prior(self, logits: torch.Tensor) -> torch.Tensor:
        [classes], trusted = _best_classes(logits), [0, *self.organs]
        nearby = logits.float().log_softmax(dim=0)[trusted].cpu().numpy()
        for organ in self.unbroken:
            if (piece := _main_piece(classes == organ)).any():
                nearby[trusted.index(organ), ~_highest_nearby(piece)] = RULED_OUT
        prior = torch.zeros_like(logits, dtype=torch.float32)
        prior[trusted] = torch.from_numpy(_highest_nearby(nearby)).to(prior)
        return prior


def _best_classes(logits: torch.Tensor) -> np.ndarray:
    """Return the best class at each voxel, as (frames, *grid)."""
    frames = frames_of(logits)
    return best_class(frames, frames.shape[1])


def _main_piece(mask: np.ndarray) -> np.ndarray:
    """Return a mask's largest piece and its rivals. Nearby parts count as one piece, as a thin organ may break."""
    box, piece = bounding_box(mask), np.zeros_like(mask)
    pieces, _ = ndimage.label(_highest_nearby(mask[box]))
    piece[box] = main_pieces(pieces, mask[box], RIVAL)
    return piece


def _highest_nearby(maps: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(maps, 2 * REACH + 1, axes=(-3, -2, -1))


def _key(stage: EarlierStage) -> str:
    return f"stage {id(stage)}"


def _prediction(data: Sample, stage: EarlierStage) -> Prediction:
    """Return what `CropToStaged` has left in the sample, or else run the stage on the scan as it was loaded."""
    return data[_key(stage)] if _key(stage) in data else stage(load(data["source"]))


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
