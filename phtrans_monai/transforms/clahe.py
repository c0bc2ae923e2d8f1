"""PDAU-net++'s preprocessing: local contrast."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from monai.config import KeysCollection
from skimage.color import lab2rgb, rgb2lab
from skimage.exposure import equalize_adapthist

from ..images.geometry import Volume
from .steps import Sample, Step


@dataclass
class Claheed(Step):
    """Equalise the lightness of an RGB picture locally.

    Args:
        clip_limit: The limit on contrast, with OpenCV's meaning.
        tiles: The number of parts along each side.
    """

    clip_limit: float = 2.0
    tiles: int = 8
    keys: KeysCollection = field(default="image", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        return self.change(data, lambda image: Volume(self._equalised(image.data[:, 0])[:, None], image.affine))

    def _equalised(self, rgb: np.ndarray) -> np.ndarray:
        lab = rgb2lab(rgb.clip(0, 255) / 255, channel_axis=0)
        tile = [max(1, side // self.tiles) for side in lab.shape[1:]]
        lab[0] = 100 * equalize_adapthist((lab[0] / 100).clip(0, 1), tile, self.clip_limit / 256)
        with warnings.catch_warnings(action="ignore"):  # a few colours leave the gamut, and are clipped
            return (255 * lab2rgb(lab, channel_axis=0)).astype(np.float32)
