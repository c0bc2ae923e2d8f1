"""Taking over an image that a host application, such as MONAI Deploy, has loaded itself."""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import MetaKeys, SpaceKeys

from ..base.errors import UserError
from ..images.geometry import Volume
from .steps import as_loaded

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


def from_host(image: Any) -> MetaTensor:
    """Return the image as `LoadImaged` would have given it. One that `LoadImaged` did give is returned as it is."""
    meta = getattr(image, "meta", {})
    if MetaKeys.ORIGINAL_AFFINE in meta and MetaKeys.ORIGINAL_CHANNEL_DIM not in meta:  # MONAI's loaders name that axis
        return image
    affine = _affine(meta)
    volume = Volume(_channels_first(image.as_tensor(), meta), affine)
    return as_loaded(volume, meta.get("filename_or_obj", "The image"))


def _affine(meta: dict[str, Any]) -> np.ndarray:
    """Return the affine to RAS millimetres. A MetaTensor that was given none holds the identity, so that is refused."""
    affine = np.asarray(meta.get(MetaKeys.ORIGINAL_AFFINE, meta.get(MetaKeys.AFFINE)))
    if affine.shape != (4, 4) or (MetaKeys.ORIGINAL_AFFINE not in meta and np.array_equal(affine, np.eye(4))):
        raise UserError(
            "The image came as bare voxels, without the spacing and orientation that the model needs. Pass its file, "
            "or a MetaTensor whose `original_affine` is the 4 × 4 matrix from voxel indices to RAS millimetres."
        )
    return LPS_TO_RAS @ affine if meta.get(MetaKeys.SPACE) == SpaceKeys.LPS else affine.astype(float)


def _channels_first(image: torch.Tensor, meta: dict[str, Any]) -> np.ndarray:
    array = image.float().cpu().numpy()
    if array.ndim == 3:
        return array[None]
    is_moved = array.shape[1:] == tuple(map(int, meta.get(MetaKeys.SPATIAL_SHAPE, ())))
    return np.moveaxis(array, -1, 0) if meta.get(MetaKeys.ORIGINAL_CHANNEL_DIM) in (-1, 3) and not is_moved else array
