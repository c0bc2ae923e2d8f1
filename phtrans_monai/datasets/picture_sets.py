"""Public picture sets whose labels are a folder of masks for each picture."""

from pathlib import Path

from .cases import DataSet, Role, image_files, joined, pair
from .published import FUNDUS_LABELS, FUNDUS_REGIONS

DRISHTI_PARTS: dict[str, Role] = {"Training": "train", "Test": "test"}


def data_science_bowl(folder: Path) -> DataSet:
    """<id>/images/<id>.png, with one file for each nucleus in <id>/masks."""
    root = folder / "stage1_train" if (folder / "stage1_train").is_dir() else folder
    images = [path for path in image_files(root, "*/images/*") if path.stem == path.parents[1].name]
    masks = [masks for path in images if (masks := path.parents[1] / "masks").is_dir()]
    return joined("Data Science Bowl", [pair(images, masks)] if masks else [], label_names={255: "nucleus"})


def drishti(folder: Path) -> DataSet:
    """Training/Images/**/<id>.png with Training/GT/<id>/SoftMap, and the same under Test."""
    parts = []
    for part, role in DRISHTI_PARTS.items():
        for root in (root for depth in range(3) for root in folder.glob("[!._]*/" * depth + part)):
            if maps := sorted(root.glob("*GT/*/SoftMap")):
                parts.append(pair(image_files(root / "Images", "**/*"), maps, role))
    return joined("Drishti-GS1", parts, label_names=FUNDUS_LABELS, regions=FUNDUS_REGIONS)
