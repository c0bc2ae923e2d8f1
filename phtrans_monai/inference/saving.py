"""Writing a scan's mask and its further files, as MONAI dictionary transforms.

They write where the sample's "output" says. `Predictor` points that to a staging folder, and moves the files on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from monai.config import KeysCollection

from ..base.errors import UserError
from ..base.files import atomic
from ..images import dicom
from ..images.drawing import draw_labels
from ..images.files import MARK, mask_name, write_labels, write_maps, write_segmentation
from ..images.geometry import Volume
from ..transforms.preprocessing import load
from ..transforms.steps import Sample, Step, as_tensor, as_volume, loaded_grid
from .extras import FRAME_FILES, extra_path, frame_names
from .results import Result, ResultsFolder


@dataclass
class Saver(Step):
    """The base of the steps that write labels.

    Args:
        image_key: The image whose file gives the labels their geometry.
    """

    image_key: str = field(default="image", kw_only=True)
    keys: KeysCollection = field(default="pred", kw_only=True)

    def masks(self, data: Sample) -> Volume:
        """Return the labels as whole numbers on the scan's grid, with a channel for each frame."""
        key, *others = self.present(data)
        if others:
            raise UserError(f"{type(self).__name__} writes one mask for each scan. Give it one of `keys`.")
        grid, labels = loaded_grid(data[self.image_key]), data[key]
        is_labels = not labels.is_floating_point() or (len(labels) == 1 and bool((labels == labels.round()).all()))
        if not (is_labels and hasattr(labels, "affine") and as_volume(labels).grid.matches(grid)):
            raise UserError(
                f"{type(self).__name__} needs a label map on the scan's grid in '{key}'. In `postprocessing`, put "
                "`Restored` before it, or MONAI's `Invertd` and `AsDiscreted`."
            )
        array = as_volume(labels).data
        return Volume(array.astype(np.min_scalar_type(int(array.max())), copy=False), grid.affine)

    def scan(self, data: Sample) -> Path:
        return Path(data[self.image_key].meta["filename_or_obj"])


@dataclass
class SaveImaged(Saver):
    """Write the labels in the scan's format, with its geometry.

    Args:
        output_dir: Where a sample without an "output" gets its mask, under the scan's name.
    """

    output_dir: str | Path

    def __call__(self, data: Sample) -> Sample:
        masks, scan = self.masks(data), self.scan(data)
        if "output" in data:
            write_labels(Path(data["output"]), _as_stored(masks.data), scan, data.get("stamp", ""))
        else:
            with self._folder.staging() as staging:
                write_labels(staging / mask_name(scan), _as_stored(masks.data), scan)
                self._folder.commit(staging, self._folder.path / mask_name(scan), Result(str(scan)))
        return {**data, self.present(data)[0]: as_tensor(masks, data[self.image_key].meta)}

    @cached_property
    def _folder(self) -> ResultsFolder:
        return ResultsFolder(Path(self.output_dir))


@dataclass
class SaveExtrasd(Saver):
    """Write a file for each frame of the mask, of each kind that the sample's "extras" list.

    Args:
        labels: The name of each label value.
        channels: The names of the scan's channels, for overlays.
    """

    labels: Mapping[str, str]
    channels: Sequence[str] = ()

    def __call__(self, data: Sample) -> Sample:
        kinds = [kind for kind in data.get("extras", ()) if kind in FRAME_FILES]
        if not kinds:
            return data
        mask, masks, scan = Path(data["output"]), self.masks(data), self.scan(data)
        names = {int(value): name for value, name in self.labels.items() if int(value)}
        images = np.split(load(data["source"]).data, len(masks.data)) if "overlay" in kinds else []
        for (frame, name), kind in product(enumerate(frame_names(mask, len(masks.data))), kinds):
            labels, path = masks.data[frame], extra_path(mask, kind, name)
            match kind:
                case "probabilities" if not data.get("probabilities"):
                    raise UserError("Probabilities come from `Restored`, which `postprocessing` lacks.")
                case "probabilities":
                    write_maps(path, data["probabilities"][frame], scan)
                case "slicer":
                    write_segmentation(path, labels, scan, names)
                case "dicom_seg":
                    dicom.write_seg(path, labels, scan, names, frame=frame)
                case "rtstruct":
                    dicom.write_rtstruct(path, labels, scan, names, frame=frame)
                case "overlay":
                    image, drawn = (Volume(array, masks.affine) for array in (images[frame], labels[None]))
                    figure = draw_labels(image, {name: drawn}, names, channels=self.channels)
                    with atomic(path) as partial:
                        figure.savefig(partial, metadata={"Software": MARK})
        return data


def mask_array(data: Sample) -> np.ndarray:
    """Return a sample's "pred" as a mask's file holds it: (*grid), or (*grid, frames) for a series."""
    return _as_stored(as_volume(data["pred"]).data)


def _as_stored(frames: np.ndarray) -> np.ndarray:
    return np.moveaxis(frames, 0, -1) if len(frames) > 1 else frames[0]
