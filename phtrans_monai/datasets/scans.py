"""Finding the scans to segment, and naming their masks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..base.errors import UserError
from ..images.files import ENDINGS, is_picture, is_prediction, split_ending
from .cases import CHANNEL, LABEL_ENDING, image_files
from .layouts import LABEL_FOLDERS

Location = str | Path


def find_scans(inputs: Location | Sequence[Location], output_dir: Location, channels: int) -> list[dict[str, object]]:
    """One {"image": its files, "output": its mask} for each scan in the given files and folders."""
    output = Path(output_dir)
    places = [inputs] if isinstance(inputs, Location) else inputs
    files = list(dict.fromkeys(file.absolute() for place in places for file in _files(Path(place), output)))
    protected = {file.resolve() for file in files}
    scans: dict[Path, list[Path]] = {}
    for name, paths in _grouped(files, channels):
        mask = output / (Path(name).with_suffix(".png") if is_picture(paths[0]) else name)
        if mask in scans:
            raise UserError(
                f"{scans[mask][0]} and {paths[0]} would both be written to {mask}. "
                "Segment them into separate output folders."
            )
        if mask.resolve() in protected or (mask.exists() and not is_prediction(mask)):
            raise UserError(f"A mask would overwrite {mask}, which is no earlier prediction. Choose another folder.")
        scans[mask] = paths
    return [{"image": [str(path) for path in paths], "output": str(mask)} for mask, paths in scans.items()]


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
        files = [place] if split_ending(place)[1] else []
    else:
        raise UserError(f"There is no file or folder at {place}.")
    if not files:
        raise UserError(f"No scans at {place}. Looked for files ending in {', '.join(ENDINGS)}.")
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
            yield stem + ending, paths
        else:
            yield from ((path.name, [path]) for path in paths)
