"""Finding the scans to segment, and naming their results."""

import csv
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from os.path import commonpath
from pathlib import Path

from ..base.errors import UserError
from ..base.files import literal
from ..images.files import ENDINGS, is_picture, is_scan, mask_name, read_label_frames, split_ending
from .cases import CHANNEL, LABEL_ENDING, image_files
from .layouts import LABEL_FOLDERS

Location = str | Path

EXTRAS = {  # further results, relative to the folder of masks: a file for each case, or one table for all
    "probabilities": "probabilities/{}.nii.gz",
    "overlay": "overlays/{}.png",
    "slicer": "slicer/{}.seg.nrrd",
    "volumes": "volumes.csv",
    "cup_to_disc": "cup_to_disc.csv",
}


def find_scans(
    inputs: Location | Sequence[Location], output_dir: Location, channels: int, extras: Mapping[str, bool] | None = None
) -> list[dict[str, object]]:
    """For each scan in the given files and folders, its "image" files, its "output" and the kinds of its "extras"."""
    output, kinds = Path(output_dir), [kind for kind, wanted in (extras or {}).items() if wanted]
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file, but results go into a folder. Choose another output folder.")
    places = [inputs] if isinstance(inputs, Location) else inputs
    files = {file.resolve(): file.absolute() for place in places for file in _files(Path(place), output)}
    scans = {output / name: paths for name, paths in _distinct(_grouped(files.values(), channels)).items()}
    for mask in scans:
        require_free(mask, kinds, [case_name(mask)], inputs=files)
    return [{"image": list(map(str, paths)), "output": str(mask), "extras": kinds} for mask, paths in scans.items()]


def require_free(mask: Path, kinds: Sequence[str], names: Sequence[str], inputs: Container[Path] = ()) -> None:
    """Refuse a mask that would take the place of an input."""
    if mask.resolve() in inputs:
        raise UserError(f"A result would overwrite {mask}, which is an input. Choose another folder.")


def case_name(mask: Path) -> str:
    return split_ending(mask)[0]


def frame_names(mask: Path, frames: int | None = None) -> list[str]:
    """What a mask's extras are called, one name for each of its `frames`: by default those of the mask on disk."""
    try:
        frames = frames or len(read_label_frames(mask).data)
    except UserError:  # missing or damaged
        frames = 1
    return [case_name(mask) + f"_frame{frame + 1:02}" * (frames > 1) for frame in range(frames)]


def is_table(kind: str) -> bool:
    return EXTRAS[kind].endswith(".csv")


def extra_path(mask: Path, kind: str, name: str) -> Path:
    return mask.parent / EXTRAS[kind].format(name)


def read_table(path: Path) -> list[list[str]]:
    """The rows that are not blank, header first. A missing table has none."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines(True) if path.is_file() else []
    return list(filter(None, csv.reader(lines)))


def has_extras(mask: Path, kinds: Sequence[str]) -> bool:
    """Whether each frame of the mask has its file, or its row, of each kind."""

    def has(kind: str, name: str) -> bool:
        path = extra_path(mask, kind, name)
        return any(row[0] == literal(name) for row in read_table(path)[1:]) if is_table(kind) else path.exists()

    return not kinds or all(has(kind, name) for name in frame_names(mask) for kind in kinds)


def _files(place: Path, output: Path) -> list[Path]:
    """A file itself, or the scans anywhere below a folder: not their labels, cine series or earlier masks."""
    if place.is_dir():
        inside = place.resolve() in output.resolve().parents
        files = [
            path
            for path in image_files(place, "**/*")
            if not LABEL_FOLDERS.intersection(path.relative_to(place).parts)
            and not LABEL_ENDING.search(split_ending(path)[0])
            and not split_ending(path)[0].endswith("_4d")
            and not (inside and output.resolve() in path.resolve().parents)
        ]
    elif place.exists():
        files = [place] if is_scan(place) else []
    else:
        raise UserError(f"There is no file or folder at {place}.")
    if not files:
        raise UserError(f"No scans at {place}. Looked for DICOM series, and for files ending in {', '.join(ENDINGS)}.")
    return files


def _grouped(files: Iterable[Path], channels: int) -> Iterable[tuple[str, list[Path]]]:
    """NAME_0000, NAME_0001, … are one scan if they are exactly the model's channels, and otherwise numbered scans."""
    groups = defaultdict(list)
    for path in sorted(files):
        stem, ending = split_ending(path)
        groups[path.parent, CHANNEL.sub("", stem), ending].append(path)
    for (_, stem, ending), paths in groups.items():
        count = channels // 3 if is_picture(paths[0]) else channels
        if [path.name for path in paths] == [f"{stem}_{index:04}{ending}" for index in range(count)]:
            yield stem + split_ending(Path(mask_name(paths[0])))[1], paths
        else:
            yield from ((mask_name(path), [path]) for path in paths)


def _distinct(scans: Iterable[tuple[str, list[Path]]]) -> dict[str, list[Path]]:
    """Namesakes take the folders that tell them apart into their names: a/ct.nii and b/ct.nii give a_ct and b_ct."""
    namesakes = defaultdict(list)
    for name, paths in scans:
        namesakes[case_name(Path(name)).casefold()].append((name, paths))
    result: dict[str, tuple[str, list[Path]]] = {}
    for group in namesakes.values():
        shared = commonpath([paths[0].parent for _, paths in group])
        for name, paths in group:
            full = "_".join([*paths[0].parent.relative_to(shared).parts, name])
            if (first := result.setdefault(case_name(Path(full)).casefold(), (full, paths))[1]) is not paths:
                raise UserError(
                    f"The results of {first[0]} and {paths[0]} would have one name. Segment them into separate folders."
                )
    return dict(result.values())
