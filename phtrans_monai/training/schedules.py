"""Factors on the learning rate, over a run's progress from 0 to 1."""

import math
from dataclasses import dataclass


@dataclass
class PolyDecay:
    """Fall to zero, as nnU-Net's rate does.

    Args:
        power: The exponent on the share of the run that is left.
    """

    power: float

    def __call__(self, progress: float) -> float:
        return (1 - progress) ** self.power


@dataclass
class WarmupDecay:
    """Rise linearly, stay, and fall linearly to zero.

    Args:
        warmup: The share of the run over which the rate rises.
        decay: The share over which it falls.
    """

    warmup: float
    decay: float

    def __call__(self, progress: float) -> float:
        return min(1.0, 0.01 + progress / self.warmup, (1 - progress) / self.decay)


@dataclass
class CosineDecay:
    """Fall along half a cosine.

    Args:
        floor: The share of the rate that is left at the end.
    """

    floor: float

    def __call__(self, progress: float) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2
