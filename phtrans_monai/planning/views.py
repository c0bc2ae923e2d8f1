"""How much of a picture the network sees at once."""

import math

import numpy as np

from .fingerprint import Fingerprint

OBJECT_PIXELS = 150  # that a typical object should keep when a picture shrinks
FINEST = 0.7  # spacing: tiny objects gain from being enlarged a little
CROP_MARGIN = 1.3


def tile_spacing(fingerprint: Fingerprint, pixels: int) -> np.ndarray | None:
    """Choose the spacing of tiles for objects as small as nuclei, or None if whole pictures can shrink to `pixels`."""
    labelled = [case for case in fingerprint.cases if case.volumes]
    if np.percentile([case.object_size / case.shape.prod() for case in labelled], 25) * pixels >= OBJECT_PIXELS:
        return None
    small = np.percentile([case.object_size for case in labelled], 25)
    return np.full(2, round(max(FINEST, math.sqrt(small / (2 * OBJECT_PIXELS))), 2))


def crop_size(fingerprint: Fingerprint) -> int | None:
    """Choose the side of a square around the labels, if they are one object that is far smaller than the picture."""
    labelled = [case for case in fingerprint.cases if case.volumes]
    side = CROP_MARGIN * np.percentile([case.extent[1:].max() for case in labelled], 98)
    single = np.mean([case.object_size > 0.9 * sum(case.volumes.values()) for case in labelled]) >= 0.9
    return round(side) if single and side < 0.6 * np.median([case.shape[1:].min() for case in labelled]) else None
