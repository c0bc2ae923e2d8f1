"""Rotation, scaling and mirroring of a batch, as one sampling on the device that holds it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import RandomizableTrait, Transform
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

MASKS_AT_ONCE = 8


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
    classes: int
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
            image, label = warp(image, label, matrix, self.patch_size, self.classes)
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


def warp(image: Tensor, label: Tensor, matrix: np.ndarray, size: Sequence[int], classes: int) -> tuple[Tensor, Tensor]:
    """Sample (channels, *source) at centre + matrix @ offset, on the last axes. The best interpolated mask wins."""
    moving = len(matrix)
    source, target = image.shape[-moving:], size[-moving:]
    theta = (matrix * np.array(target) / np.array(source)[:, None])[::-1, ::-1]  # torch counts axes from the last
    theta = torch.tensor(np.pad(theta, [(0, 0), (0, 1)]), dtype=torch.float32).to(image.device, non_blocking=True)
    grid = functional.affine_grid(theta[None], [1, 1, *target], align_corners=False)

    def sample(tensor: Tensor) -> Tensor:
        planes = tensor.reshape(1, -1, *source).float()
        return functional.grid_sample(planes, grid, align_corners=False).reshape(-1, *size)

    # Background is what the others leave, so that it also fills whatever lies outside the source.
    rest, best, result = image.new_ones(size), image.new_zeros(size), label.new_zeros(size)
    for first in range(1, classes, MASKS_AT_ONCE):
        group = range(first, min(first + MASKS_AT_ONCE, classes))
        for index, share in zip(group, sample(torch.cat([label == index for index in group])), strict=True):
            result.masked_fill_(share > best, index)
            best = torch.maximum(best, share)
            rest -= share
    return sample(image), result.masked_fill_(rest > best, 0)[None]
