"""PDAU-net++'s preprocessing: local contrast."""

import warnings
from dataclasses import dataclass

import numpy as np
from skimage.color import lab2rgb, rgb2lab
from skimage.exposure import equalize_adapthist

from ..images.geometry import Volume
from .preprocessing import Sample, Step, as_tensor, as_volume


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
