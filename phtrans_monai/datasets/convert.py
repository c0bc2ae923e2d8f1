"""Writing a data set in nnU-Net v2's layout."""

from pathlib import Path
from typing import Any

from ..base.errors import UserError
from ..base.files import write_json
from ..base.progress import in_parallel
from ..images.geometry import Volume, label_values
from ..images.nifti import write_volume
from .cases import Case, DataSet, named


def write_nnunet(dataset: DataSet, folder: Path) -> None:
    """Test cases go to imagesTs and labelsTs, and training and validation cases to imagesTr and labelsTr."""
    if any(folder.glob("*")):
        raise UserError(f"{folder} is not empty. Choose another output folder.")

    def write(case: Case) -> tuple[int, set[int]]:
        part = "Ts" if case.role == "test" else "Tr"
        image, labels = case.read()
        for index, channel in enumerate(image.data):
            write_volume(folder / f"images{part}" / f"{case.id}_{index:04}.nii.gz", Volume(channel[None], image.affine))
        write_volume(folder / f"labels{part}" / f"{case.id}.nii.gz", labels)
        return len(image.data), label_values(labels)

    channels, values = zip(*in_parallel(write, dataset.having("train", "validation", "test"), "Writing"), strict=True)
    names = named(set().union(*values) - {dataset.ignore}, dataset.label_names)
    description: dict[str, Any] = {
        "channel_names": dict(enumerate(dataset.modalities or ["unknown"] * channels[0])),
        "labels": {"background": 0, **{name: value for value, name in names.items()}},
        "numTraining": len(dataset.having("train", "validation")),
        "file_ending": ".nii.gz",
    }
    if dataset.regions:
        regions = dict(zip(dataset.label_names.values(), dataset.regions, strict=True))
        description |= {"labels": {"background": 0, **regions}, "regions_class_order": list(dataset.label_names)}
    if dataset.ignore:
        description["labels"]["ignore"] = dataset.ignore
    write_json(folder / "dataset.json", description)
