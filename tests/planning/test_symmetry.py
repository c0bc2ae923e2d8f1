"""Flips and turns follow where the labels lie, whatever they are called."""

import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from PIL import Image
from scipy.spatial.transform import Rotation

from phtrans_monai.bundle.planned import PlanRequest, planned_settings
from phtrans_monai.datasets.cases import Case
from phtrans_monai.planning import planner
from phtrans_monai.planning.fingerprint import fingerprint

DEGREES, TURNS = "train#spatial#degrees", "train#spatial#turn_prob"


def balls(shape, centres, radius=4):
    """A label map with a ball for each (value, centre), where centres are shares of the shape."""
    labels, grid = np.zeros(shape, np.uint8), np.moveaxis(np.indices(shape), 0, -1) + 0.5
    for value, centre in centres:
        labels[np.linalg.norm(grid - np.multiply(centre, shape), axis=-1) < radius] = value
    return labels


def decide(cases, **request):
    measured = fingerprint(cases)
    facts = {"dataset_dir": "data", "labels": {value: f"label {value}" for value in measured.values}}
    settings, lines = planned_settings(PlanRequest(device=torch.device("cpu"), **request), measured, facts)
    return settings, lines[-1]


@pytest.fixture(autouse=True)
def speed(monkeypatch):
    monkeypatch.setattr(planner, "operations_per_second", lambda _: 1e11)


@pytest.fixture
def pictures(tmp_path):
    def pictures(place):
        rng, cases = np.random.default_rng(0), []
        for index in range(20):
            labels, paths = balls((48, 64), place(rng)), [tmp_path / f"{index}{end}.png" for end in ("", "_mask")]
            Image.fromarray(np.dstack([labels * 90 + 20] * 3)).save(paths[0])
            Image.fromarray(labels).save(paths[1])
            cases.append(Case(str(index), (paths[0],), paths[1]))
        return cases

    return pictures


@pytest.fixture
def volumes(tmp_path, save):
    def volumes(place, affine):
        rng, cases = np.random.default_rng(0), []
        for index in range(20):
            labels = balls((24, 24, 12), place(rng), radius=3)
            image = save(tmp_path / f"{index}.nii", labels * np.float32(100) + 50, affine)
            cases.append(Case(str(index), (image,), save(tmp_path / f"{index}_gt.nii", labels, affine)))
        return cases

    return volumes


def on_the_left(rng):
    return [(1, [rng.uniform(0.3, 0.7), rng.uniform(0.15, 0.35)])]


def wandering_pair(rng):
    row, column = rng.uniform(0.15, 0.85, 2)
    return [(1, [row, column - 0.07]), (2, [row, column + 0.07])]


@pytest.mark.parametrize(
    ("place", "mirror_axes", "degrees", "said"),
    [
        (on_the_left, [0], [30], "one side from left to right: label 1. Training mirrors from top to bottom,"),
        (wandering_pair, [0], [30], "one side from left to right"),
        (lambda rng: [(1, [0.2, 0.2])], [], [30], "does not mirror"),
        (lambda rng: [(1, [0.5, 0.2]), (1, [0.5, 0.8])], [0, 1], [30], "middle row or column"),
        (lambda rng: [(1, rng.uniform(0.1, 0.9, 2))], [0, 1], [180], "No label keeps to one side"),
        (lambda rng: [(1, rng.uniform(0.48, 0.53, 2))], [0, 1], [180], "up to 180°"),
    ],
)
def test_pictures_keep_the_movements_that_leave_their_labels_true(pictures, place, mirror_axes, degrees, said):
    settings, line = decide(pictures(place), minutes=1)
    assert (settings["mirror_axes"], settings[DEGREES]) == (mirror_axes, degrees)
    assert said in line


def test_a_recipe_and_its_finder_follow_other_data_too(pictures):
    cases = pictures(on_the_left)
    quarter_turning, two_stage = (decide(cases, recipe=name)[0] for name in ("biunet_isic2018", "pdau_net_drishti"))
    assert (quarter_turning["mirror_axes"], quarter_turning[TURNS]) == ([0], 0)
    finder = two_stage["stages"]["finder"]
    assert (finder["mirror_axes"], finder[DEGREES]) == ([0], [30])


@pytest.mark.parametrize(("highest", "mirror_axes"), [(0.3, [0, 1]), (0.85, [0, 1, 2])])
def test_a_lone_left_kidney_is_not_mirrored_and_a_lesion_is(volumes, highest, mirror_axes):
    cases = volumes(lambda rng: [(1, rng.uniform(0.15, [highest, 0.85, 0.85]))], np.eye(4))
    assert decide(cases, minutes=60)[0]["mirror_axes"] == mirror_axes


@pytest.mark.parametrize(("tilt", "highest", "turns"), [(35, 0.85, True), (8, 0.85, False), (35, 0.3, False)])
def test_only_oblique_stacks_without_a_side_get_quarter_turns(volumes, tilt, highest, turns):
    affine = from_matvec(Rotation.from_euler("x", tilt, degrees=True).as_matrix() * [1, 1, 8])
    cases = volumes(lambda rng: [(1, rng.uniform(0.15, [highest, 0.85, 0.85]))], affine)
    assert bool(decide(cases, minutes=1)[0][TURNS]) == turns
