"""Recognising a folder of labelled scans."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..images.nifti import split_ending
from . import published
from .cases import CHANNEL, Case, DataSet, Role, by_case, image_files

FOLDER_PAIRS: list[tuple[str, str, Role]] = [
    ("imagesTr", "labelsTr", "train"),
    ("images", "labels", "train"),
    ("images", "masks", "train"),
    ("imagesTs", "labelsTs", "test"),
]
LABEL_FOLDERS = {"label"} | {labels for _, labels, _ in FOLDER_PAIRS}
EXPECTED = """Looked for NIfTI files laid out as
  Decathlon, nnU-Net  imagesTr/ and labelsTr/
  plain folders       images/ and labels/ or masks/
  BCV                 RawData/Training/img/img0001.nii.gz and RawData/Training/label/label0001.nii.gz
  ACDC                training/patient001/patient001_frame01.nii.gz and patient001_frame01_gt.nii.gz"""


def read_dataset(folder: Path, source: str = "") -> DataSet:
    """The data set in `folder`. `source` says where to get it, for the error when there is none."""
    if dataset := recognise(folder):
        return dataset
    if folder.is_dir():
        found = listing(sorted(path.name for path in folder.iterdir())) or "nothing"
        problem = f"No labelled scans in {folder}, which holds {found}.\n{EXPECTED}"
    else:
        problem = f"There is no data folder at {folder}."
    raise UserError(
        "\n".join(filter(None, [problem, source, "To try the whole job without data, run `phtrans demo`."]))
    )


def recognise(folder: Path) -> DataSet | None:
    for layout in (_folders, _bcv, _acdc):
        if (dataset := layout(folder)).cases:
            return dataset
    return None


def _folders(root: Path) -> DataSet:
    cases = []
    for images, labels, role in FOLDER_PAIRS:
        if label_files := image_files(root / labels):
            cases += _pair(image_files(root / images), label_files, role)
    by_case(case.label for case in cases)  # refuses a case that is on both sides of the split
    if not cases or not (root / "dataset.json").is_file():
        return DataSet("folders", cases)
    return DataSet("folders", cases, *_description(root / "dataset.json"))


def _description(path: Path) -> tuple[dict[int, str], list[str]]:
    """Label names and modalities. Decathlon and nnU-Net v1 map values to names; nnU-Net v2 maps names to values."""
    description = read_json(path)
    try:
        labels = description.get("labels", {})
        by_value = all(key.strip().isdigit() for key in labels)
        names = {int(k): str(v) for k, v in labels.items()} if by_value else {int(v): k for k, v in labels.items()}
        channels = description.get("channel_names") or description.get("modality") or {}
        modalities = [str(channels[key]) for key in sorted(channels, key=int)]
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f'{path} should give one value for each label, as in "labels": {{"background": 0, "liver": 1}}, and '
            'channels as in "channel_names": {"0": "CT"}. Overlapping regions are not supported.'
        ) from error
    if "ignore" in names.values():
        raise UserError(f"{path} declares an 'ignore' label. Partly annotated scans are not supported.")
    return {value: name for value, name in names.items() if value}, modalities


def _bcv(folder: Path) -> DataSet:
    start = folder.parent if folder.name in ("img", "label") else folder
    for root in (start / below for below in ("", "Training", "RawData/Training", "Abdomen/RawData/Training")):
        if (root / "img").is_dir() and (labels := image_files(root / "label", "label[0-9]*")):
            cases = _split(_pair(image_files(root / "img"), labels), published.bcv_role)
            return DataSet("BCV", cases, published.BCV_LABELS, ["CT"])
    return DataSet("BCV", [])


def _acdc(folder: Path) -> DataSet:
    name = "patient[0-9]*/patient[0-9]*_frame*"
    files = [path for depth in range(4) for path in image_files(folder, "*/" * depth + name)]
    labels = [path for path in files if split_ending(path)[0].endswith("_gt")]
    labelled = {path.parent for path in labels}
    images = [path for path in files if path.parent in labelled and not split_ending(path)[0].endswith("_gt")]
    return DataSet("ACDC", _split(_pair(images, labels), published.acdc_role), published.ACDC_LABELS, ["MRI"])


def _split(cases: list[Case], role: Callable[[str], Role]) -> list[Case]:
    """Apply a paper's split, unless it leaves nothing to train on: then these are other scans in the same layout."""
    split = [replace(case, role=role(case.id)) for case in cases]
    if not cases or any(case.role == "train" for case in split):
        return split
    say("None of the papers' training cases is here, so their split does not apply.")
    return cases


def _pair(images: Iterable[Path], labels: Iterable[Path], role: Role = "train") -> list[Case]:
    label_of = by_case(labels)
    channels = defaultdict(list)
    for name, path in by_case(images).items():
        channels[name if name in label_of else CHANNEL.sub("", name)].append(path)
    alone = {
        "Images without a label": [paths[0] for name, paths in channels.items() if name not in label_of],
        "Labels without an image": [path for name, path in label_of.items() if name not in channels],
    }
    if problems := [f"{kind}: {listing(paths)}." for kind, paths in alone.items() if paths]:
        raise UserError("\n".join([*problems, "Add the missing files, or move these out of the data set."]))
    return [Case(name, tuple(channels[name]), label, role) for name, label in label_of.items()]
