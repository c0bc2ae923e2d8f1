"""Writing a scan's results, as MONAI dictionary transforms. The mask goes last, and so marks the scan as done."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..base.errors import UserError
from ..base.files import atomic, literal, write_csv
from ..datasets.scans import case_name, extra_path, find_scans
from ..images.drawing import draw_labels
from ..images.files import is_picture, write_labels, write_maps, write_segmentation
from ..images.geometry import Volume
from ..transforms.preprocessing import Sample, Step, as_volume, load
from .ratios import RATIOS, cup_to_disc


@dataclass
class SaveImaged(Step):
    """Write the labels under the scan's own header, to the sample's "output" or else under the scan's name."""

    output_dir: str | Path

    def __call__(self, data: Sample) -> Sample:
        frames = as_volume(data["pred"]).data
        labels = np.moveaxis(frames, 0, -1) if len(frames) > 1 else frames[0]
        path = data.get("output") or find_scans(_scan(data), self.output_dir, channels=1)[0]["output"]
        write_labels(Path(str(path)), labels, _scan(data), str(data.get("stamp", "")))
        return data


@dataclass
class SaveExtrasd(Step):
    """Write the kinds of result that the sample's "extras" list, and with `cup_to_disc` the ratios of a fundus."""

    labels: Mapping[str, str]
    regions: Sequence[Sequence[int]] | None = None
    cup_to_disc: bool = False

    def __call__(self, data: Sample) -> Sample:
        kinds = [*data.get("extras", ()), *["cup_to_disc"] * self.cup_to_disc] if "output" in data else []
        masks, scan = as_volume(data["pred"]), _scan(data)
        names = {int(value): name for value, name in self.labels.items() if int(value)}
        images = np.split(load(data["source"]).data, len(masks.data)) if "overlay" in kinds else []
        for (index, labels), kind in product(enumerate(masks.data), kinds):
            mask = Path(str(data["output"]))
            name = case_name(mask, index + 1 if len(masks.data) > 1 else None)
            path = extra_path(mask, kind, name)
            match kind:
                case "probabilities":
                    write_maps(path, data["probabilities"][index], scan)
                case "slicer":
                    write_segmentation(path, labels, scan, names)
                case "overlay":
                    image, drawn = (Volume(array, masks.affine) for array in (images[index], labels[None]))
                    with atomic(path) as partial:
                        draw_labels(image, {name: drawn}, names).savefig(partial, bbox_inches="tight")
                case "volumes":
                    unit, size = ("pixels", 1) if is_picture(scan) else ("ml", abs(np.linalg.det(masks.affine)) / 1000)
                    counts = [np.count_nonzero(np.isin(labels, values)) for values in self.regions or names]
                    header = [f"{label} ({unit})" for label in names.values()]
                    enter_row(path, ["case", *header], [name, *(round(count * size, 4) for count in counts)])
                case "cup_to_disc":
                    enter_row(path, ["case", *RATIOS], [name, *cup_to_disc(labels, list(names)[-1]).values()])
        return data


def enter_row(path: Path, header: Sequence[str], row: Sequence[Any]) -> None:
    """Add a row to a table that other processes fill too, in place of any row with the same first cell."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        first, *rows = csv.reader(path.read_text("utf-8-sig").splitlines(True)) if path.exists() else [None]
        if first not in (None, [literal(cell) for cell in header]):
            raise UserError(f"{path} has other columns than {', '.join(header)}. Move it, or choose another folder.")
        write_csv(path, [header, *(other for other in rows if other[:1] != [literal(row[0])]), row])


def _scan(data: Sample) -> Path:
    return Path(data["image"].meta["filename_or_obj"])
