"""The base of our dictionary transforms, and the conversions between MONAI's tensors and our volumes.

Tensors are MetaTensors of shape (channels, *grid) whose affine stays true, so that the way back to the scan's own grid
can be worked out from the affine alone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys, ensure_tuple

from ..base.errors import UserError
from ..images.geometry import Grid, Volume
from .resample import resample_onto

Sample = Mapping[str, Any]

INVERTED = "inverted"  # set in the metadata of a tensor that has been through `Invertd`


@dataclass
class Step(MapTransform, InvertibleTransform):
    """A dictionary transform whose changes of the grid MONAI's `Invertd` can undo.

    Args:
        keys: The items to act on. Where a step looks at the image, as to find a crop, that is the first of them.
        allow_missing_keys: Whether all but one of them may be absent, as the label is in prediction.
    """

    keys: KeysCollection = field(default=("image", "label"), kw_only=True)  # type: ignore[assignment]
    allow_missing_keys: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        MapTransform.__init__(self, self.keys, self.allow_missing_keys)

    def present(self, data: Sample) -> list[Any]:
        """Return those of the `keys` that the sample has."""
        keys = ensure_tuple(self.keys)
        missing = [key for key in keys if key not in data]
        if len(missing) == len(keys) or (missing and not self.allow_missing_keys):
            raise UserError(
                f"{type(self).__name__} acts on '{missing[0]}', but the sample has only {', '.join(data)}. "
                "Correct its `keys`."
            )
        return [key for key in keys if key in data]

    def image(self, data: Sample) -> Volume:
        """Return the first of the step's items."""
        return as_volume(data[self.present(data)[0]])

    def change(self, data: Sample, function: Callable[[Volume], Volume]) -> Sample:
        """Return the sample with `function` applied to each of the step's items."""
        return {**data, **{key: self.updated(data[key], function(as_volume(data[key]))) for key in self.present(data)}}

    def updated(self, tensor: MetaTensor, volume: Volume) -> MetaTensor:
        """Return `volume` as the successor of `tensor`, with a note of the earlier grid if that was another."""
        result, earlier = as_tensor(volume, tensor.meta), grid_of(tensor)
        result.applied_operations = list(tensor.applied_operations)
        if volume.grid.shape != earlier.shape or not np.array_equal(volume.affine, earlier.affine):
            extra_info = {"affine": earlier.affine, "mode": "linear"}  # `Invertd` may change the mode to "nearest"
            result.push_applied_operation(
                {
                    TraceKeys.CLASS_NAME: type(self).__name__,
                    TraceKeys.ORIG_SIZE: earlier.shape,
                    TraceKeys.EXTRA_INFO: extra_info,
                }
            )
        return result

    def inverse(self, data: Sample) -> Sample:
        """Bring the step's items back onto the grid that they had before it. What was cropped away becomes 0."""
        return {**data, **{key: self._undone(data[key]) for key in ensure_tuple(self.keys) if key in data}}

    def _undone(self, tensor: MetaTensor) -> MetaTensor:
        operations = tensor.applied_operations
        if not operations or operations[-1][TraceKeys.CLASS_NAME] != type(self).__name__:
            return tensor
        shape, extra_info = operations[-1][TraceKeys.ORIG_SIZE], operations[-1][TraceKeys.EXTRA_INFO]
        volume = Volume(tensor.as_tensor().float().cpu().numpy(), tensor.affine.numpy())
        order = 0 if extra_info["mode"] == "nearest" else 1
        restored = resample_onto(volume, Grid(tuple(shape), extra_info["affine"]), order)
        result = as_tensor(restored, {**tensor.meta, INVERTED: True})
        result.applied_operations = operations[:-1]
        return result


def grid_of(tensor: MetaTensor) -> Grid:
    return Grid(tuple(tensor.shape[1:]), tensor.affine.numpy())


def loaded_grid(tensor: MetaTensor) -> Grid:
    """Return the grid that an image had when it was loaded."""
    return Grid(tuple(map(int, tensor.meta["spatial_shape"])), np.asarray(tensor.meta["original_affine"]))


def as_volume(tensor: MetaTensor) -> Volume:
    return Volume(tensor.as_tensor().cpu().numpy(), tensor.affine.numpy())


def as_tensor(volume: Volume, meta: Mapping[str, Any]) -> MetaTensor:
    data = volume.data.copy() if min(volume.data.strides) < 0 else volume.data  # torch has no negative strides
    return MetaTensor(torch.from_numpy(data), meta={**meta, "affine": torch.from_numpy(volume.affine)})


def as_loaded(volume: Volume, name: object) -> MetaTensor:
    """Return a volume with the metadata that MONAI's loaders give an image."""
    meta = {"filename_or_obj": str(name), "original_affine": volume.affine, "spatial_shape": volume.grid.shape}
    return as_tensor(volume, meta)
