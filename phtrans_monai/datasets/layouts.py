"""Recognising a folder of labelled scans."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..images.files import split_ending
from . import published
from .cases import LABEL_ENDING, Case, DataSet, Role, by_case, image_files, pair
from .picture_sets import data_science_bowl, drishti

FOLDER_PAIRS: list[tuple[str, str, Role]] = [
    ("imagesTr", "labelsTr", "train"),
    ("images", "labels", "train"),
    ("images", "masks", "train"),
    ("imagesTs", "labelsTs", "test"),
    ("Original", "Ground Truth", "train"),
    ("original", "segmentation", "train"),
    ("ISIC2018_Task1-2_Training_Input", "ISIC2018_Task1_Training_GroundTruth", "train"),
    ("ISIC2018_Task1-2_Validation_Input", "ISIC2018_Task1_Validation_GroundTruth", "validation"),
    ("ISIC2018_Task1-2_Test_Input", "ISIC2018_Task1_Test_GroundTruth", "test"),
]
LABEL_FOLDERS = {"label", "SoftMap"} | {labels for _, labels, _ in FOLDER_PAIRS}
EXPECTED = """Looked for NIfTI, PNG, JPEG and TIFF files laid out as
  Decathlon, nnU-Net  imagesTr/ and labelsTr/
  plain folders       images/ and labels/ or masks/
  side by side        NAME.nii.gz and NAME_seg.nii.gz
  BCV                 RawData/Training/img/img0001.nii.gz and RawData/Training/label/label0001.nii.gz
  ACDC                training/patient001/patient001_frame01.nii.gz and patient001_frame01_gt.nii.gz
  or as ISIC-2018, CVC-ClinicDB, the 2018 Data Science Bowl or Drishti-GS1 are downloaded"""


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
    for layout in (_folders, _bcv, _acdc, data_science_bowl, drishti, _side_by_side):
        if (dataset := layout(folder)).cases:
            return dataset
    inside = [path for path in folder.glob("[!._]*") if path.is_dir()]  # archives unpack into a folder of their own
    return recognise(inside[0]) if len(inside) == 1 and not inside[0].is_symlink() and not image_files(folder) else None


def _folders(root: Path) -> DataSet:
    cases = []
    for images, labels, role in FOLDER_PAIRS:
        if label_files := image_files(root / labels):
            cases += pair(image_files(root / images), label_files, role)
    if (root / "Ground Truth").is_dir() and {case.id for case in cases} <= set(published.CLINIC_DB_VIDEOS):
        cases = [replace(case, video=published.CLINIC_DB_VIDEOS[case.id]) for case in cases]
    by_case(case.label for case in cases)  # refuses a case that is on both sides of the split
    if not cases or not (root / "dataset.json").is_file():
        return DataSet("folders", cases)
    return DataSet("folders", cases, *_description(root / "dataset.json"))


def _side_by_side(folder: Path) -> DataSet:
    files = image_files(folder)
    labels = [path for path in files if LABEL_ENDING.search(split_ending(path)[0])]
    images = sorted(set(files) - set(labels))
    return DataSet("side by side", pair(images, labels) if by_case(images).keys() & by_case(labels).keys() else [])


def _description(path: Path) -> tuple[dict[int, str], list[str], list[list[int]] | None]:
    """Label names, modalities and regions.

    Decathlon and nnU-Net v1 map values to names. nnU-Net v2 maps names to values or, for regions, to lists of them.
    """
    description, regions = read_json(path), None
    try:
        labels = description.get("labels", {})
        if any(isinstance(value, list) for value in labels.values()):
            covered = {name: np.atleast_1d(value).astype(int).tolist() for name, value in labels.items()}
            covered = {name: values for name, values in covered.items() if values != [0]}
            names = dict(zip(map(int, description["regions_class_order"]), covered, strict=True))
            regions = list(covered.values())
        elif all(key.strip().isdigit() for key in labels):
            names = {int(value): str(name) for value, name in labels.items()}
        else:
            names = {int(value): name for name, value in labels.items()}
        channels = description.get("channel_names") or description.get("modality") or {}
        modalities = [normalize("NFKC", str(channels[key])).strip(" .") for key in sorted(channels, key=int)]
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise UserError(
            f'{path} should give labels as in "labels": {{"background": 0, "liver": 1}}, and channels as in '
            '"channel_names": {"0": "CT"}. Regions also need one value each in "regions_class_order".'
        ) from error
    if "ignore" in labels or "ignore" in names.values():
        raise UserError(f"{path} declares an 'ignore' label. Partly annotated scans are not supported.")
    for index, region in enumerate(regions or []):
        if list(names)[index] not in region or not set(region) <= set(list(names)[index:]):
            raise UserError(
                f"In {path}, the region {region} must hold its own value in `regions_class_order`, and otherwise only "
                "those of later regions. List regions from the outermost to the innermost."
            )
    return {value: names[value] for value in (names if regions else sorted(names)) if value}, modalities, regions


def _bcv(folder: Path) -> DataSet:
    start = folder.parent if folder.name in ("img", "label") else folder
    for root in (start / below for below in ("", "Training", "RawData/Training", "Abdomen/RawData/Training")):
        if (root / "img").is_dir() and (labels := image_files(root / "label", "label[0-9]*")):
            cases = _split(pair(image_files(root / "img"), labels), published.bcv_role)
            return DataSet("BCV", cases, published.BCV_LABELS, ["CT"])
    return DataSet("BCV", [])


def _acdc(folder: Path) -> DataSet:
    name = "patient[0-9]*/patient[0-9]*_frame*"
    files = [path for depth in range(4) for path in image_files(folder, "*/" * depth + name)]
    labels = [path for path in files if split_ending(path)[0].endswith("_gt")]
    labelled = {path.parent for path in labels}
    images = [path for path in files if path.parent in labelled and not split_ending(path)[0].endswith("_gt")]
    return DataSet("ACDC", _split(pair(images, labels), published.acdc_role), published.ACDC_LABELS, ["MRI"])


def _split(cases: list[Case], role: Callable[[str], Role]) -> list[Case]:
    """Apply a paper's split, unless it leaves nothing to train on: then these are other scans in the same layout."""
    split = [replace(case, role=role(case.id)) for case in cases]
    if not cases or any(case.role == "train" for case in split):
        return split
    say("None of the papers' training cases is here, so their split does not apply.")
    return cases
