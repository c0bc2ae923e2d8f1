import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import settings

from phtrans_monai.datasets.phantom import write_phantoms

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder with `data/` and `parity/`. Tests that need it are skipped without it, except in CI."""
    folder = Path(os.environ.get("PHTRANS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "parity").is_dir():
        stop = pytest.fail if os.environ.get("PHTRANS_REQUIRE_TEST_DATA") else pytest.skip
        stop(f"no test data in {folder}; set PHTRANS_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def save():
    """Write an array as NIfTI with nibabel alone."""

    def save(path, data, affine=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(data, np.eye(4) if affine is None else affine), path)
        return path

    return save


@pytest.fixture(scope="session")
def make_balls(save):
    """Write a small data set of bright balls as images/ and labels/."""

    def make_balls(folder, cases=6, values=(1, 2), channels=1, shape=(20, 18, 16)):
        rng = np.random.default_rng(0)
        for case in range(cases):
            centre = np.array(shape) / 2 + rng.uniform(-2, 2, 3)
            distance = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1)
            depth = sum(distance < radius for radius in np.linspace(6, 0, len(values), endpoint=False))
            save(folder / "labels" / f"ball{case}.nii.gz", np.array([0, *values], np.uint16)[depth])
            for channel in range(channels):
                image = (100 * depth + rng.normal(50, 10, shape)).astype(np.float32)
                save(folder / "images" / f"ball{case}{f'_{channel:04}' * (channels > 1)}.nii.gz", image)
        return folder

    return make_balls


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder)
    return folder
