"""Rotation, scaling and mirroring of a batch, as one sampling on the device that holds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from monai.transforms import RandomizableTrait, Transform
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional


def uniform(low: float = 0.0, high: float = 1.0) -> float:
    """A draw from torch's CPU generator, which the trainer seeds. It never waits for a GPU."""
    return low + (high - low) * torch.rand(()).item()


@dataclass
class RandSpatiald(Transform, RandomizableTrait):
    """Cut a patch of `patch_size` from the middle of each (batch, channels, *source_size) sample, moved at random.

    One entry in `degrees` keeps rotation and scaling in the plane of the last two axes; three give the largest
    angle about each axis. `turn_prob` is the chance of a random number of quarter-turns in that plane, and `shift` the
    largest displacement as a share of the patch.
    """

    patch_size: Sequence[int]
    degrees: Sequence[float]
    rotate_prob: float
    scale: Sequence[float] = (1.0, 1.0)
    scale_prob: float = 0.0
    turn_prob: float = 0.0
    mirror_axes: Sequence[int] = ()
    shift: float = 0.0

    @property
    def source_size(self) -> list[int]:
        """The size of a sample that has room for the movement."""
        moving = 3 if len(self.degrees) == 3 else 2
        patch = np.array(self.patch_size[-moving:])
        largest = math.pi / 2 if self.turn_prob else math.radians(min(max(self.degrees), 90))
        angles = np.linspace(0, largest, 16)[:, None]
        across = np.array([np.delete(patch, axis).max() for axis in range(moving)])
        reach = (patch * np.cos(angles) + across * np.sin(angles)).max(axis=0) * max(1.0, *self.scale)
        reach += 2 * self.shift * patch
        return [*self.patch_size[:-moving], *(patch + 2 * np.ceil((reach - patch) / 2)).astype(int).tolist()]

    def __call__(self, data: Mapping[str, Tensor]) -> dict[str, Tensor]:
        images, labels = zip(*map(self._move, data["image"], data["label"]), strict=True)
        return {"image": torch.stack(images), "label": torch.stack(labels)}

    def _move(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        matrix = self._draw()
        if self.shift:
            image, label = self._shifted(image, label, len(matrix))
        if np.array_equal(matrix, np.eye(len(matrix))):
            margins = [(have - want) // 2 for have, want in zip(image.shape[1:], self.patch_size, strict=True)]
            middle = [slice(margin, margin + want) for margin, want in zip(margins, self.patch_size, strict=True)]
            image, label = image[:, *middle], label[:, *middle]
        else:
            image, label = warp(image, label, matrix, self.patch_size)
        flips = [axis + 1 for axis in self.mirror_axes if uniform() < 0.5]
        return image.flip(flips), label.flip(flips)

    def _shifted(self, image: Tensor, label: Tensor, moving: int) -> tuple[Tensor, Tensor]:
        steps = [round(uniform(-self.shift, self.shift) * size) for size in self.patch_size[-moving:]]
        return image.roll(steps, list(range(-moving, 0))), label.roll(steps, list(range(-moving, 0)))

    def _draw(self) -> np.ndarray:
        angles = np.zeros(3)
        if uniform() < self.rotate_prob:
            angles[: len(self.degrees)] = [uniform(-limit, limit) for limit in self.degrees]
        if uniform() < self.turn_prob:
            angles[0] += 90 * int(uniform(0, 4))
        matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        if uniform() < self.scale_prob:
            matrix = matrix * uniform(*self.scale)
        return matrix if len(self.degrees) == 3 else matrix[1:, 1:]


def warp(image: Tensor, label: Tensor, matrix: np.ndarray, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Sample (channels, *source) at centre + matrix @ offset, on the last axes. Outside the source are zeros."""
    moving = len(matrix)
    source, target = image.shape[-moving:], size[-moving:]
    lines = [torch.arange(length, device=image.device) - (length - 1) / 2 for length in target]
    offsets = torch.meshgrid(*lines, indexing="ij")
    places = [reduce(torch.add, map(torch.mul, offsets, row.tolist())) for row in matrix]  # from the source's centre
    grid = torch.stack([place * (2 / length) for place, length in zip(places, source, strict=True)][::-1], dim=-1)
    planes = functional.grid_sample(image.reshape(1, -1, *source), grid[None], align_corners=False)
    return planes.reshape(-1, *size), _labels_at(label.reshape(-1, *source), places).reshape(-1, *size)


def _labels_at(planes: Tensor, places: Sequence[Tensor]) -> Tensor:
    """The class whose linearly interpolated mask is highest, found as a weighted vote of the surrounding voxels."""
    padded = functional.pad(planes, [1, 2] * len(places))
    corners, weights = planes.new_zeros(1, 1, dtype=torch.long), places[0].new_ones(1, 1)  # (corners, places)
    for place, length in zip(places, planes.shape[1:], strict=True):
        place = (place.flatten() + (length + 1) / 2).clamp(0, length + 1)
        below, share = corners * (length + 3) + place.long(), place.frac()
        corners, weights = torch.cat([below, below + 1]), torch.cat([weights * (1 - share), weights * share])
    around = padded.flatten(1).T.contiguous().index_select(0, corners.flatten()).view(len(corners), -1)
    result = around[0].clone()
    # Only voxels at a border need the vote. A GPU takes all, because finding those would make the host wait.
    if around.is_cpu:
        mixed = (around.amax(0) != around.amin(0)).nonzero()[:, 0]
    else:
        mixed = torch.arange(len(result), device=result.device)
    around, weights = around[:, mixed], weights[:, mixed // len(planes)]
    votes = sum((around == voter) * weight for voter, weight in zip(around, weights, strict=True))
    result[mixed] = around.gather(0, votes.max(0, keepdim=True).indices)[0]  # type: ignore[union-attr]
    return result.view(-1, len(planes)).T
