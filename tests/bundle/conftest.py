import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import phtrans_monai as p


@pytest.fixture(scope="session")
def shipped():
    return Path(__file__).parents[2] / "bundles"


@pytest.fixture(scope="session")
def balls(tmp_path_factory, make_balls):
    return make_balls(tmp_path_factory.mktemp("balls #1 @é"))


@pytest.fixture(scope="session")
def planned_once(tmp_path_factory, balls):
    return p.plan(balls, tmp_path_factory.mktemp("planned"), minutes=0.1, device="cpu")


@pytest.fixture
def planned(planned_once, tmp_path):
    return shutil.copytree(planned_once, tmp_path / "bundle")


@pytest.fixture(scope="session")
def trained_once(planned_once, tmp_path_factory):
    bundle = shutil.copytree(planned_once, tmp_path_factory.mktemp("trained") / "bundle")
    p.train(bundle, epochs=2, steps_per_epoch=20)
    return bundle


@pytest.fixture
def trained(trained_once, tmp_path):
    return shutil.copytree(trained_once, tmp_path / "trained")


@pytest.fixture
def command(tmp_path):
    """Run `python ARGUMENTS` in an empty folder, and return its exit code and everything it printed."""

    def command(*arguments):
        (tmp_path / "cwd").mkdir(exist_ok=True)
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=tmp_path / "cwd", capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return command


@pytest.fixture(scope="session")
def tiny():
    """Settings for a run of a fraction of a second, whose network has batch norms and dropout."""
    network = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [4, 8], "strides": [2]}
    return {
        "network_def": {"_target_": "monai.networks.nets.UNet", **network, "norm": "batch", "dropout": 0.1},
        "patch_size": [16, 16, 16],
        "epochs": 2,
        "steps_per_epoch": 3,
        "validate#handlers": [],
    }


@pytest.fixture(scope="session")
def exported(trained_once, tmp_path_factory):
    return p.export(trained_once, tmp_path_factory.mktemp("exported"), url="https://example.org/balls/", name="balls")
