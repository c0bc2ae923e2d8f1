"""Recognising a folder of labelled scans."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..images.files import is_segmentation, read_names, split_ending
from . import published
from .cases import LABEL_ENDING, DataSet, Role, image_files, joined, pair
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
MOST_FAULTS = 10
SYNAPSE = "TransUNet's Synapse"
EXPECTED = """Looked for NIfTI, NRRD, MetaImage, DICOM, PNG, JPEG and TIFF files laid out as
  Decathlon, nnU-Net  imagesTr/ and labelsTr/
  plain folders       images/ and labels/ or masks/
  side by side        NAME.nii.gz and NAME_seg.nii.gz, or NAME.nrrd and NAME.seg.nrrd
  BCV                 RawData/Training/img/img0001.nii.gz and RawData/Training/label/label0001.nii.gz
  ACDC                training/patient001/patient001_frame01.nii.gz and patient001_frame01_gt.nii.gz
  or as TransUNet's Synapse, ISIC-2018, CVC-ClinicDB, the 2018 Data Science Bowl or Drishti-GS1 are downloaded"""


def read_dataset(folder: Path, source: str = "") -> DataSet:
    """The data set in `folder`. `source` says where to get it, for the error when there is none."""
    return _faultless(survey(folder, source))


def recognise(folder: Path) -> DataSet | None:
    return _faultless(dataset) if (dataset := _found(folder)) else None


def survey(folder: Path, source: str = "") -> DataSet:
    """As `read_dataset`, but the layout's faults are listed in the result and not raised."""
    if dataset := _found(folder):
        return dataset
    if folder.is_dir():
        found = listing(sorted(path.name for path in folder.iterdir())) or "nothing"
        problem = f"No labelled scans in {folder}, which holds {found}.\n{EXPECTED}"
    else:
        problem = f"There is no data folder at {folder}."
    raise UserError(
        "\n".join(filter(None, [problem, source, "To try the whole job without data, run `phtrans demo`."]))
    )


def _faultless(dataset: DataSet) -> DataSet:
    if faults := dataset.faults:
        more = [f"`phtrans check` lists {len(faults) - MOST_FAULTS} more."] * (len(faults) > MOST_FAULTS)
        raise UserError("\n".join([*faults[:MOST_FAULTS], *more]))
    return dataset


def _found(folder: Path) -> DataSet | None:
    for layout in (_folders, _bcv, _acdc, _synapse, data_science_bowl, drishti, _side_by_side):
        if (dataset := layout(folder)).cases or dataset.faults:
            return dataset if dataset.label_names else replace(dataset, label_names=_segment_names(dataset))
    inside = [path for path in folder.glob("[!._]*") if path.is_dir()]  # archives unpack into a folder of their own
    return _found(inside[0]) if len(inside) == 1 and not inside[0].is_symlink() and not image_files(folder) else None


def _folders(root: Path) -> DataSet:
    parts = [
        pair(image_files(root / images), label_files, role)
        for images, labels, role in FOLDER_PAIRS
        if (label_files := image_files(root / labels))
    ]
    dataset = joined("folders", parts)
    if (root / "Ground Truth").is_dir() and {case.id for case in dataset.cases} <= set(published.CLINIC_DB_VIDEOS):
        dataset = replace(dataset, cases=[replace(c, group=published.CLINIC_DB_VIDEOS[c.id]) for c in dataset.cases])
    return _described(dataset, root / "dataset.json")


def _side_by_side(folder: Path) -> DataSet:
    files = image_files(folder)
    labels = [path for path in files if LABEL_ENDING.search(split_ending(path)[0])]
    paired = pair(sorted(set(files) - set(labels)), labels)
    return _described(joined("side by side", [paired] if paired.cases else []), folder / "dataset.json")


def _segment_names(dataset: DataSet) -> dict[int, str]:
    names: dict[int, str] = {}
    for path in filter(is_segmentation, (case.label for case in dataset.having("train", "validation"))):
        with suppress(UserError):  # the checks name a damaged file
            names = read_names(path) | names
    return dict(sorted(names.items()))


def _described(dataset: DataSet, path: Path) -> DataSet:
    try:
        return replace(dataset, **_description(path)) if dataset.cases and path.is_file() else dataset
    except UserError as error:
        return replace(dataset, faults=[*dataset.faults, str(error)])


def _description(path: Path) -> dict[str, Any]:
    """Label names, modalities, regions and the ignore label.

    Decathlon and nnU-Net v1 map values to names. nnU-Net v2 maps names to values or, for regions, to lists of them.
    """
    description, regions = read_json(path), None
    try:
        labels, ignore = _without_ignore(description.get("labels", {}))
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
    for index, region in enumerate(regions or []):
        if list(names)[index] not in region or not set(region) <= set(list(names)[index:]):
            raise UserError(
                f"In {path}, the region {region} must hold its own value in `regions_class_order`, and otherwise only "
                "those of later regions. List regions from the outermost to the innermost."
            )
    names = {value: names[value] for value in (names if regions else sorted(names)) if value}
    if ignore is not None and (ignore <= 0 or ignore in names):
        raise UserError(f"In {path}, the ignore label is {ignore}. Give it a value above 0 that no other label has.")
    credit = {
        "licence": str(description.get("licence") or description.get("license") or ""),
        "reference": str(description.get("reference") or ""),
    }
    return {"label_names": names, "modalities": modalities, "regions": regions, "ignore": ignore, **credit}


def _without_ignore(labels: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    for key, value in labels.items():
        for name, number in ((key, value), (value, key)):
            if normalize("NFKC", str(name)).strip(" .").lower() == "ignore":
                return {other: labels[other] for other in labels if other != key}, int(number)
    return labels, None


def _bcv(folder: Path) -> DataSet:
    start = folder.parent if folder.name in ("img", "label") else folder
    for root in (start / below for below in ("", "Training", "RawData/Training", "Abdomen/RawData/Training")):
        if (root / "img").is_dir() and (labels := image_files(root / "label", "label[0-9]*")):
            part = _split(pair(image_files(root / "img"), labels), published.bcv_role)
            return joined("BCV", [part], label_names=published.BCV_LABELS, modalities=["CT"])
    return DataSet("BCV", [])


def _acdc(folder: Path) -> DataSet:
    name = "patient[0-9]*/patient[0-9]*_frame*"
    files = [path for depth in range(4) for path in image_files(folder, "*/" * depth + name)]
    labels = [path for path in files if split_ending(path)[0].endswith("_gt")]
    labelled = {path.parent for path in labels}  # the challenge's own test set may come without labels
    needed = {path for path in files if path.parent in labelled or published.acdc_role(path.name) != "unused"}
    images = sorted(needed - set(labels)) if labels else []
    part = _split(pair(images, labels), published.acdc_role)
    return joined("ACDC", [part], label_names=published.ACDC_LABELS, modalities=["MRI"])


def _synapse(folder: Path) -> DataSet:
    slices, volumes = image_files(folder / "train_npz"), image_files(folder / "test_vol_h5")
    names = {value: published.BCV_LABELS[value] for value in sorted(published.BCV_SCORED)}
    return joined(SYNAPSE, [pair(slices, slices), pair(volumes, volumes, "test")], label_names=names, modalities=["CT"])


def _split(dataset: DataSet, role: Callable[[str], Role]) -> DataSet:
    """Apply a paper's split, unless it leaves nothing to train on: then these are other scans in the same layout."""
    split = replace(dataset, cases=[replace(case, role=role(case.id)) for case in dataset.cases])
    if not dataset.cases or split.having("train"):
        return split
    say("None of the papers' training cases is here, so their split does not apply.")
    return dataset
