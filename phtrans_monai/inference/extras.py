"""The names of the further results that can accompany a mask."""

from pathlib import Path

from ..images.files import split_ending

FRAME_FILES = {  # by kind, relative to the folder of masks. The other kinds are rows of tables.
    "probabilities": "probabilities/{}.nii.gz",
    "overlay": "overlays/{}.png",
    "slicer": "slicer/{}.seg.nrrd",
    "dicom_seg": "dicom_seg/{}.dcm",
    "rtstruct": "rtstruct/{}.dcm",
}


def case_name(mask: Path) -> str:
    return split_ending(mask)[0]


def frame_names(mask: Path, frames: int) -> list[str]:
    """Return what the further results of each of a mask's frames are called."""
    return [case_name(mask) + f"_frame{frame + 1:02}" * (frames > 1) for frame in range(frames)]


def extra_path(mask: Path, kind: str, frame_name: str) -> Path:
    return mask.parent / FRAME_FILES[kind].format(frame_name)
