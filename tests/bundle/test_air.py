"""The air is cropped only for a model whose own training labels allow it."""

import shutil

import numpy as np
import pytest
from monai.bundle import ConfigParser

import phtrans_monai as p
from phtrans_monai.bundle import air

SHAPE = (60, 60, 16)


@pytest.fixture
def data(save, tmp_path):
    """CTs of a thin trunk with a labelled core."""
    distance = np.hypot(*(np.indices(SHAPE)[:2] - 30))
    for case in range(3):
        ct = np.where(distance < 10, 40 + case + 50 * (distance < 4), -1000)
        save(tmp_path / f"data/images/ct{case}.nii", np.int16(ct), np.diag([3, 3, 3, 1]))
        save(tmp_path / f"data/labels/ct{case}.nii", np.uint8(distance < 4), np.diag([3, 3, 3, 1]))
    return tmp_path / "data"


def is_cropped(bundle, scan):
    """By our own prediction, and by a host application that skips `initialize`."""
    parser = ConfigParser()
    parser.read_config(bundle / "configs/inference.json")
    parser["bundle_root"] = bundle
    chains = p.Segmenter(bundle).preprocessing, parser.get_parsed_content("preprocessing")
    return [chain({"image": scan})["image"].numel() < np.prod(SHAPE) for chain in chains]


def test_other_labels_are_proved_anew_and_known_ones_are_not_read_again(data, save, tiny, tmp_path, monkeypatch):
    read, measure = [], air._is_in_body
    monkeypatch.setattr(air, "_is_in_body", lambda case, ignore: (read.append(case.id), measure(case, ignore))[1])
    first = p.plan(data, tmp_path / "first", minutes=0.1, device="cpu")
    second, scan = shutil.copytree(first, tmp_path / "second"), data / "images/ct0.nii"
    network = tiny["network_def"] | {"out_channels": 2}
    settings = tiny | {"epochs": 1, "steps_per_epoch": 1, "network_def": network, "spacing": [3, 3, 3]}
    p.train(first, **settings)
    assert (is_cropped(first, scan), read) == ([True, True], [])

    outside = np.zeros(SHAPE, np.uint8)
    outside[1:3, 1:3] = 1
    save(data / "labels/ct1.nii", outside, np.diag([3, 3, 3, 1]))
    for _ in range(2):
        p.train(second, **settings)
    assert (is_cropped(second, scan), read) == ([False, False], ["ct1"])
