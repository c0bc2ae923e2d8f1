"""Voxels with their place in the world, and the operations that move no voxel in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.orientations import aff2axcodes, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

from ..base.errors import UserError

MOST_VOXELS = 2**31  # a whole-body CT of 512 × 512 × 2000 has a quarter of this
IGNORED = 255  # the class of voxels that nobody labelled
THICK = 2.0  # slices are thick when they are this many times further apart than their pixels
ROUNDING = 0.25  # voxels by which the corners of two grids may differ while they count as one grid

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """A 3D shape, and the affine from its voxel indices to RAS millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def is_bare(self) -> bool:
        """Whether this is the grid that programs give an array without geometry: unit voxels from the origin."""
        return bool(np.allclose(np.abs(self.affine), np.eye(4), atol=1e-6))

    def holds_centre_of(self, other: "Grid") -> bool:
        centre = apply_affine(np.linalg.solve(self.affine, other.affine), np.subtract(other.shape, 1) / 2)
        return bool(((centre >= -0.5) & (centre <= np.subtract(self.shape, 0.5))).all())

    def matches(self, other: "Grid") -> bool:
        corners = np.array(list(product(*((-0.5, length - 0.5) for length in self.shape))))
        moved = apply_affine(np.linalg.solve(other.affine, self.affine), corners)
        return self.shape == other.shape and bool(np.abs(moved - corners).max() < ROUNDING)

    def resized(self, shape: tuple[int, ...]) -> "Grid":
        """Return the same field of view, divided into other voxels."""
        step = np.divide(self.shape, shape)
        return Grid(shape, self.affine @ from_matvec(np.diag(step), (step - 1) / 2))

    def __str__(self) -> str:
        origin = ", ".join(f"{x:.1f}" for x in self.affine[:3, 3])
        axes = "".join(aff2axcodes(self.affine))
        return f"{format_shape(self.shape)} voxels of {format_shape(self.spacing)} mm, axes {axes}, origin ({origin})"


@dataclass(frozen=True)
class Volume:
    """An array of shape (channels, *grid) and its affine."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[1:], self.affine)

    def cropped(self, box: Box) -> "Volume":
        corner = [side.start for side in box]
        return Volume(self.data[:, *box], self.affine @ from_matvec(np.eye(3), corner))

    def cut(self, corner: np.ndarray, size: Sequence[int]) -> "Volume":
        """Copy a box that may reach beyond the volume."""
        return Volume(cut(self.data, corner, size), self.affine @ from_matvec(np.eye(3), corner))

    def turned(self, turn: np.ndarray) -> "Volume":
        """Return a view with flipped and permuted axes. Row i of `turn` is (where axis i goes, its direction)."""
        data = np.flip(self.data, tuple(1 + np.flatnonzero(turn[:, 1] < 0)))
        data = data.transpose(0, *(1 + np.argsort(turn[:, 0])))
        return Volume(data, self.affine @ inv_ornt_aff(turn, self.grid.shape))

    def transposed(self, order: "Sequence[int] | np.ndarray") -> "Volume":
        """Return a view with the axes in `order`."""
        return self.turned(np.column_stack([np.argsort(order), np.ones(3)]))

    def turned_like(self, grid: Grid) -> "Volume":
        return self.turned(io_orientation(np.linalg.solve(grid.affine, self.affine)))

    def oriented(self, axes: str, coarsest_first: bool = False) -> "Volume":
        """Return a view whose axes point to `axes`, such as "SAL": superior, anterior, left.

        The slice axis of a single slice then moves to the front, and with `coarsest_first` that of a thick stack.
        This suits oblique stacks, as in cardiac MRI, whose slice axis is not an anatomical one.
        """
        volume = self.turned(ornt_transform(io_orientation(self.affine), axcodes2ornt(axes)))
        spacing, in_plane = volume.grid.spacing, np.array(volume.grid.shape) > 1
        if in_plane.all() and coarsest_first and is_thick(spacing):
            in_plane = spacing < spacing.max()
        return volume.transposed(np.argsort(in_plane, kind="stable"))

    def padded_to(self, grid: Grid) -> "Volume":
        """Put this volume on `grid`, if it is a box out of that grid. Otherwise it stays as it is."""
        volume = self.turned_like(grid)
        corner = np.rint(np.linalg.solve(grid.affine, volume.affine)[:3, 3]).astype(int)
        box = Grid(volume.grid.shape, grid.affine @ from_matvec(np.eye(3), corner))
        fits = corner.min() >= 0 and (corner + box.shape <= grid.shape).all() and volume.grid.matches(box)
        return volume.cut(-corner, grid.shape) if fits else self

    def lies_on(self, grid: Grid) -> bool:
        """Test whether this volume differs from `grid` only by rounding and by the order of its axes."""
        return self.turned_like(grid).grid.matches(grid)

    def resampled_to(self, grid: Grid) -> "Volume":
        """Interpolate linearly onto `grid`, in world space. Beyond this volume, each channel has its lowest value."""
        from scipy import ndimage

        to_padded = from_matvec(np.eye(3), np.ones(3)) @ np.linalg.solve(self.affine, grid.affine)
        data = np.empty((len(self.data), *grid.shape), self.data.dtype)
        for channel, output in zip(self.data, data, strict=True):
            padded = np.pad(channel, 1, "edge")  # an outer voxel reaches beyond its centre
            ndimage.affine_transform(padded, to_padded, output=output, order=1, cval=channel.min())
        return Volume(data, grid.affine)

    def aligned(self, grid: Grid, name: object, other: object) -> "Volume":
        """Put this volume on `grid`, from which it may differ only by rounding and by the order of its axes."""
        volume = self.turned_like(grid)
        if not volume.grid.matches(grid):
            raise UserError(
                f"{name} is not on the grid of {other}.\n  It has    {self.grid}.\n  Expected  {grid}.\n"
                "Check that the two files belong together, and resample the first onto the second."
            )
        return Volume(volume.data, grid.affine)


def cut(array: np.ndarray, corner: np.ndarray, size: "Sequence[int] | np.ndarray") -> np.ndarray:
    """Copy a box of (channels, *grid), with zeros where it lies outside."""
    start, stop = np.maximum(corner, 0), np.minimum(corner + size, array.shape[1:])
    box = np.zeros((len(array), *size), array.dtype)
    box[:, *map(slice, start - corner, stop - corner)] = array[:, *map(slice, start, stop)]
    return box


def label_values(labels: Volume) -> set[int]:
    """Return the values of a label map, other than 0."""
    flat = labels.data.ravel("K")
    return set(np.flatnonzero(np.bincount(flat[flat > 0])).tolist())


def nonzero_box(image: Volume) -> Box:
    return bounding_box(np.logical_or.reduce(image.data))


def is_thick(spacing: np.ndarray) -> bool:
    return bool(spacing.max() > THICK * np.median(spacing))


def bounding_box(mask: np.ndarray) -> Box:
    """Return the smallest box around the true voxels, or the whole array if there is none."""
    profiles = (np.ravel(mask.any(axis=tuple(np.delete(range(mask.ndim), axis)))) for axis in range(mask.ndim))
    return tuple(slice(int(line.argmax()), len(line) - int(line[::-1].argmax())) for line in profiles)


def format_shape(values: "np.ndarray | tuple | list") -> str:
    return " × ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in values)
