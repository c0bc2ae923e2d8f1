"""nnU-Net's changes of intensity, and changes of colour, applied to a batch on the device that holds it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor

from .augment_batch import BatchTransform, change_rows, upload

CUBIC_SLOPE = -0.75  # the parameter of Keys' kernel that torch's bicubic interpolation uses


@dataclass
class RandIntensityd(BatchTransform):
    """Change the intensities of random channels, each by an amount of its own.

    Args:
        prob: The chance that a sample is picked.
        between: The lowest and highest amount. If they span 1, both sides of 1 are equally likely.
        channel_prob: The chance that each channel of a picked sample is changed.
    """

    prob: float
    between: tuple[float, float]
    channel_prob: float = 1.0

    def apply(self, batches: list[Tensor], generators: Sequence[Generator]) -> list[Tensor]:
        picked = _pick(generators, self.prob)
        return [self._change_channels(batch, picked, generators) for batch in batches] if picked.any() else batches

    def _change_channels(self, batch: Tensor, picked: np.ndarray, generators: Sequence[Generator]) -> Tensor:
        owners = [generator for generator in generators for _ in range(batch.shape[1])]
        chosen = picked.repeat(batch.shape[1])
        chosen[chosen] = _pick(list(compress(owners, chosen)), self.channel_prob)
        draws = np.array([self.draw(generator) for generator in compress(owners, chosen)])
        channels = change_rows(batch.flatten(0, 1), chosen, lambda rows: self.change(rows, draws))
        return channels.reshape(batch.shape)

    def draw(self, generator: Generator) -> float | tuple[float, ...]:
        """Draw what one channel's change depends on, which is its amount unless a subclass needs more."""
        low, high = self.between
        if low < 1 < high:
            low, high = (low, 1) if generator.random() < 0.5 else (1, high)
        return generator.uniform(low, high)

    @abstractmethod
    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        """Change each of (count, *size) channels by its row of `draws`."""


class RandNoised(RandIntensityd):
    """Add Gaussian noise whose deviation lies in `between`."""

    def draw(self, generator: Generator) -> tuple[float, ...]:
        return generator.uniform(*self.between), generator.random()

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        # Each channel takes its own stretch of one run of noise, and so does not depend on which others were picked.
        (deviations, places), length = draws.T, channels[0].numel()
        stretches = torch.randn(length + length // 8, device=channels.device).unfold(0, length, 1)
        noise = stretches[upload((places * len(stretches)).astype(int), channels)]
        return channels.addcmul(noise.view(channels.shape), _per_row(deviations, channels))


class RandBlurd(RandIntensityd):
    """Blur with a Gaussian whose σ, in voxels, lies in `between`."""

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        identities = [np.eye(length, dtype=np.float32) for length in channels.shape[1:]]
        return _filter(channels, [[ndimage.gaussian_filter1d(eye, sigma).T for sigma in draws] for eye in identities])


class RandBrightnessd(RandIntensityd):
    """Multiply by a factor in `between`."""

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        return channels * _per_row(draws, channels)


class RandContrastd(RandIntensityd):
    """Stretch about the mean by a factor in `between`, within the present range."""

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        voxels = channels.flatten(1)
        mean = voxels.mean(1, keepdim=True)
        stretched = (voxels - mean).mul_(_per_row(draws, voxels)).add_(mean)
        return stretched.clamp_(voxels.amin(1, keepdim=True), voxels.amax(1, keepdim=True)).view(channels.shape)


class RandLowResolutiond(RandIntensityd):
    """Shrink the last two axes by a factor in `between` (nearest), and enlarge them again (cubic)."""

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        matrices = [[_shrink_and_enlarge(length, factor) for factor in draws] for length in channels.shape[-2:]]
        return _filter(channels, matrices)


class RandGammad(RandIntensityd):
    """Raise to a power in `between`, keeping the mean and the deviation."""

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        voxels = channels.flatten(1)
        low, high, mean = (reduce(voxels, 1, keepdim=True) for reduce in (torch.amin, torch.amax, torch.mean))
        curved = (voxels - low).div_(high - low + 1e-7).pow_(_per_row(draws, voxels))
        curved -= curved.mean(1, keepdim=True)
        before, after = (centred.square().mean(1, keepdim=True).sqrt() for centred in (voxels - mean, curved))
        return curved.mul_(before / (after + 1e-8)).add_(mean).view(channels.shape)


class RandInvertedGammad(RandGammad):
    """Raise the negative of the image to a power in `between`, keeping the mean and the deviation."""

    def change(self, channels: Tensor, draws: np.ndarray) -> Tensor:
        return super().change(-channels, draws).neg_()


@dataclass
class RandColourd(BatchTransform):
    """Turn the colours of RGB samples about the grey axis, and scale their saturation. Other images stay as they are.

    Args:
        prob: The chance that a sample is changed.
        hue: The largest turn, in degrees.
        saturation: The lowest and highest factor.
    """

    prob: float
    hue: float
    saturation: tuple[float, float]

    def apply(self, batches: list[Tensor], generators: Sequence[Generator]) -> list[Tensor]:
        picked = _pick(generators, self.prob)
        matrices = [self._draw_matrix(generator) for generator in compress(generators, picked)]

        def recolour(samples: Tensor) -> Tensor:
            return (upload(matrices, samples) @ samples.flatten(2)).view(samples.shape)

        return [change_rows(batch, picked, recolour) if batch.shape[1] == 3 else batch for batch in batches]

    def _draw_matrix(self, generator: Generator) -> np.ndarray:
        grey, angle = np.full((3, 3), 1 / 3), generator.uniform(-self.hue, self.hue)
        turn = Rotation.from_rotvec([angle / np.sqrt(3)] * 3, degrees=True).as_matrix()
        return grey + generator.uniform(*self.saturation) * (turn - grey)


@dataclass
class RandShadingd(BatchTransform):
    """Scale all channels of a sample by one factor, and add one amount to them.

    Args:
        prob: The chance that a sample is changed.
        contrast: The lowest and highest factor.
        brightness: The largest amount that is added or taken away.
    """

    prob: float
    contrast: tuple[float, float]
    brightness: float

    def apply(self, batches: list[Tensor], generators: Sequence[Generator]) -> list[Tensor]:
        picked = _pick(generators, self.prob)
        factors = [generator.uniform(*self.contrast) for generator in compress(generators, picked)]
        offsets = [generator.uniform(-self.brightness, self.brightness) for generator in compress(generators, picked)]

        def shade(samples: Tensor) -> Tensor:
            return (samples * _per_row(factors, samples)).add_(_per_row(offsets, samples))

        return [change_rows(batch, picked, shade) for batch in batches]


def _pick(generators: Sequence[Generator], prob: float) -> np.ndarray:
    return np.array([generator.random() < prob for generator in generators])


def _per_row(values: np.ndarray | Sequence[float], like: Tensor) -> Tensor:
    """Shape one number for each entry of the first axis of `like` so that it broadcasts over the other axes."""
    return upload(values, like).view(-1, *[1] * (like.ndim - 1))


def _filter(channels: Tensor, matrices: Sequence[Sequence[np.ndarray]]) -> Tensor:
    """Multiply the last axes of (count, *size) by matrices, which are given for each of those axes and each channel."""
    for axis_matrices in reversed(matrices):  # each product takes the last axis and puts it first
        product = upload(axis_matrices, channels) @ channels.flatten(1, -2).mT
        channels = product.unflatten(2, channels.shape[1:-1])
    return channels if len(matrices) == channels.ndim - 1 else channels.movedim(-1, 1)


def _shrink_and_enlarge(length: int, factor: float) -> np.ndarray:
    """Return the matrix that keeps the share `factor` of a line's voxels, and interpolates between them cubically."""
    count, voxels = max(1, round(length * factor)), np.arange(length)[:, None]
    kept = ((np.arange(count) + 0.5) * length / count).astype(int)
    places = (voxels + 0.5) * count / length - 0.5
    neighbours = np.floor(places).astype(int) + np.arange(-1, 3)
    distance = np.abs(neighbours - places)
    near = ((CUBIC_SLOPE + 2) * distance - CUBIC_SLOPE - 3) * distance**2 + 1
    far = CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2
    matrix = np.zeros((length, length), np.float32)
    np.add.at(matrix, (voxels, kept[neighbours.clip(0, count - 1)]), np.where(distance <= 1, near, far))
    return matrix
