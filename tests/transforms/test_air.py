"""Air is left out only where that cannot cost a structure."""

import nibabel
import numpy as np
import pytest

import phtrans_monai as p
from phtrans_monai.datasets.cases import Case
from phtrans_monai.planning.fingerprint import fingerprint

SHAPE, AFFINE = (120, 100, 12), np.diag([3.0, 3, 5, 1])
X, Y, _ = np.indices(SHAPE)


def disc(x, y, radius):
    return np.hypot(X - x, Y - y) < radius


def body():
    """A trunk with two lungs, over a thin table."""
    ct = np.where(disc(60, 55, 30), 40, -1000)
    ct[disc(48, 55, 9) | disc(72, 55, 9)] = -850
    ct[5:115, 8:10] = 200
    return ct.astype(np.int16)


@pytest.fixture
def seen(save, tmp_path):
    """Train on one scan, as far as statistics go, and give the shape and label count that the network then sees."""

    def seen(ct, labels, patch=(4, 8, 8)):
        image, label = save(tmp_path / "ct.nii", ct, AFFINE), save(tmp_path / "seg.nii", labels.astype("u1"), AFFINE)
        intensity = fingerprint([Case("a", (image,), label)], ["CT"]).intensity()
        sample = p.CropAird(intensity, patch, [5, 3, 3])(p.Reorientd("SAL")(p.LoadImaged(1, [0, 1])({"image": image})))
        voxels = nibabel.affines.apply_affine(
            np.linalg.solve(sample["image"].affine, AFFINE), np.argwhere(labels)
        ).round()
        shape = tuple(sample["image"].shape[1:])
        assert ((voxels >= 0) & (voxels < shape)).all()
        return shape

    return seen


def test_air_and_table_go_and_a_small_lesion_at_the_skin_stays(seen):
    depth, rows, columns = seen(body(), disc(60, 83, 2))
    assert depth == 12 and 60 < rows < 72 and 60 < columns < 72


def test_a_lesion_outside_the_body_box_switches_it_off(seen):
    ct = body()
    ct[90:112, 55] = 40  # a thin finger
    assert seen(ct, (X == 110) & (Y == 55)) == (12, 100, 120)


def test_lungs_switch_it_off(seen):
    assert seen(body(), body() == -850) == (12, 100, 120)


@pytest.mark.parametrize("level", [40, -1000])
def test_a_scan_without_air_or_without_a_body_stays_whole(save, tmp_path, level):
    scan = p.LoadImaged(1, [0, 1])({"image": save(tmp_path / "ct.nii", np.full(SHAPE, level, np.int16))})
    assert p.CropAird([{"labels_in_body": True}], [8, 8, 8], [1, 1, 1])(scan)["image"].shape[1:] == SHAPE


def test_the_crop_is_never_smaller_than_the_patch(seen):
    assert seen(body(), disc(60, 40, 5), patch=(4, 90, 200)) == (12, 90, 120)
