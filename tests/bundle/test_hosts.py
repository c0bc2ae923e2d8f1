"""An exported bundle, driven by the ids and calls that MONAI Label 0.8.5 and MONAI Deploy App SDK 4.0.0 use."""

import json
import shutil
import sys

import monai.bundle
import nibabel
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

import phtrans_monai as p

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


@pytest.fixture
def bundle(exported, tmp_path, monkeypatch):
    """A copy on sys.path, where both hosts put it."""
    bundle = shutil.copytree(exported, tmp_path / "hosted")
    monkeypatch.syspath_prepend(bundle)
    yield bundle
    sys.modules.pop("scripts", None)


@pytest.fixture
def parser(bundle):
    parser = monai.bundle.ConfigParser()
    parser.read_config(bundle / "configs/inference.json")
    parser.read_meta(bundle / "configs/metadata.json")
    return parser


@pytest.fixture(scope="module")
def scan(balls, trained_once, save, tmp_path_factory):
    """An integer scan that must be turned and resampled, and our own mask of it."""
    folder = tmp_path_factory.mktemp("scan")
    voxels = nibabel.load(balls / "images/ball0.nii.gz").get_fdata().astype(np.int16)
    path = save(folder / "scan.nii.gz", voxels, np.diag([-1.25, 1, 0.75, 1])[:, [1, 0, 2, 3]])
    p.predict(trained_once, path, folder / "masks")
    mask = nibabel.load(folder / "masks/scan.nii.gz").get_fdata()
    assert mask.any()
    return path, mask


def test_monai_label_segments(bundle, parser, scan):
    path, mask = scan
    parser.config.update({"bundle_root": str(bundle), "device": "cpu"})
    network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(bundle / "models/model.pt"))
    data = {"image": str(path), "image_path": str(path), "device": "cpu"}
    for transform in parser.get_parsed_content("preprocessing").transforms:
        data = transform(data)
    with torch.no_grad():
        data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
    for transform in parser.get_parsed_content("postprocessing").transforms:
        data = transform(data)

    np.testing.assert_array_equal(data["pred"].array[0], mask)
    assert tuple(data["image"].meta["spatial_shape"]) == mask.shape  # so its restore step resizes nothing
    np.testing.assert_array_equal(data["image"].meta["original_affine"], nibabel.load(path).affine)
    assert not (bundle / "eval").exists()


def test_monai_label_names_masks_by_their_values(shipped):
    metadata = json.loads((shipped / "pdau_net_drishti/configs/metadata.json").read_text())
    assert metadata["network_data_format"]["outputs"]["pred"]["channel_def"] == {
        "128": "optic disc",
        "255": "optic cup",
    }


def test_monai_label_trains(bundle, exported, balls, tmp_path):
    data = shutil.copytree(balls, tmp_path / "datastore")
    cases = [{key: str(data / f"{key}s/ball{case}.nii.gz") for key in ("image", "label")} for case in range(4)]
    train = json.loads((bundle / "configs/train.json").read_text())
    loader = {
        "_target_": "CheckpointLoader",
        "load_path": str(bundle / "models/model.pt"),
        "load_dict": {"model": "$@network"},
        "strict": False,
    }
    overrides = {
        "bundle_root": str(bundle),
        "device": "cpu",
        "train#trainer#max_epochs": 1,
        "train#dataset#data": cases[:3],
        "validate#dataset#data": cases[3:],
        "train#handlers": [loader, *train["train"]["handlers"]],
    }
    monai.bundle.run("run", config_file=str(bundle / "configs/train.json"), steps_per_epoch=2, **overrides)
    before, after = (torch.load(folder / "models/model.pt") for folder in (exported, bundle))
    assert 0 < max((after[key] - before[key]).abs().max() for key in before) < 0.1  # it went on from those weights


def test_monai_deploy_segments(bundle, parser, scan):
    path, mask = scan
    device = parser.get_parsed_content("device")
    chains = [parser.get_parsed_content(name) for name in ("preprocessing", "postprocessing")]
    for chain in chains:
        chain.transforms = [t for t in chain.transforms if not type(t).__name__.startswith(("LoadImage", "SaveImage"))]
        assert isinstance(chain.transforms[0], MapTransform)  # or it would pass bare tensors
    nifti = nibabel.load(path)
    meta = {
        "affine": nifti.affine,
        "original_affine": nifti.affine,
        "original_channel_dim": "no_channel",
        "spatial_shape": np.array(nifti.shape),
    }
    network = torch.jit.load(bundle / "models/model.ts", map_location=device).eval()
    with torch.no_grad():
        inputs = chains[0]({"image": MetaTensor.ensure_torch_and_prune_meta(np.asarray(nifti.dataobj), meta)})
        logits = parser.get_parsed_content("inferer")(inputs=inputs["image"][None].to(device), network=network)
        outputs = chains[1]({"pred": logits[0], **inputs})
    np.testing.assert_array_equal(outputs["pred"].cpu().numpy()[0], mask)
