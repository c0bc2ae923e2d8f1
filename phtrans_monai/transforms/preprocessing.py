"""The steps from files to the network's grid, as MONAI dictionary transforms.

Each acts on "image" and, when there is one, on "label". Both are MetaTensors of shape (channels, *grid) whose affine
stays true, so that the way back can be worked out from the affine alone.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from monai.utils import ensure_tuple
from torch.nn import functional

from ..base.errors import UserError
from ..base.progress import listing
from ..images.files import LARGEST_LABEL, is_picture, read_image, read_labels_on
from ..images.geometry import IGNORED, MOST_VOXELS, Grid, Volume, format_shape, nonzero_box
from .normalise import normalise
from .resample import resize_image, resize_labels, spline_orders

Sample = Mapping[str, Any]


class Step(MapTransform):
    """A dictionary transform with fixed keys. MONAI Deploy passes dictionaries only to a `MapTransform`."""

    keys = ("image",)


@dataclass
class LoadImaged(Step):
    """Read "image" (a path, one for each channel, or a Volume) and "label", whose `values` become classes 0, 1, 2, …

    Label values in `as_background` become class 0, and the value `ignore` becomes the class `IGNORED`. For a model of
    one channel, the frames of a 4D scan pass through preprocessing as channels, and "is_series" is set.
    """

    channels: int
    values: Sequence[int]
    as_background: Sequence[int] = ()
    ignore: int | None = None

    def __call__(self, data: Sample) -> Sample:
        given = data["image"]
        source = given if isinstance(given, Volume) else [Path(path) for path in ensure_tuple(given)]
        image, name = load(source), Path("The image") if isinstance(source, Volume) else source[0]
        is_series = self.channels == 1 < len(image.data) and "label" not in data and not is_picture(name)
        if len(image.data) != self.channels and not is_series:
            raise UserError(
                f"{name} has {len(image.data)} channel(s) or frame(s), but the model takes {self.channels}. "
                "Give channels as NAME_0000, NAME_0001, … or in one 4D file, and labelled frames as one file each."
            )
        loaded = {"image": _loaded(image, name), "source": source, "is_series": is_series}
        if "label" in data:
            labels = read_labels_on(path := Path(data["label"]), image.grid, name)
            loaded["label"] = _loaded(Volume(self._classes(labels.data, path), labels.affine), name)
        return {**data, **loaded}

    def _classes(self, labels: np.ndarray, path: Path) -> np.ndarray:
        table = np.full(LARGEST_LABEL + 1, IGNORED, np.uint8)
        table[list(self.as_background)] = 0
        table[list(self.values)] = range(len(self.values))
        classes = table[labels]
        if classes.max() == IGNORED and (
            unknown := set(np.unique(labels[classes == IGNORED]).tolist()) - {self.ignore}
        ):
            raise UserError(
                f"{path} has the label value(s) {listing(sorted(unknown))}, but this "
                f"bundle knows {listing(self.values, most=20)}. Correct the file, or make a bundle for these labels "
                "with `phtrans plan`."
            )
        return classes


@dataclass
class Reorientd(Step):
    """Turn the axes to point to `axes`; see `Volume.oriented`."""

    axes: str
    coarsest_first: bool = False

    def __call__(self, data: Sample) -> Sample:
        data = {**data, "image": _from_host(data["image"])}
        return change_both(data, lambda volume: volume.oriented(self.axes, self.coarsest_first))


@dataclass
class CropNonzerod(Step):
    """Cut away the margin in which every channel is zero."""

    def __call__(self, data: Sample) -> Sample:
        box = nonzero_box(as_volume(data["image"]))
        return change_both(data, lambda volume: volume.cropped(box))


@dataclass
class Resampled(Step):
    """Resize to `spacing` in mm or, on axes where it is given, to `size`. An axis with neither stays as it is.

    Images take a cubic spline and labels a linear one. Across thick slices both take the nearest slice. With
    `antialias`, slices are low-pass filtered as they shrink, which photographs need.
    """

    spacing: Sequence[float | None] = (None, None, None)
    size: Sequence[int | None] = (None, None, None)
    antialias: bool = False

    def __call__(self, data: Sample) -> Sample:
        source = grid_of(data["image"])
        shape = tuple(
            size or (max(1, round(length * old / new)) if new else length)
            for length, old, new, size in zip(source.shape, source.spacing, self.spacing, self.size, strict=True)
        )
        if math.prod(shape) > MOST_VOXELS:
            raise UserError(
                f"{data['image'].meta.get('filename_or_obj')} would grow to {format_shape(shape)} voxels, past the "
                f"limit of {MOST_VOXELS:,}. Its header gives a spacing of {format_shape(source.spacing)} mm; check "
                "the units."
            )
        target = source.resized(shape)
        image = data["image"].as_tensor()
        if self.antialias:
            image = functional.interpolate(image, shape[1:], mode="bicubic", antialias=True)
        arrays = {"image": resize_image(image, shape, spline_orders(3, source, target)).numpy()}
        if "label" in data:
            labels = as_volume(data["label"]).data[0]
            arrays["label"] = resize_labels(labels, shape, spline_orders(1, source, target))[None]
        return {
            **data,
            **{key: as_tensor(Volume(array, target.affine), data[key].meta) for key, array in arrays.items()},
        }


@dataclass
class Normalised(Step):
    """Scale each channel by its entry in `intensity`; see `normalise`."""

    intensity: Sequence[Mapping[str, Any]]

    def __call__(self, data: Sample) -> Sample:
        image = data["image"]
        channels = [normalise(*pair) for pair in zip(image.as_tensor(), cycle(self.intensity))]
        return {**data, "image": MetaTensor(torch.stack(channels), meta=dict(image.meta))}


def load(source: Volume | Sequence[Path]) -> Volume:
    return source if isinstance(source, Volume) else read_image(source)


def grid_of(tensor: MetaTensor) -> Grid:
    return Grid(tuple(tensor.shape[1:]), tensor.affine.numpy())


def as_volume(tensor: MetaTensor) -> Volume:
    return Volume(tensor.as_tensor().numpy(), tensor.affine.numpy())


def as_tensor(volume: Volume, meta: Mapping[str, Any]) -> MetaTensor:
    data = volume.data.copy() if min(volume.data.strides) < 0 else volume.data  # torch has no negative strides
    return MetaTensor(torch.from_numpy(data), meta={**meta, "affine": torch.from_numpy(volume.affine)})


def change_both(data: Sample, change: Callable[[Volume], Volume]) -> Sample:
    keys = data.keys() & {"image", "label"}
    return {**data, **{key: as_tensor(change(as_volume(data[key])), data[key].meta) for key in keys}}


def _loaded(volume: Volume, name: object) -> MetaTensor:
    meta = {"filename_or_obj": str(name), "original_affine": volume.affine, "spatial_shape": volume.grid.shape}
    return as_tensor(volume, meta)


def _from_host(image: MetaTensor) -> MetaTensor:
    """An image that an application loaded, as `LoadImaged` would have given it. MONAI's loaders name a channel axis."""
    if "original_channel_dim" not in image.meta:
        return image
    array, meta = image.as_tensor().float().cpu().numpy(), image.meta
    if array.ndim == 3:
        array = array[None]
    elif array.shape[1:] != tuple(map(int, meta.get("spatial_shape", ()))) and meta["original_channel_dim"] in (-1, 3):
        array = np.moveaxis(array, -1, 0)
    affine = np.asarray(meta.get("original_affine", image.affine), float)
    return _loaded(Volume(array, affine), meta.get("filename_or_obj", "The image"))
