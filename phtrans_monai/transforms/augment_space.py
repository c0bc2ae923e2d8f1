"""Rotation, scaling, bending, shifting and mirroring of a batch, as one sampling on the device that holds it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from .augment_batch import BatchTransform, change_rows, upload

KNOTS = 5  # An elastic deformation is drawn at this many points along each axis of the patch.


@dataclass
class RandSpatiald(BatchTransform):
    """Cut a patch from the middle of each (batch, channels, *source_size) sample, moved at random.

    Images are interpolated linearly. A tensor of integers is taken for labels, and gets the class that covers most.

    Args:
        patch_size: The size of the result.
        degrees: The largest angle. One entry keeps all movement in the plane of the last two axes, and three give the
            angle about each axis.
        rotate_prob: The chance that a sample is rotated.
        scale: The lowest and highest factor on the field of view.
        scale_prob: The chance that a sample is scaled.
        turn_prob: The chance of a random number of quarter-turns in the plane of the last two axes.
        mirror_axes: The axes of the patch, each of which is mirrored in half of the samples.
        shift: The largest displacement, as a share of the patch.
        stretch: A sample that is scaled is also stretched along each axis, by up to this share.
        elastic: It is also bent, by up to this share of the patch.
        keys: The entries of the dictionary that move together.
    """

    patch_size: Sequence[int]
    degrees: Sequence[float]
    rotate_prob: float
    scale: tuple[float, float] = (1.0, 1.0)
    scale_prob: float = 0.0
    turn_prob: float = 0.0
    mirror_axes: Sequence[int] = ()
    shift: float = 0.0
    stretch: float = 0.0
    elastic: float = 0.0
    keys: str | Sequence[str] = field(default=("image", "label"), kw_only=True)

    @property
    def source_size(self) -> list[int]:
        """The size of a sample that has room for the movement."""
        moving = self._moving_axes
        patch = np.array(self.patch_size[-moving:])
        largest = math.pi / 2 if self.turn_prob else math.radians(min(max(self.degrees), 90))
        angles = np.linspace(0, largest, 16)[:, None]
        across = np.array([np.delete(patch, axis).max() for axis in range(moving)])
        reach = (patch * np.cos(angles) + across * np.sin(angles)).max(axis=0) * max(1.0, *self.scale)
        reach = reach * (1 + self.stretch) + 2 * (self.shift + self.elastic) * patch
        return [*self.patch_size[:-moving], *(patch + 2 * np.ceil((reach - patch) / 2)).astype(int).tolist()]

    @property
    def _moving_axes(self) -> int:
        return 3 if len(self.degrees) == 3 else 2

    def apply(self, batches: list[Tensor], generators: Sequence[Generator]) -> list[Tensor]:
        angles, scales, shifts, mirrored = map(np.array, zip(*map(self._draw, generators), strict=True))
        patches = self._move(batches, angles, scales, shifts, generators)
        for axis, chosen in zip(self.mirror_axes, mirrored.T, strict=True):
            patches = [change_rows(patch, chosen, partial(torch.flip, dims=[axis + 2])) for patch in patches]
        return patches

    def _draw(self, generator: Generator) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """Draw one sample's three angles, its scale, its shift in voxels, and which of `mirror_axes` it flips."""
        angles, limits = np.zeros(3), np.array(self.degrees)
        if generator.random() < self.rotate_prob:
            angles[: len(limits)] = generator.uniform(-limits, limits)
        if generator.random() < self.turn_prob:
            angles[0] += 90 * generator.integers(4)
        scale = generator.uniform(*self.scale) if generator.random() < self.scale_prob else 1.0
        shift = generator.uniform(-self.shift, self.shift, self._moving_axes) * self.patch_size[-self._moving_axes :]
        return angles, scale, shift.round().astype(int), generator.random(len(self.mirror_axes)) < 0.5

    def _draw_deformation(self, generator: Generator, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Draw one sample's factor on each moving axis, and how far its knots move along each, in voxels."""
        moving, is_scaled = self._moving_axes, scale != 1
        factors = scale * (1 + is_scaled * self.stretch * generator.uniform(-1, 1, moving))
        reach = is_scaled * self.elastic * np.array(self.patch_size[-moving:])
        return factors, np.moveaxis(generator.uniform(-reach, reach, [KNOTS] * moving + [moving]), -1, 0)

    def _move(
        self,
        batches: list[Tensor],
        angles: np.ndarray,
        scales: np.ndarray,
        shifts: np.ndarray,
        generators: Sequence[Generator],
    ) -> list[Tensor]:
        """Interpolate the samples that are turned or scaled, and only crop the others."""
        moved, moving = angles.any(axis=1) | (scales != 1), self._moving_axes
        if not moved.any():
            return [crop(batch, shifts, self.patch_size) for batch in batches]
        factors, bends = scales[moved, None], None
        if self.stretch or self.elastic:
            draws = map(self._draw_deformation, compress(generators, moved), scales[moved])
            factors, bends = map(np.array, zip(*draws, strict=True))
        rotations = Rotation.from_euler("xyz", angles[moved], degrees=True).as_matrix()[:, -moving:, -moving:]
        movement = rotations * factors[:, None], shifts[moved], self.patch_size, bends
        if moved.all():
            return warp(batches, *movement)
        rows = upload(np.flatnonzero(moved), batches[0])
        warped = warp([batch.index_select(0, rows) for batch in batches], *movement)
        cropped = [crop(batch, shifts, self.patch_size) for batch in batches]
        return [patches.index_copy(0, rows, part) for patches, part in zip(cropped, warped, strict=True)]


def crop(batch: Tensor, shifts: np.ndarray, size: Sequence[int]) -> Tensor:
    """Cut `size` from each of (batch, channels, *source), off its centre by its row of `shifts` on the last axes."""
    room = np.subtract(batch.shape[2:], size)
    corners = np.tile(room // 2, (len(batch), 1))
    corners[:, -shifts.shape[1] :] += shifts
    corners = corners.clip(0, room)
    if (corners == corners[0]).all():
        return batch[:, :, *map(slice, corners[0], corners[0] + size)]
    for axis, length in enumerate(size, start=2):
        batch = batch.unfold(axis, length, 1)
    samples, *starts = upload(np.vstack([np.arange(len(batch)), corners.T]), batch)
    return batch[samples, :, *starts]


def warp(
    batches: Sequence[Tensor],
    matrices: np.ndarray,
    shifts: np.ndarray,
    size: Sequence[int],
    bends: np.ndarray | None = None,
) -> list[Tensor]:
    """Sample each of (batch, channels, *source) at centre + shift + matrix @ offset, with zeros outside the source.

    The matrices and shifts, one for each sample, act on as many of the last axes as they have rows. `bends`, of shape
    (batch, axes, *knots), are further displacements, which are interpolated linearly over the patch.
    """
    count, moving = shifts.shape
    places = _source_places(matrices, shifts, size[-moving:], batches[0])
    if bends is not None:
        mode = "trilinear" if moving == 3 else "bilinear"
        moves = functional.interpolate(upload(bends, batches[0]), list(size[-moving:]), mode=mode, align_corners=True)
        places = [place + move for place, move in zip(places, moves.unbind(1), strict=True)]
    results = []
    for batch in batches:
        planes = batch.reshape(count, -1, *batch.shape[-moving:])
        sample = _image_at if batch.is_floating_point() else _labels_at
        results.append(sample(planes, places).reshape(count, -1, *size))
    return results


def _source_places(matrices: np.ndarray, shifts: np.ndarray, size: Sequence[int], like: Tensor) -> list[Tensor]:
    """Return, for each axis, a (batch, *size) tensor of where each voxel lies relative to the centre of its source."""
    affines = upload(np.dstack([matrices, shifts]), like)
    affines = affines.view(*affines.shape, *[1] * len(size))
    places = affines[:, :, -1]
    for axis, length in enumerate(size):
        offsets = upload(np.arange(length) - (length - 1) / 2, like).view(-1, *[1] * (len(size) - 1 - axis))
        places = places + affines[:, :, axis] * offsets
    return list(places.unbind(1))


def _image_at(planes: Tensor, places: Sequence[Tensor]) -> Tensor:
    scaled = [place * (2 / length) for place, length in zip(places, planes.shape[2:], strict=True)]
    grid = torch.stack(scaled[::-1], dim=-1)
    if len(planes) > 1 or not planes.is_cpu:
        return functional.grid_sample(planes, grid, align_corners=False)
    parts = math.gcd(grid.shape[1], torch.get_num_threads())  # A CPU gives each sample of a batch to one thread.
    copies, grids = planes.expand(parts, *planes.shape[1:]), grid.view(parts, -1, *grid.shape[2:])
    return functional.grid_sample(copies, grids, align_corners=False).transpose(0, 1)


def _labels_at(planes: Tensor, places: Sequence[Tensor]) -> Tensor:
    """Return the class whose linearly interpolated mask is highest, by a weighted vote of the surrounding voxels."""
    depth, *lengths = planes.shape[1:]
    padded = functional.pad(planes, [1, 2] * len(lengths)).flatten(2)
    corner, steps, shares = planes.new_zeros((), dtype=torch.long), [0], []
    for place, length in zip(places, lengths, strict=True):
        place = (place.flatten(1) + (length + 1) / 2).clamp_(0, length + 1)
        corner = place.long().add_(corner, alpha=length + 3)
        steps = [step * (length + 3) + further for further in (0, 1) for step in steps]
        shares.append(place.frac_())
    index = corner[:, None].expand(-1, depth, -1)
    around = torch.stack([padded[..., step:].gather(2, index) for step in steps])
    if not around.is_cpu:  # Only voxels at a border need the vote, but finding them would make the host wait for a GPU.
        return _vote(around, [share[:, None] for share in shares])
    sample, plane, voxel = (around.amax(0) != around.amin(0)).nonzero(as_tuple=True)
    winners = _vote(around[:, sample, plane, voxel], [share[sample, voxel] for share in shares])
    return around[0].index_put((sample, plane, voxel), winners)


def _vote(classes: Tensor, shares: Sequence[Tensor]) -> Tensor:
    """Return the class with the most weight at a cell's corners, for places that lie `shares` along its sides."""
    weights = torch.ones_like(shares[0])[None]
    for share in shares:
        weights = torch.cat([weights * (1 - share), weights * share])
    votes = (classes == classes[0]) * weights[0]
    for voter, weight in zip(classes[1:], weights[1:], strict=True):
        votes += (classes == voter) * weight
    return classes.gather(0, votes.max(0, keepdim=True).indices)[0]
