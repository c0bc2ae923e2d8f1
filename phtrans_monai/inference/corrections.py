"""Reading a scan's labels back from its mask, or from the files in which somebody has corrected them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.label_names import match_by_name
from ..base.progress import listing
from ..images.files import read_grid, read_label_frames, read_labels_on, read_names
from ..images.geometry import Grid, Volume, label_values
from .extras import extra_path


def read_back(
    mask: Path, scan: Path, frames: Sequence[str], corrected: Sequence[Path], names: Mapping[int, str]
) -> Volume:
    """Return the labels on the scan's grid, with a channel for each frame.

    Args:
        mask: The mask's file, which gives every frame that has no corrected Slicer file.
        scan: The scan's first file.
        frames: The names of the frames.
        corrected: The files that have been changed since they were written. They must agree with each other.
        names: The name of each of the model's label values, without the background.
    """
    grid = read_grid(scan)
    paths = [extra_path(mask, "slicer", frame) for frame in frames]
    segmented = {
        frame: _read_segments(path, grid, scan, names) for frame, path in enumerate(paths) if path in corrected
    }
    if len(segmented) == len(frames) and mask not in corrected:
        return Volume(np.stack(list(segmented.values())), grid.affine)

    labels = _read_mask(mask, grid, scan, len(frames), names)
    for frame, segments in segmented.items():
        if mask in corrected and not np.array_equal(labels[frame], segments):
            raise UserError(f"{mask} and {paths[frame]} have both been corrected, and differ. Remove one of them.")
        labels[frame] = segments
    return Volume(labels, grid.affine)


def _read_mask(mask: Path, grid: Grid, scan: Path, frames: int, names: Mapping[int, str]) -> np.ndarray:
    labels = read_label_frames(mask).aligned(grid, mask, scan)
    if len(labels.data) != frames:
        raise UserError(f"{mask} has {len(labels.data)} frame(s), but its scan has {frames}. Save it with all of them.")
    if unknown := label_values(labels) - names.keys():
        raise UserError(
            f"{mask} has the label value(s) {listing(sorted(unknown))}, but the model knows "
            f"{listing(list(names), most=20)}. Correct them with those values."
        )
    return labels.data.astype(np.min_scalar_type(max(names)))


def _read_segments(path: Path, grid: Grid, scan: Path, names: Mapping[int, str]) -> np.ndarray:
    """3D Slicer renumbers segments as they are removed and added, so they are matched by name."""
    labels, segments = read_labels_on(path, grid, scan), read_names(path)
    values = match_by_name(segments, names)
    if unknown := [f"'{segments.get(value, value)}'" for value in sorted(label_values(labels) - values.keys())]:
        raise UserError(
            f"{path} has the segment(s) {listing(unknown)}, but the model knows "
            f"{listing(list(names.values()), most=20)}. Give each segment one of those names."
        )
    table = np.array([values.get(value, 0) for value in range(int(labels.data.max()) + 1)])
    return table.astype(np.min_scalar_type(max(names)))[labels.data[0]]
