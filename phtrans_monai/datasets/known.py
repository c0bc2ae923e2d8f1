"""The layouts that are known by name: the usual folders, and public data sets as they are downloaded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..base.progress import say
from . import published
from .cases import LABEL_ENDING, SIDES, DataSet, Role, case_id
from .pairing import Pairing, pair
from .trees import Tree

SYNAPSE = "TransUNet's Synapse"
BCV_FOLDERS = ("", "Training/", "RawData/Training/", "Abdomen/RawData/Training/")
ACDC_FRAME = r"**/patient*/{case:patient\d+_frame[^/]*}"


@dataclass(frozen=True)
class Known:
    """A layout, as pairs of patterns for images and labels. A data set may use several of the pairs."""

    name: str
    patterns: Sequence[tuple[str, str]]
    description: dict[str, Any] = field(default_factory=dict)  # fields of its `DataSet`
    role: Callable[[str], Role] | None = None  # of a case in the papers' split


KNOWN = [
    Known(
        "folders",
        [
            ("images{split}/{case}", "labels{split}/{case}"),
            ("images/{case}", "labels/{case}"),
            ("images/{case}", "masks/{case}"),
            ("Original/{case}", "Ground Truth/{case}"),
            ("original/{case}", "segmentation/{case}"),
            ("ISIC2018_Task1-2_{split}_Input/{case}", "ISIC2018_Task1_{split}_GroundTruth/{case}"),
        ],
    ),
    Known(
        "BCV",
        [(folder + "img/{case}", folder + r"label/label{case:\d+}") for folder in BCV_FOLDERS],
        {"label_names": published.BCV_LABELS, "modalities": ["CT"]},
        published.bcv_role,
    ),
    Known(
        "ACDC",
        [(ACDC_FRAME, ACDC_FRAME + "_gt")],
        {"label_names": published.ACDC_LABELS, "modalities": ["MRI"]},
        published.acdc_role,
    ),
    Known(
        SYNAPSE,
        [("{split}_npz/{case}",) * 2, ("{split}_vol_h5/{case}",) * 2],
        {"label_names": {n: published.BCV_LABELS[n] for n in sorted(published.BCV_SCORED)}, "modalities": ["CT"]},
    ),
    Known(
        "Data Science Bowl",
        [(folder + "{case}/images/{case}", folder + "{case}/masks") for folder in ("", "stage1_train/")],
        {"label_names": {255: "nucleus"}},
    ),
    Known(
        "Drishti-GS1",
        [("**/{split}/Images/**/{case}", "**/{split}/*GT/{case}/SoftMap")],
        {"label_names": published.FUNDUS_LABELS, "regions": published.FUNDUS_REGIONS},
    ),
]
SIDE_BY_SIDE = Known("side by side", [("{case}", "{case:[^/]+" + LABEL_ENDING + "}")])


def known_layouts(tree: Tree) -> Iterator[tuple[Known, Pairing]]:
    """Yield each known layout whose labels the tree has, with what its patterns find together."""
    for known in (*KNOWN, SIDE_BY_SIDE):
        parts = [part for patterns in known.patterns if (part := pair(tree, *patterns)).cases or part.lone_labels]
        if parts and (known is not SIDE_BY_SIDE or parts[0].cases):
            yield known, _joined(known, parts)


def described(known: Known, pairing: Pairing) -> DataSet:
    """Make the data set, with all that is known of it besides its files."""
    dataset = replace(pairing.as_dataset(known.name), **known.description)
    videos = published.CLINIC_DB_VIDEOS
    if all(case.label.parent.name == "Ground Truth" and case.id in videos for case in dataset.cases):
        return replace(dataset, cases=[replace(case, group=videos[case.id]) for case in dataset.cases])
    if known.role is None:
        return dataset
    split = replace(dataset, cases=[replace(case, role=known.role(case.id)) for case in dataset.cases])
    if split.having("train") or not dataset.cases:
        return split
    say("None of the papers' training cases is here, so their split does not apply.")
    return dataset


def _joined(known: Known, parts: list[Pairing]) -> Pairing:
    whole = Pairing(parts[0].images, parts[0].labels)
    for part in parts:
        whole.cases += part.cases
        whole.lone_images += part.lone_images
        whole.lone_labels += part.lone_labels
        whole.faults += part.faults
    whole.cases.sort(key=lambda case: SIDES.index(case.role))
    if known.role is published.acdc_role:  # the challenge's own test set may come without labels
        whole.lone_images = [path for path in whole.lone_images if published.acdc_role(case_id(path)) != "unused"]
    return whole
