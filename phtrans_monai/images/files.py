"""Scans and label maps in any supported format. Each format is a module with the same few functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from ..base.errors import UserError
from . import dicom, itk, nifti, pictures, slicer, synapse, tiff
from .geometry import Grid, Volume

FORMATS = {ending: module for module in (nifti, itk, dicom, pictures, synapse) for ending in module.ENDINGS}
ENDINGS = tuple(FORMATS)
LARGEST_LABEL = 2**16 - 1
MARK = "phtrans-monai"  # in the header of a predicted mask, so that it can be told from anyone's labels


def split_ending(path: Path) -> tuple[str, str]:
    """Split a.nii.gz into "a" and ".nii.gz". The ending is empty for what is no image, and for a DICOM series."""
    for ending, module in FORMATS.items():
        stem = path.name[: -len(ending)]
        if path.name.lower().endswith(ending) and (module is not synapse or synapse.NAME.fullmatch(stem)):
            return stem, path.name[-len(ending) :]
    return path.name, ""


def is_picture(path: Path) -> bool:
    """Test whether a path names a picture, or a folder of masks that are pictures."""
    module = _format(path)
    return module is pictures or (module is dicom and dicom.is_picture(path))


def is_segmentation(path: Path) -> bool:
    """Test whether a path names a 3D Slicer segmentation."""
    return path.name.lower().endswith(slicer.ENDING)


def is_scan(path: Path) -> bool:
    """Test whether a path names one image: a file of a known format, or the folder of a DICOM series."""
    if path.is_dir():
        return dicom.is_series(path)
    ending = split_ending(path)[1].lower()
    return dicom.is_dicom(path) if FORMATS.get(ending, dicom) is dicom and path.exists() else bool(ending)


def source_files(path: Path) -> list[Path]:
    """List every file that reading `path` may open, so that a change in any can be noticed."""
    if path.is_dir():
        return sorted(path.glob("[!.]*"))
    return module.source_files(path) if (module := _format(path)) in (nifti, itk, tiff, dicom) else [path]


def mask_name(path: Path) -> str:
    """Name the file of a scan's mask. It has the scan's format where that can hold a mask in a single file."""
    module, (stem, ending) = _format(path), split_ending(path)
    if module is itk:
        return stem + itk.DETACHED.get(ending.lower(), ending.lower())
    if module is tiff or ending.lower() in nifti.WRITTEN:
        return stem + ending
    return stem + (".png" if is_picture(path) else ".nii.gz")


def read_image(paths: Sequence[Path]) -> Volume:
    """Read one scan as float32, with the channels of all its files on the grid of the first.

    NaN and infinities become the lowest value of their channel.
    """
    first, *others = (_finite(_format(path).read_image(path), path) for path in paths)
    channels = [_registered(other, first.grid, path, paths[0]) for other, path in zip(others, paths[1:], strict=True)]
    return Volume(np.concatenate([first.data, *channels]), first.affine) if channels else first


def read_labels(path: Path) -> Volume:
    """Read one label map, with one channel, as the smallest unsigned type that holds it."""
    volume = read_label_frames(path)
    if (channels := len(volume.data)) != 1:
        raise UserError(f"{path} has {channels} channels, but a label map has one. Merge them into one map.")
    return volume


def read_label_frames(path: Path) -> Volume:
    """Read labels as `read_labels` does, with one channel for each frame of a 4D mask."""
    volume = (slicer if is_segmentation(path) else _format(path)).read_labels(path)
    data = volume.data
    low, high = data.min(), data.max()
    whole = data if data.dtype.kind in "iu" else np.rint(data)
    if not 0 <= low <= high <= LARGEST_LABEL or (whole is not data and np.abs(whole - data).max() > 0.01):
        raise UserError(
            f"{path} is not a label map: its values, from {low:g} to {high:g}, should be whole numbers "
            f"from 0 to {LARGEST_LABEL}. Is it an image, or was it resampled with interpolation?"
        )
    return Volume(whole.astype(np.min_scalar_type(round(float(high))), copy=False), volume.affine)


def read_labels_on(path: Path, grid: Grid, scan: Path, values: Mapping[str, int] | None = None) -> Volume:
    """Read the label map of a scan onto its grid.

    Args:
        path: A label file, or a folder of pictures: one for each slice of a volume, or for each object in a picture.
        grid: The scan's grid. The labels must lie on it, unless they are a cropped 3D Slicer segmentation, or have
            its shape and no geometry of their own.
        scan: The scan's file.
        values: The value to give each segment or colour that the file names; see `renumbered`.
    """
    if dicom.is_segmentation(path):
        return dicom.read_labels_on([path], grid, scan, values or None)
    if path.is_dir() and is_picture(path) and grid.shape[2] > 1:
        labels = _stacked(path, grid, scan, values)
    else:
        labels = renumbered(read_labels(path), path, values)
    if grid.shape[2] == 1 and read_stamp(path) is None:
        pictures.require_same_turn(path, scan)
    if is_segmentation(path):
        labels = labels.padded_to(grid)
    if _borrows_geometry(labels.grid, grid):
        return Volume(labels.data, grid.affine)
    return labels.aligned(grid, path, scan)


def renumbered(labels: Volume, path: Path, values: Mapping[str, int] | None) -> Volume:
    """Give what the file `path` names the value that `values` has for that name, in any letter case, or else 0.

    Values that the file does not name stay as they are, and so do all if `values` is empty.
    """
    if not values or not (names := read_names(path)):
        return labels
    wanted = {name.strip().casefold(): value for name, value in values.items()}
    table = np.arange(max(int(labels.data.max()), *names) + 1)
    table[list(names)] = [wanted.get(name.strip().casefold(), 0) for name in names.values()]
    return Volume(table.astype(np.min_scalar_type(table.max()))[labels.data], labels.affine)


def read_names(path: Path) -> dict[int, str]:
    """Read what a label file itself calls its values, if anything."""
    if is_segmentation(path):
        return slicer.read_names(path)
    if dicom.is_segmentation(path):
        return dicom.read_names(path)
    return pictures.read_names(path) if _format(path) is pictures else {}


def read_notes(path: Path, scan: Grid | None = None) -> list[str]:
    """Say what is doubtful about a file that can be read, in sentences that do not name it.

    For a label file, `scan` is the grid of its image.
    """
    module = _format(path)
    notes = module.read_notes(path) if module in (nifti, tiff, pictures) else []
    if scan and module in (nifti, itk) and _borrows_geometry(module.read_grid(path), scan):
        notes.append(
            "The label file has no geometry of its own, so it is laid on its scan voxel for voxel. "
            "See in the overlays that it fits."
        )
    return notes


def read_grid(path: Path) -> Grid:
    return _format(path).read_grid(path)


def write_labels(path: Path, labels: np.ndarray, like: Path, stamp: str = "") -> None:
    """Write predicted labels, (*grid) or (*grid, frames), on the grid of the scan `like`.

    `stamp` is up to 16 letters and digits, which `read_stamp` gives back.
    """
    _write(path, labels, like, f"{MARK} {stamp}".strip())


def write_maps(path: Path, maps: np.ndarray, like: Path) -> None:
    """Write float32 (classes, *grid) as a 4D NIfTI on the grid of `like`. One class at a time is held in memory."""
    _write(path, np.moveaxis(maps, 0, -1), like, MARK)


def write_segmentation(path: Path, labels: np.ndarray, like: Path, names: Mapping[int, str]) -> None:
    """Write labels as a 3D Slicer .seg.nrrd, with a named and coloured segment for each value in `names`."""
    slicer.write(path, labels, read_grid(like), names, MARK)


def read_stamp(path: Path) -> str | None:
    """Read the stamp of a file written here. It is None for any other file: missing, damaged or someone's own.

    An empty file holds nobody's work, so it counts as ours, without a stamp.
    """
    if path.is_file() and not path.stat().st_size:
        return ""
    module = _format(path)
    try:
        mark, _, stamp = (module.read_mark(path) if module is not synapse else "").partition(" ")
    except UserError:
        return None
    return stamp if mark == MARK else None


def _finite(image: Volume, path: Path) -> Volume:
    for channel in image.data:
        finite = np.isfinite(channel)
        if not finite.any():
            raise UserError(f"{path} has a channel without one finite value. Export the scan again.")
        if not finite.all():
            channel[~finite] = channel[finite].min()
    return image


def _registered(image: Volume, grid: Grid, path: Path, first: Path) -> np.ndarray:
    """Put further channels on the first one's grid. Those on another are resampled, if the two share their place."""
    has_geometry = not image.grid.is_bare and not grid.is_bare
    if (
        has_geometry
        and not image.lies_on(grid)
        and (grid.holds_centre_of(image.grid) or image.grid.holds_centre_of(grid))
    ):
        return image.resampled_to(grid).data
    return image.aligned(grid, path, first).data


def _borrows_geometry(labels: Grid, scan: Grid) -> bool:
    """Test whether labels were saved as a plain array of the scan's shape, as some of LiTS's were."""
    return labels.is_bare and labels.shape == scan.shape and not labels.matches(scan)


def _stacked(folder: Path, grid: Grid, scan: Path, values: Mapping[str, int] | None) -> Volume:
    """Read one picture for each slice. The masks and a series' files correspond in the order of their names."""
    masks = pictures.files_in(folder)
    data = np.zeros((1, *grid.shape), np.uint16, order="F")
    boxes = dicom.slice_boxes(scan) if _format(scan) is dicom else [()] * grid.shape[2]  # a tilted slice fills a part
    for index, path in enumerate(_in_slice_order(masks, folder, scan, grid.shape[2])):
        plane = data[0, ..., index][boxes[index]]
        mask = renumbered(read_labels(path), path, values).data
        if mask.shape[1:3] != plane.shape:
            raise UserError(f"{path} is not of the size of the slices of {scan}. Check that the two belong together.")
        plane[...] = mask[0, ..., 0]
    return Volume(data.astype(np.min_scalar_type(data.max())), grid.affine)


def _in_slice_order(masks: Sequence[Path], folder: Path, scan: Path, depth: int) -> Sequence[Path]:
    """Return the mask for each index on the last axis of the scan's grid."""
    slices = dicom.slice_files(scan) if _format(scan) is dicom else []
    files = sorted(set(slices), key=pictures.numeric_order)
    count = len(files) if len(files) > 1 else depth
    if len(masks) != count:
        raise UserError(f"{folder} holds {len(masks)} masks, but {scan} has {count} slices. Give each slice one mask.")
    if len(files) <= 1:  # one file holds all the slices
        return masks
    places = {file: place for place, file in enumerate(files)}
    order = [places[file] for file in slices]
    are_namesakes = all(mask.stem in (file.stem, file.name) for mask, file in zip(masks, files, strict=True))
    if not are_namesakes and np.abs(np.diff(order)).max() > 1:
        raise UserError(
            f"The names of the files in {scan} do not follow the order of its slices, so it is unclear which mask in "
            f"{folder} belongs to which. Give each mask the name of its slice's file."
        )
    return [masks[place] for place in order]


def _write(path: Path, data: np.ndarray, like: Path, mark: str) -> None:
    module = tiff if path.suffix.lower() in tiff.ENDINGS else _format(path)
    module.write(path, data, like if _format(like) is module else read_grid(like), mark)


def _format(path: Path) -> ModuleType:
    if path.is_dir():
        return dicom if dicom.is_series(path) else pictures
    ending = split_ending(path)[1].lower()
    if ending in tiff.ENDINGS and tiff.is_stack(path):
        return tiff
    return FORMATS.get(ending, dicom)  # DICOM files need no ending
