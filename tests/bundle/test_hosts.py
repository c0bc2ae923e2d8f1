"""An exported bundle, driven by the ids and calls that MONAI Label 0.8.5 and MONAI Deploy App SDK 4.0.0 use.

tests/hosts/ has the same with the real packages.
"""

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
from phtrans_monai.datasets.cases import Case, DataSet
from phtrans_monai.datasets.positions import with_label_values

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


@pytest.fixture
def host(monkeypatch):
    """Read an export's inference config as both hosts do, with its folder on sys.path."""

    def host(bundle):
        monkeypatch.syspath_prepend(bundle)
        sys.modules.pop("scripts", None)
        parser = monai.bundle.ConfigParser()
        parser.read_config(bundle / "configs/inference.json")
        parser.read_meta(bundle / "configs/metadata.json")
        return parser

    yield host
    sys.modules.pop("scripts", None)


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "hosted")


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


def monai_label_infer(parser, bundle, path):
    parser.config.update({"bundle_root": str(bundle), "device": "cpu"})
    network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(bundle / "models/model.pt"))
    data = {"image": str(path), "image_path": str(path), "device": "cpu"}
    for transform in parser.get_parsed_content("preprocessing").transforms:
        data = transform(data)
    with torch.no_grad():
        data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
    for transform in parser.get_parsed_content("post_transforms").transforms:
        data = transform(data)
    return data


def monai_label_train(bundle, cases):
    """Train as Slicer's button does, which sends an empty run id."""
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
    monai.bundle.run("", config_file=str(bundle / "configs/train.json"), steps_per_epoch=2, **overrides)


def monai_deploy_infer(parser, network, path):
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
    with torch.no_grad():
        inputs = chains[0]({"image": MetaTensor.ensure_torch_and_prune_meta(np.asarray(nifti.dataobj), meta)})
        logits = parser.get_parsed_content("inferer")(inputs=inputs["image"][None], network=network)
        return chains[1]({"pred": logits[0], **inputs})["pred"].cpu().numpy()[0]


def datastore(data):
    return [{key: str(data / f"{key}s/ball{case}.nii.gz") for key in ("image", "label")} for case in range(4)]


def test_monai_label_segments(bundle, host, scan):
    path, mask = scan
    data = monai_label_infer(host(bundle), bundle, path)
    np.testing.assert_array_equal(data["pred"].array[0], mask)
    assert tuple(data["image"].meta["spatial_shape"]) == mask.shape  # so its restore step resizes nothing
    np.testing.assert_array_equal(data["image"].meta["original_affine"], nibabel.load(path).affine)
    assert not (bundle / "eval").exists()


def test_monai_label_trains(bundle, exported, balls, tmp_path):
    monai_label_train(bundle, datastore(shutil.copytree(balls, tmp_path / "datastore")))
    before, after = (torch.load(folder / "models/model.pt") for folder in (exported, bundle))
    assert 0 < max((after[key] - before[key]).abs().max() for key in before) < 0.1  # it went on from those weights


def test_monai_deploy_segments(bundle, host, scan):
    path, mask = scan
    network = torch.jit.load(bundle / "models/model.ts").eval()
    np.testing.assert_array_equal(monai_deploy_infer(host(bundle), network, path), mask)


def test_regions_are_listed_by_position(shipped):
    metadata = json.loads((shipped / "pdau_net_drishti/configs/metadata.json").read_text())
    assert metadata["network_data_format"]["outputs"]["pred"]["channel_def"] == {"1": "optic disc", "2": "optic cup"}


def test_folds_with_gaps_in_their_labels(make_balls, quickly, host, tmp_path):
    """Slicer reads and writes 1 and 2 for the labels 2 and 255. Everything else keeps those values."""
    data = make_balls(tmp_path / "data", values=(2, 255))
    source, path = p.plan(data, tmp_path / "source", minutes=0.1, device="cpu"), data / "images/ball0.nii.gz"
    for fold, spacing in enumerate([1.0, 1.2]):
        p.train(source, fold=fold, epochs=1, steps_per_epoch=12, spacing=[spacing] * 3)
    mask, first = p.Segmenter(source)(path), p.Segmenter(source, fold=0)(path)
    assert set(np.unique(mask)) == {0, 2, 255} and not np.array_equal(mask, first)
    bundle = quickly(quickly(source, tmp_path / "once"), tmp_path / "twice")

    np.testing.assert_array_equal(p.Segmenter(bundle)(path), mask)
    parser = host(bundle)
    np.testing.assert_array_equal(monai_deploy_infer(parser, parser.get_parsed_content("network"), path), mask)
    parser = host(bundle)
    assert list(parser["_meta_#network_data_format#outputs#pred#channel_def"]) == ["0", "1", "2"]
    positions = monai_label_infer(parser, bundle, path)["pred"].array[0]
    np.testing.assert_array_equal(np.array([0, 2, 255])[positions], mask)

    monai_label_train(bundle, datastore(make_balls(tmp_path / "saved by slicer", values=(1, 2))))
    retrained = p.Segmenter(bundle, keep_largest=parser.get_parsed_content("postprocessing").transforms[1].groups)
    assert not retrained.ensemble.others
    positions = monai_label_infer(parser, bundle, path)["pred"].array[0]  # The running server drops the old folds.
    np.testing.assert_array_equal(np.array([0, 2, 255])[positions], retrained(path))


@pytest.mark.parametrize(
    ("saved", "read"),
    [
        ([(1, 2), (2,)], [[2, 255], [255]]),
        ([(2, 255), (2,)], [[2, 255], [2]]),
        ([(2, 255), (1, 2)], [[2, 255], [2, 255]]),
        ([(2,), (2,)], [[255], [255]]),
        ([(2, 255), (1, 2), (2,)], None),
    ],
)
def test_a_data_store_may_number_labels_in_either_way(saved, read, make_balls, tmp_path):
    cases = []
    for index, values in enumerate(saved):
        data = make_balls(tmp_path / str(index), cases=1, values=values, shape=(20, 18, 16 + index))
        cases.append(Case(f"case{index}", (data / "images/ball0.nii.gz",), data / "labels/ball0.nii.gz"))
    dataset = DataSet("list", cases)
    if read:
        assert [case.facts.values for case in with_label_values(dataset, [0, 2, 255]).cases] == read
    else:
        with pytest.raises(p.UserError, match="may be positions"):
            with_label_values(dataset, [0, 2, 255])
