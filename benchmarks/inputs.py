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
from phtrans_monai.images.geometry import Volume
from phtrans_monai.images.nifti import write_volume
from phtrans_monai.models.folder import models_folder
from phtrans_monai.settings.workflow import Workflow
from phtrans_monai.transforms.resample import resize_labels

CT_SHAPE = (147, 512, 512)  # a typical BCV scan
BCV_BUNDLE = Path(__file__).parents[1] / "bundles" / "phtrans_bcv"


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


def untrained_bcv(bundle: Path, data: Path) -> Path:
    """The BCV bundle with its initial weights and the statistics of `data`. Speed does not depend on the weights."""
    shutil.copytree(BCV_BUNDLE / "configs", bundle / "configs")
    workflow = Workflow(bundle, ["train"], {"dataset_dir": data})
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
