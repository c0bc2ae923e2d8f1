"""Finding the scans to segment, and naming their masks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os.path import commonpath
from pathlib import Path

from ..base.errors import UserError
from ..base.progress import say
from ..images.files import ENDINGS, is_picture, is_scan, mask_name, split_ending
from .cases import CHANNEL, Case, case_id
from .layout import Layout, LayoutSetting
from .lists import is_list, read_list
from .selection import Selection, select_scans
from .templates import whole_word

Location = str | Path
Scan = tuple[str, Sequence[Path]]  # a name, and a file for each channel or one for all

CHANNEL_DEPTH = 3  # a channel's name may stand in that of its file, or in those of two folders above


def find_scans(
    inputs: Location | Sequence[Location | Case],
    output_dir: Location,
    channels: int,
    extras: Mapping[str, bool] | None = None,
    *,
    layout: LayoutSetting = None,
) -> list[dict[str, object]]:
    """Find the scans to segment, and say what is left out. This is the data of a bundle's `inference.json`.

    Args:
        inputs: Scans, folders with scans anywhere below, tables or datalists of scans, or cases of a data set.
        output_dir: The folder for the masks. Nothing in it is an input, unless it is named as one.
        channels: The number of the model's channels, by which files are gathered into scans.
        extras: Whether each kind of further result is wanted.
        layout: A pattern for the images, the names of the channels, or the DICOM series to take.

    Returns:
        For each scan its "image" files, the "output" path of its mask, and the kinds of its "extras".
    """
    output, kinds = Path(output_dir), [kind for kind, wanted in (extras or {}).items() if wanted]
    if output.exists() and not output.is_dir():
        raise UserError(f"{output} is a file, but results go into a folder. Choose another output folder.")
    chosen, found = Layout.of(layout), Selection()
    for place in [inputs] if isinstance(inputs, Location) else inputs:
        found.add(_of_cases([place]) if isinstance(place, Case) else _at(Path(place).absolute(), output, chosen))
    whole = {tuple(path.resolve() for path in paths): (name, paths) for name, paths in found.scans}
    if len(found.channels) > 1 and not chosen.channels:
        say(f"The channels are taken in this order: {', '.join(found.channels)}.")
    scans = _distinct([*whole.values(), *_gathered(found, channels, chosen.channels or found.channels)])
    masks = {output / (name + split_ending(Path(mask_name(paths[0])))[1]): paths for name, paths in scans.items()}
    sources = {path.resolve() for paths in scans.values() for path in paths}
    if taken := [mask for mask in masks if mask.resolve() in sources]:
        raise UserError(f"A result would overwrite {taken[0]}, which is an input. Choose another output folder.")
    return [{"image": list(map(str, paths)), "output": str(mask), "extras": kinds} for mask, paths in masks.items()]


def _at(place: Path, output: Path, layout: Layout) -> Selection:
    if place.is_dir():
        found = select_scans(place, output, layout)
    elif not place.exists():
        raise UserError(f"There is no file or folder at {place}.")
    elif is_list(place):
        found = _of_cases(read_list(place, labelled=False).cases)
    else:
        found = Selection(files={place: ""} if is_scan(place) else {})
    if not found.files and not found.scans:
        raise UserError(f"No scans at {place}. Looked for DICOM series, and for files ending in {', '.join(ENDINGS)}.")
    return found


def _of_cases(cases: Iterable[Case]) -> Selection:
    """A mask takes the name of its scan if that tells the case, and otherwise the name of the case."""

    def name(case: Case) -> str:
        is_own = len(case.images) == 1 and case_id(case.images[0]) == case.id
        return split_ending(case.images[0])[0] if is_own else case.id.replace("/", "_").replace("\\", "_")

    return Selection(scans=[(name(case), [path.absolute() for path in case.images]) for case in cases])


def _gathered(found: Selection, channels: int, names: Sequence[str]) -> Iterator[Scan]:
    """Gather files into scans: by the `names` of the model's channels, or else by nnU-Net's numbers for them."""
    files = sorted({path.resolve(): path for path in found.files}.values())
    spelling = {str(path).casefold(): path for path in files}
    taken = set()
    for path in files if len(names) > 1 else ():
        if paths := _named_channels(path, names, spelling):
            taken |= set(paths)
            own = whole_word(names[0]).sub("", split_ending(path)[0]).strip(" _.-")
            yield found.files[path] or own or path.parent.name, paths
    groups = defaultdict(list)
    for path in files:
        stem, ending = split_ending(path)
        if path not in taken:
            groups[path.parent, CHANNEL.sub("", stem), ending].append(path)
    for (_, stem, ending), paths in groups.items():
        count = max(1, channels // 3) if is_picture(paths[0]) else channels
        if [path.name for path in paths] == [f"{stem}_{index:04}{ending}" for index in range(count)]:
            yield stem, paths
        else:  # these are numbered scans, and not channels
            yield from ((_name(path, case=found.files[path]), [path]) for path in paths)


def _named_channels(first: Path, names: Sequence[str], files: Mapping[str, Path]) -> list[Path]:
    """Return the file of each channel, if `first` is that of the first and the others differ from it in that name."""
    word = whole_word(names[0])
    for depth in range(1, min(CHANNEL_DEPTH + 1, len(first.parts))):
        head, pieces = Path(*first.parts[:-depth]), word.split(str(Path(*first.parts[-depth:])))
        others = [str(head / name.join(pieces)).casefold() for name in names]
        if len(pieces) > 1 and all(other in files for other in others):
            return [files[other] for other in others]
    return []


def _name(path: Path, case: str) -> str:
    """Name a scan after its file, unless only its folder tells its `case`."""
    own = split_ending(Path(mask_name(path)))[0]
    return case if case and case not in own else own


def _distinct(scans: Iterable[Scan]) -> dict[str, Sequence[Path]]:
    """Namesakes take the folders that tell them apart into their names: a/ct.nii and b/ct.nii give a_ct and b_ct."""
    namesakes = defaultdict(list)
    for name, paths in scans:
        namesakes[name.casefold()].append((name, paths))
    result: dict[str, Scan] = {}
    for group in namesakes.values():
        shared = commonpath([paths[0].parent for _, paths in group])
        for name, paths in group:
            full = "_".join([*paths[0].parent.relative_to(shared).parts, name])
            if (first := result.setdefault(full.casefold(), (full, paths))[1]) is not paths:
                raise UserError(
                    f"The results of {first[0]} and {paths[0]} would have one name. Segment them into separate folders."
                )
    return dict(result.values())
