"""The scans and models of the speed benchmark."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

import phtrans_monai as p
from phtrans_monai.base.files import read_json, write_json
from phtrans_monai.images.files import read_image, read_labels
from phtrans_monai.images.geometry import Volume, cut
from phtrans_monai.images.nifti import write_volume
from phtrans_monai.models.folder import models_folder
from phtrans_monai.settings.workflow import Workflow
from phtrans_monai.transforms.resample import resize_image, resize_labels

CT_SHAPE, CT_SPACING = (147, 512, 512), (2.5, 0.68, 0.68)  # a typical BCV scan
ORGANS = 13
BCV_BUNDLE = Path(__file__).parents[1] / "bundles" / "phtrans_bcv"
TINY = {
    "channels": [4, 8, 16],
    "strides": [[2, 4, 4], 2],
    "kernels": [[1, 1, 1], 3, 3],
    "heads": [1],
    "deep_supervision": 0,
}


def abdomen(data: Path) -> tuple[Volume, Volume]:
    """A real CT, enlarged to BCV's grid, with scanner noise and the 13 largest of its model-labelled structures."""
    image = read_image([data / "ct.nii.gz"]).oriented("SAL")
    labels = read_labels(data / "ct_labels.nii.gz").oriented("SAL").data[0]
    largest = 1 + np.argsort(-np.bincount(labels.ravel())[1:])[:ORGANS]
    table = np.zeros(labels.max() + 1, np.uint8)
    table[largest] = range(1, ORGANS + 1)
    shape = np.rint(image.grid.spacing * image.grid.shape / CT_SPACING).astype(int)
    shape[0], corner = CT_SHAPE[0], (shape - CT_SHAPE) // 2 * [0, 1, 1]
    ct = (
        cut(resize_image(torch.from_numpy(image.data + 1000), shape.tolist(), [3] * 3).numpy(), corner, CT_SHAPE) - 1000
    )
    ct += 10 * np.random.default_rng(0).standard_normal(ct.shape, np.float32)
    labels = cut(resize_labels(table[labels], shape.tolist(), [1] * 3)[None], corner, CT_SHAPE)
    affine = np.diag([-1, 1, 1, 1])[:, [2, 1, 0, 3]] @ np.diag([*CT_SPACING, 1])
    return Volume(ct.round().astype(np.int16), affine), Volume(labels, affine)


def write_scan(path: Path, volume: Volume) -> None:
    """In BCV's order of axes, so that nnU-Net, which does not reorient, shows the network the same arrays."""
    write_volume(path, volume.oriented("LAS"))


def write_case(folder: Path, image: Volume, labels: Volume, model: Path, **changes: Any) -> None:
    """The arrays of the single stages: logits that favour the true labels, and a guess that is a few voxels off."""
    shutil.copytree(model / "peer", folder, dirs_exist_ok=True)
    plan, label = read_json(folder / "plan.json") | changes, labels.data[0]
    write_json(folder / "plan.json", plan | {"scanned": image.grid.spacing.tolist()})
    shape = np.rint(label.shape * image.grid.spacing / plan["spacing"]).astype(int).tolist()
    logits = np.random.default_rng(0).standard_normal((plan["classes"], *shape), np.float32)
    logits += 6 * (resize_labels(label, shape, [1] * 3) == np.arange(plan["classes"]).reshape(-1, 1, 1, 1))
    guess = ndimage.shift(label, (1, 2, -1), order=0)
    for name, array in {
        "image": image.data[0].astype(np.float32),
        "label": label,
        "logits": logits,
        "guess": guess,
    }.items():
        np.save(folder / f"{name}.npy", np.ascontiguousarray(array))


def untrained_bcv(bundle: Path, data: Path, **network: Any) -> Path:
    """The BCV bundle with its initial weights and the statistics of `data`. Speed does not depend on the weights."""
    shutil.copytree(BCV_BUNDLE / "configs", bundle / "configs")
    settings = {f"network_def#{key}": value for key, value in network.items()}
    workflow = Workflow(bundle, ["train"], {"dataset_dir": data, **settings})
    [record], value = workflow.initialize(), workflow.parser.get_parsed_content
    record.save(models_folder(bundle))
    torch.save(value("network_def").state_dict(), models_folder(bundle) / "model.pt")
    return with_peer_model(bundle)


def with_peer_model(bundle: Path) -> Path:
    """Add what a peer needs to run the same model: the network on plain layers, and the plan."""
    model = p.Segmenter(bundle, device="cpu")
    plan = {key: model.setting(key) for key in ("intensity", "spacing", "patch_size")}
    write_json(bundle / "peer" / "plan.json", plan | {"classes": len(model.labels)})
    network = model.setting("network").to(memory_format=torch.contiguous_format)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(network).save(bundle / "peer" / "model.ts")
    shutil.copy(models_folder(bundle) / "model.pt", bundle / "peer")
    return bundle
