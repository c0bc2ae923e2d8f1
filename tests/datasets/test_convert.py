import json

import nibabel
import numpy as np
import pytest
from PIL import Image

from phtrans_monai.datasets.convert import write_nnunet
from phtrans_monai.datasets.layouts import read_dataset


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


@pytest.mark.parametrize(
    ("given", "numbers", "expected"),
    [
        ({}, [1, 2, 3], {"labels": {"background": 0, "label 7": 1, "label 20": 2, "label 300": 3}}),
        (
            {"labels": {"background": 0, "ignore": 7, "a": 20, "b": 300}},
            [3, 1, 2],
            {"labels": {"background": 0, "a": 1, "b": 2, "ignore": 3}},
        ),
        (
            {"labels": {"background": 0, "ignore": 7, "a": [300, 20], "b": 20}, "regions_class_order": [300, 20]},
            [3, 1, 2],
            {"labels": {"background": 0, "a": [2, 1], "b": [1], "ignore": 3}, "regions_class_order": [2, 1]},
        ),
    ],
)
def test_labels_lose_their_gaps_and_ignore_comes_last(tmp_path, make_balls, given, numbers, expected):
    data = make_balls(tmp_path / "data", cases=2, values=(7, 20, 300))
    (data / "dataset.json").write_text(json.dumps(given))
    write_nnunet(read_dataset(data), tmp_path / "out")
    description = json.loads((tmp_path / "out/dataset.json").read_text())
    assert {key: description[key] for key in expected} == expected
    before = voxels(data / "labels/ball0.nii.gz")
    renumbered = sum(number * (before == value) for value, number in zip((7, 20, 300), numbers, strict=True))
    np.testing.assert_array_equal(voxels(tmp_path / "out/labelsTr/ball0.nii.gz"), renumbered)


def test_masks_of_255_become_1_and_every_channel_is_named(tmp_path):
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(2, 12, 9), dtype=np.uint8)):
        for kind, array in (("images", pixels), ("masks", np.uint8(255) * (pixels > 200))):
            (tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(tmp_path / f"data/{kind}/c{index}.png")
    (tmp_path / "data/dataset.json").write_text('{"channel_names": {"0": "grey"}}')
    write_nnunet(read_dataset(tmp_path / "data"), tmp_path / "out")
    description = json.loads((tmp_path / "out/dataset.json").read_text())
    assert len(description["channel_names"]) == len(list((tmp_path / "out/imagesTr").glob("c1_*")))
    np.testing.assert_array_equal(voxels(tmp_path / "out/labelsTr/c1.nii.gz")[..., 0].T, pixels > 200)
