"""nnU-Net's changes of intensity, and changes of colour, applied to a batch on the device that holds it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import RandomizableTrait, Transform
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from .augment_space import uniform


@dataclass
class RandIntensityd(Transform, RandomizableTrait):
    """Pick each sample with `prob`, then each of its channels with `channel_prob`, and change it in place."""

    prob: float
    between: Sequence[float]
    channel_prob: float = 1.0

    def __call__(self, data: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        for sample in data["image"]:
            if uniform() < self.prob:
                for channel in sample:
                    if uniform() < self.channel_prob:
                        channel.copy_(self.change(channel, self.draw()))
        return data

    def draw(self) -> float:
        """A value in `between`. If that spans 1, both sides of 1 are equally likely."""
        low, high = self.between
        if low < 1 < high:
            low, high = (low, 1) if uniform() < 0.5 else (1, high)
        return uniform(low, high)

    @abstractmethod
    def change(self, channel: Tensor, amount: float) -> Tensor: ...


class RandNoised(RandIntensityd):
    """Add Gaussian noise whose deviation lies in `between`."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        return channel + amount * torch.randn_like(channel)


class RandBlurd(RandIntensityd):
    """Blur with a Gaussian whose σ, in voxels, lies in `between`."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        for length in channel.shape:  # each product contracts the first axis and appends the blurred one
            matrix = ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), amount)
            channel = torch.tensordot(channel, torch.from_numpy(matrix).to(channel, non_blocking=True), ([0], [0]))
        return channel


class RandBrightnessd(RandIntensityd):
    """Multiply by a factor in `between`."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        return channel * amount


class RandContrastd(RandIntensityd):
    """Stretch about the mean by a factor in `between`, within the present range."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        return channel.mean().lerp(channel, amount).clamp(channel.min(), channel.max())


class RandLowResolutiond(RandIntensityd):
    """Shrink the last two axes by a factor in `between` (nearest), and enlarge them again (cubic)."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        size = channel.shape[-2:]
        small = [max(1, round(length * amount)) for length in size]
        planes = functional.interpolate(channel.reshape(-1, 1, *size), small, mode="nearest-exact")
        return functional.interpolate(planes, size, mode="bicubic").reshape(channel.shape)


class RandGammad(RandIntensityd):
    """Raise to a power in `between`, keeping the mean and the deviation."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        low = channel.min()
        curved = ((channel - low) / (channel.max() - low + 1e-7)) ** amount
        return (curved - curved.mean()) * (channel.std() / (curved.std() + 1e-8)) + channel.mean()


class RandInvertedGammad(RandGammad):
    """The same on the negative of the image."""

    def change(self, channel: Tensor, amount: float) -> Tensor:
        return -super().change(-channel, amount)


@dataclass
class RandColourd(Transform, RandomizableTrait):
    """Turn an RGB sample's colours about the grey axis by up to `hue` degrees, and scale their saturation."""

    prob: float
    hue: float
    saturation: Sequence[float]

    def __call__(self, data: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        grey = np.full((3, 3), 1 / 3)
        for sample in data["image"]:
            if len(sample) == 3 and uniform() < self.prob:
                turn = Rotation.from_rotvec([uniform(-self.hue, self.hue) / np.sqrt(3)] * 3, degrees=True).as_matrix()
                matrix = torch.from_numpy(grey + uniform(*self.saturation) * (turn - grey))
                sample.copy_(torch.tensordot(matrix.to(sample, non_blocking=True), sample, dims=1))
        return data


@dataclass
class RandShadingd(Transform, RandomizableTrait):
    """Scale all channels of a sample by one factor in `contrast`, and add one amount of up to ± `brightness`."""

    prob: float
    contrast: Sequence[float]
    brightness: float

    def __call__(self, data: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        for sample in data["image"]:
            if uniform() < self.prob:
                sample.mul_(uniform(*self.contrast)).add_(uniform(-self.brightness, self.brightness))
        return data
