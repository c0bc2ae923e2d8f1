"""The steps that look at a scan's values before it is cropped and resampled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
from monai.config import KeysCollection

from ..base.errors import UserError
from ..images.geometry import Volume
from ..images.intensity import FAT, percentiles, units_mismatch
from .normalise import Rule, compress_outliers
from .steps import Sample, Step


@dataclass
class RequireHounsfieldd(Step):
    """Refuse to segment a CT whose values are in other units than those of the training scans.

    A scan with labels passes, since the checks of a data set judge those.

    Args:
        intensity: A rule for each channel. Only channels with the scheme "ct" are judged.
    """

    intensity: Sequence[Rule]

    def __call__(self, data: Sample) -> Sample:
        image_key, *label_keys = self.present(data)
        for channel, rule in () if label_keys else zip(self.image(data).data, self.intensity, strict=False):
            if mismatch := _mismatch(channel, rule):
                raise UserError(
                    f"{data[image_key].meta.get('filename_or_obj')}: {mismatch}, so its mask would be wrong. Convert "
                    "the scan. If its units are right after all, segment it with `--any-units` (`any_units`)."
                )
        return data


@dataclass
class CompressOutliersd(Step):
    """Pull extreme voxels towards the usual values, so that they spoil neither the crop nor the spline around them.

    Args:
        intensity: A rule for each channel. Only channels with the scheme "robust" change; see `compress_outliers`.
    """

    intensity: Sequence[Rule]
    keys: KeysCollection = field(default="image", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        return self.change(data, self._compressed) if any(map(_is_robust, self.intensity)) else data

    def _compressed(self, image: Volume) -> Volume:
        pairs = zip(image.data, cycle(self.intensity))
        channels = [compress_outliers(channel) if _is_robust(rule) else channel for channel, rule in pairs]
        return Volume(np.stack(channels) if len(channels) > 1 else channels[0][None], image.affine)


def _is_robust(rule: Rule) -> bool:
    return rule.get("scheme") == "robust"


def _mismatch(channel: np.ndarray, rule: Rule) -> str | None:
    """A rule without the training scans' percentiles expects Hounsfield units, unless those scans had none."""
    if rule.get("scheme") == "ct" and ("percentiles" in rule or rule.get("lowest", -np.inf) < FAT):
        return units_mismatch(percentiles(channel), rule.get("percentiles"))
    return None
