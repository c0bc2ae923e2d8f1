import numpy as np
import pytest

from phtrans_monai import score_folder


@pytest.fixture
def score(tmp_path, save):
    """Save {case: (prediction, truth)} as NIfTI masks in masks/ and true/, and score them into out/."""

    def score(cases, affine=None, **options):
        for name, maps in cases.items():
            for folder, label_map in zip(("masks", "true"), maps, strict=True):
                save(tmp_path / folder / f"{name}.nii", np.atleast_3d(np.uint8(label_map)), affine)
        return score_folder(tmp_path / "masks", tmp_path / "true", tmp_path / "out", **options)

    return score
