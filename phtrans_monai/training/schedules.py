"""Factors on the learning rate, over a run's progress from 0 to 1."""

import math
from dataclasses import dataclass


@dataclass
class PolyDecay:
    power: float

    def __call__(self, progress: float) -> float:
        return (1 - progress) ** self.power


@dataclass
class WarmupDecay:
    """Rise over the first share `warmup` of a run, stay, and fall to zero over the last share `decay`."""

    warmup: float
    decay: float

    def __call__(self, progress: float) -> float:
        return min(1.0, 0.01 + progress / self.warmup, (1 - progress) / self.decay)


@dataclass
class CosineDecay:
    """Fall to the share `floor` of the rate."""

    floor: float

    def __call__(self, progress: float) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2
