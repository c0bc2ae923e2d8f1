"""The steps from files to the network's grid, as MONAI dictionary transforms. `Step` describes their `keys`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.utils import ensure_tuple
from torch.nn import functional

from ..base.errors import UserError
from ..base.progress import listing
from ..images.files import LARGEST_LABEL, is_picture, read_image
from ..images.geometry import IGNORED, MOST_VOXELS, Grid, Volume, format_shape, nonzero_box
from ..images.intensity import percentiles
from ..images.masks import read_sample_labels
from .hosts import from_host
from .normalise import filled_nonzero, normalise
from .resample import clip_overshoot, nnunet_orders, resize_image, resize_labels, spline_orders
from .steps import Sample, Step, as_loaded, as_volume, grid_of

ORDERS_BACK = "orders_back"  # in an image's metadata: how `Restored` is to interpolate along each axis


@dataclass
class LoadImaged(Step):
    """Read the first of `keys` as the scan, and the others as its label maps.

    The scan is a path, a path for each channel, or a Volume, and stays in the sample as "source". For a model of one
    channel, the frames of a 4D scan pass through preprocessing as channels, and "is_series" is set.

    Args:
        channels: The number of channels that the model takes.
        values: The label values that become the classes 0, 1, 2, …
        as_background: Further label values that become class 0.
        ignore: The label value of voxels that nobody labelled, which becomes the class `IGNORED`.
    """

    channels: int
    values: Sequence[int]
    as_background: Sequence[int] = ()
    ignore: int | None = None

    def __call__(self, data: Sample) -> Sample:
        image_key, *label_keys = self.present(data)
        source = _source(data[image_key])
        image, name = load(source), Path("The image") if isinstance(source, Volume) else source[0]
        if len(image.data) == 3 * self.channels and _is_grey_picture(image):
            image = Volume(image.data[::3], image.affine)
        is_series = self.channels == 1 < len(image.data) and not label_keys and not is_picture(name)
        if len(image.data) != self.channels and not is_series:
            raise UserError(
                f"{name} has {len(image.data)} channel(s) or frame(s), but the model takes {self.channels}. "
                "Give channels as NAME_0000, NAME_0001, … or in one 4D file, and labelled frames as one file each."
            )
        loaded: dict[str, Any] = {image_key: as_loaded(image, name), "source": source, "is_series": is_series}
        for key in label_keys:
            labels = read_sample_labels(data if key == "label" else {"label": data[key]}, image.grid, name)
            loaded[key] = as_loaded(Volume(self._classes(labels.data, data[key]), labels.affine), name)
        if not label_keys:
            loaded["percentiles"] = [percentiles(channel) for channel in image.data]
        return {**data, **loaded}

    def _classes(self, labels: np.ndarray, path: object) -> np.ndarray:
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
    """Flip and permute the axes into a standard order. An image that a host application loaded enters here.

    Args:
        axes: Where the axes point to, such as "SAL" for superior, anterior and left. None takes the axes as
            the file stores them, last first, as ITK's arrays have them.
        coarsest_first: Move the slice axis of a thick stack to the front, whichever way it points.
        transpose: The order in which to take the axes after that.
    """

    axes: str | None
    coarsest_first: bool = False
    transpose: Sequence[int] = field(default=(0, 1, 2), kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        keys = self.present(data)
        loaded = {key: from_host(data[key]) for key in keys}
        # Without this item, `Invertd` passes over logits that are a plain tensor.
        traces: dict[str, list] = {self.trace_key(keys[0]): []}
        sample = {"source": as_volume(loaded[keys[0]]), **data, **loaded, **traces}  # A host gives no "source".
        return self.change(sample, self._turned)

    def _turned(self, volume: Volume) -> Volume:
        standard = volume.oriented(self.axes, self.coarsest_first) if self.axes else volume.transposed((2, 1, 0))
        return standard.transposed(self.transpose)


@dataclass
class CropNonzerod(Step):
    """Cut away the margin in which every channel of the image is zero."""

    def __call__(self, data: Sample) -> Sample:
        box = nonzero_box(self.image(data))
        return self.change(data, lambda volume: volume.cropped(box))


@dataclass
class Resampled(Step):
    """Resize images by a cubic spline, and label maps by a linear one. Across thick slices both take the nearest slice.

    "label" and any item of whole-numbered type count as label maps. An axis without a spacing or a size stays as it is.

    Args:
        spacing: The new spacing of each axis, in mm.
        size: The new length of each axis, which takes the place of its spacing.
        antialias: Low-pass filter the slices as they shrink, which photographs need.
        like_nnunet: Follow nnU-Net where it differs in detail, here and on the way back: it rounds ties otherwise,
            judges thick slices by `spacing` itself, and clips what the spline overshoots.
    """

    spacing: Sequence[float | None] = (None, None, None)
    size: Sequence[int | None] = (None, None, None)
    antialias: bool = False
    like_nnunet: bool = field(default=False, kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        resized = {key: self.updated(data[key], self._resized(data[key], key)) for key in self.present(data)}
        for key in resized if self.like_nnunet else ():
            resized[key].meta[ORDERS_BACK] = self._orders(1, grid_of(data[key]), grid_of(resized[key]), back=True)
        return {**data, **resized}

    def _resized(self, tensor: MetaTensor, key: str) -> Volume:
        source, target, array = grid_of(tensor), self._target(tensor), tensor.as_tensor()
        if key == "label" or not array.is_floating_point():
            orders, maps = self._orders(1, source, target), array.int() if array.is_floating_point() else array
            return Volume(np.stack([resize_labels(each, target.shape, orders) for each in maps.numpy()]), target.affine)
        if self.antialias:
            array = functional.interpolate(array, target.shape[1:], mode="bicubic", antialias=True)
        resized = resize_image(array, target.shape, orders := self._orders(3, source, target))
        if self.like_nnunet and resized is not array:
            resized = clip_overshoot(resized, array, orders)
        return Volume(resized.numpy(), target.affine)

    def _orders(self, order: int, source: Grid, target: Grid, back: bool = False) -> list[int]:
        if not self.like_nnunet:
            return spline_orders(order, source, target)
        spacing = [new or old for new, old in zip(self.spacing, source.spacing, strict=True)]
        planned = Grid(target.shape, np.diag([*spacing, 1]))
        return nnunet_orders(order, planned, source) if back else nnunet_orders(order, source, planned)

    def _target(self, tensor: MetaTensor) -> Grid:
        source = grid_of(tensor)
        shape = tuple(
            size or (max(1, round(old / new * length if self.like_nnunet else length * old / new)) if new else length)
            for length, old, new, size in zip(source.shape, source.spacing, self.spacing, self.size, strict=True)
        )
        if math.prod(shape) > MOST_VOXELS:
            raise UserError(
                f"{tensor.meta.get('filename_or_obj')} would grow to {format_shape(shape)} voxels, past the limit of "
                f"{MOST_VOXELS:,}. Its header gives a spacing of {format_shape(source.spacing)} mm; check the units."
            )
        return source.resized(shape)


@dataclass
class Normalised(Step):
    """Bring each channel to the scale that the network expects.

    Args:
        intensity: A rule for each channel; `normalise` describes the schemes.
    """

    intensity: Sequence[Mapping[str, Any]]
    keys: KeysCollection = field(default="image", kw_only=True)

    def __call__(self, data: Sample) -> Sample:
        return self.change(data, self._normalised)

    def _normalised(self, image: Volume) -> Volume:
        is_masked = any(rule.get("scheme") == "masked_zscore" for rule in self.intensity)
        inside = torch.from_numpy(filled_nonzero(image.data)) if is_masked else None
        channels = [normalise(*pair, inside) for pair in zip(torch.from_numpy(image.data), cycle(self.intensity))]
        return Volume(torch.stack(channels).numpy(), image.affine)


def load(source: Volume | Sequence[Path]) -> Volume:
    """Return the scan that a sample's "source" stands for."""
    return source if isinstance(source, Volume) else read_image(source)


def _is_grey_picture(image: Volume) -> bool:
    """Test whether each three channels are one grey picture, which reading has repeated into RGB."""
    return image.grid.shape[2] == 1 and all(np.array_equal(image.data[::3], image.data[start::3]) for start in (1, 2))


def _source(given: Any) -> Volume | list[Path]:
    if isinstance(given, np.ndarray | torch.Tensor):
        return as_volume(from_host(given))
    return given if isinstance(given, Volume) else [Path(path) for path in ensure_tuple(given)]
