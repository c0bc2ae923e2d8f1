"""PDAU-net++'s preprocessing: a crop around one object, and local contrast."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from skimage.color import lab2rgb, rgb2lab
from skimage.exposure import equalize_adapthist

from ..images.geometry import IGNORED, Volume
from .preprocessing import Sample, Step, as_tensor, as_volume, change_both


@dataclass
class CropAroundd(Step):
    """Cut `size` × `size` pixels around the labels' centroid or, without labels, the point that `locate` gives."""

    size: int
    locate: Callable[[Volume], np.ndarray]

    def __call__(self, data: Sample) -> Sample:
        image = as_volume(data["image"])
        if "label" in data:
            centre = centroid(np.isin(as_volume(data["label"]).data[0], (0, IGNORED), invert=True))
        else:
            centre = apply_affine(np.linalg.inv(image.affine), self.locate(image))
        corner = np.array([0, *np.rint(centre[1:] - (self.size - 1) / 2)], int)
        return change_both(data, lambda volume: volume.cut(corner, [volume.grid.shape[0], self.size, self.size]))


@dataclass
class Claheed(Step):
    """Equalise the lightness of an RGB picture in `tiles` × `tiles` parts, with OpenCV's meaning of `clip_limit`."""

    clip_limit: float = 2.0
    tiles: int = 8

    def __call__(self, data: Sample) -> Sample:
        image = as_volume(data["image"])
        return {
            **data,
            "image": as_tensor(Volume(self._equalised(image.data[:, 0])[:, None], image.affine), data["image"].meta),
        }

    def _equalised(self, rgb: np.ndarray) -> np.ndarray:
        lab = rgb2lab(rgb.clip(0, 255) / 255, channel_axis=0)
        tile = [max(1, side // self.tiles) for side in lab.shape[1:]]
        lab[0] = 100 * equalize_adapthist((lab[0] / 100).clip(0, 1), tile, self.clip_limit / 256)
        with warnings.catch_warnings(action="ignore"):  # a few colours leave the gamut, and are clipped
            return (255 * lab2rgb(lab, channel_axis=0)).astype(np.float32)


def centroid(mask: np.ndarray) -> np.ndarray:
    """The mean index of the true voxels, or the middle if there is none."""
    return np.argwhere(mask).mean(axis=0) if mask.any() else (np.array(mask.shape) - 1) / 2
