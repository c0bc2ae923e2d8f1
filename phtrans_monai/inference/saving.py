"""Writing a scan's results, as MONAI dictionary transforms. The mask goes last, and so marks the scan as done."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ..base.errors import UserError
from ..base.files import atomic, literal, write_csv, writing
from ..datasets.scans import EXTRAS, extra_path, find_scans, frame_names, is_table, read_table, require_free
from ..images.drawing import draw_labels
from ..images.files import MARK, is_picture, read_stamp, write_labels, write_maps, write_segmentation
from ..images.geometry import Volume
from ..transforms.preprocessing import Sample, Step, as_volume, load
from .ratios import RATIOS, cup_to_disc

COLUMN_ENDINGS = (" (ml)", " (pixels)")  # of the table of volumes


@dataclass
class SaveImaged(Step):
    """Write the labels under the scan's own header, to the sample's "output" or else under the scan's name."""

    output_dir: str | Path

    def __call__(self, data: Sample) -> Sample:
        path = data.get("output") or find_scans(_scan(data), self.output_dir, channels=1)[0]["output"]
        write_labels(Path(str(path)), mask_array(data), _scan(data), str(data.get("stamp", "")))
        return data


@dataclass
class SaveExtrasd(Step):
    """Write the kinds of result that the sample's "extras" list.

    If the sample is marked "outdated", those of its earlier mask are removed first, of whatever kind.
    """

    labels: Mapping[str, str]
    regions: Sequence[Sequence[int]] | None = None

    def __call__(self, data: Sample) -> Sample:
        if "output" not in data:
            return data
        mask, kinds, masks, scan = Path(data["output"]), data.get("extras", ()), as_volume(data["pred"]), _scan(data)
        frames = frame_names(mask, len(masks.data))
        require_free(mask, kinds, frames)  # only now is the number of frames known
        for name in {*frame_names(mask), *frames} if data.get("outdated") else ():
            _remove_extras(mask, name)
        names = {int(value): name for value, name in self.labels.items() if int(value)}
        images = np.split(load(data["source"]).data, len(masks.data)) if "overlay" in kinds else []
        for (index, name), kind in product(enumerate(frames), kinds):
            labels, path = masks.data[index], extra_path(mask, kind, name)
            match kind:
                case "probabilities":
                    write_maps(path, data["probabilities"][index], scan)
                case "slicer":
                    write_segmentation(path, labels, scan, names)
                case "overlay":
                    image, drawn = (Volume(array, masks.affine) for array in (images[index], labels[None]))
                    figure = draw_labels(image, {name: drawn}, names)
                    with atomic(path) as partial:
                        figure.savefig(partial, bbox_inches="tight", metadata={"Software": MARK})
                case "volumes":
                    unit, size = ("pixels", 1) if is_picture(scan) else ("ml", abs(np.linalg.det(masks.affine)) / 1000)
                    regions = self.regions or [[value] for value in names]
                    counts = [np.count_nonzero(np.isin(labels, values)) for values in regions]
                    header = [f"{label} ({unit})" for label in names.values()]
                    _enter_row(path, ["case", *header], [name, *(round(count * size, 4) for count in counts)])
                case "cup_to_disc":
                    _enter_row(path, ["case", *RATIOS], [name, *cup_to_disc(labels, list(names)[-1]).values()])
        return data


def mask_array(data: Sample) -> np.ndarray:
    """The labels as a mask's file holds them: (*grid), or (*grid, frames) for a series."""
    frames = as_volume(data["pred"]).data
    return np.moveaxis(frames, 0, -1) if len(frames) > 1 else frames[0]


def _remove_extras(mask: Path, name: str) -> None:
    """Only files with our mark go, and rows of tables that have none but our columns."""
    for kind in EXTRAS:
        path = extra_path(mask, kind, name)
        if not is_table(kind) and path.exists() and read_stamp(path) is not None:
            with writing(path):
                path.unlink()
        elif is_table(kind) and _has_our_row(read_table(path), name):
            with _locked(path):
                table = read_table(path)
                rows = [row for row in table[1:] if row[0] != literal(name)]
                if rows:
                    write_csv(path, [table[0], *rows])
                else:
                    path.unlink(missing_ok=True)


def _has_our_row(table: Sequence[Sequence[str]], name: str) -> bool:
    (first, *columns), *rows = table or [[""]]
    is_ours = first == "case" and all(column in RATIOS or column.endswith(COLUMN_ENDINGS) for column in columns)
    return is_ours and bool(columns) and any(row[0] == literal(name) for row in rows)


def _enter_row(path: Path, header: Sequence[str], row: Sequence[Any]) -> None:
    """Add a row to a table, in place of any row with the same first cell."""
    header = [literal(cell) for cell in header]
    with _locked(path):
        first, *rows = read_table(path) or [header]
        if first != header:
            raise UserError(f"{path} has other columns than {', '.join(header)}. Move it, or choose another folder.")
        write_csv(path, [header, *(other for other in rows if other[0] != literal(row[0])), row])


@contextmanager
def _locked(table: Path) -> Iterator[None]:
    """Other processes fill the same table."""
    with writing(table), FileLock(table.with_name(f".{table.name}.lock")):
        yield


def _scan(data: Sample) -> Path:
    return Path(data["image"].meta["filename_or_obj"])
