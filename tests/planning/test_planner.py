import math
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phtrans_monai.base.errors import UserError
from phtrans_monai.bundle.planned import plan_settings
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.planning import machine, planner
from phtrans_monai.planning.anatomy import Shape
from phtrans_monai.planning.architectures import find_architecture
from phtrans_monai.planning.cost import step_cost
from phtrans_monai.planning.fingerprint import CaseFingerprint, Fingerprint, fingerprint
from phtrans_monai.planning.grids import median_shape, pyramid, target_spacing
from phtrans_monai.planning.machine import activation_bytes

CPU = torch.device("cpu")


def measured(shape, spacing, label_mm3=1e4, cases=18):
    shape, spacing = np.array(shape), np.array(spacing, float)
    case = CaseFingerprint(shape, spacing, shape * spacing / 2, {1: label_mm3}, np.zeros(1), [], np.zeros((1, 1)))
    case.shapes[1] = Shape(label_mm3, 4, 1, np.zeros(3), case.extent)
    return Fingerprint([case] * cases, is_ct=[False])


def places(plan):
    """The voxels of the network's finest grid, which a folded patch has fewer of."""
    return math.prod(plan.patch) / math.prod(plan.pyramid.block)


BCV = measured([147, 512, 512], [3, 0.76, 0.76])


def test_ct_statistics_come_from_labelled_voxels(phantoms):
    cases = read_dataset(phantoms).having("train")[:4]
    voxels = np.concatenate(
        [nibabel.load(c.images[0]).get_fdata()[nibabel.load(c.label).get_fdata() > 0] for c in cases]
    )
    [rule] = fingerprint(cases).intensity()
    assert rule["scheme"] == "ct"
    assert [rule["mean"], rule["std"]] == pytest.approx([voxels.mean(), voxels.std()], rel=0.05)


def test_other_scans_are_normalised_robustly(tmp_path, make_balls):
    assert fingerprint(read_dataset(make_balls(tmp_path, cases=1)).cases).intensity() == [{"scheme": "robust"}]


def test_bcv_gets_the_papers_plan():
    spacing = target_spacing(BCV, 3, 48 * 192 * 192)
    levels = pyramid(median_shape(BCV, spacing), spacing, 48 * 192 * 192, levels=6)
    assert (spacing.tolist(), levels.patch, levels.window) == ([3, 0.76, 0.76], [48, 192, 192], [6, 6, 6])
    assert levels.strides == [[1, 2, 2], [2, 2, 2], [2, 2, 2], [2, 2, 2], [1, 2, 2]]
    assert levels.kernels == [[1, 3, 3]] + [[3, 3, 3]] * 5


def test_a_small_patch_gets_coarser_voxels_unless_a_label_is_small():
    assert target_spacing(BCV, 3, 50_000).min() > 1.5
    assert target_spacing(measured([147, 512, 512], [3, 0.76, 0.76], label_mm3=100), 3, 50_000).min() == 0.76


def test_more_time_or_memory_gives_a_larger_network(monkeypatch):
    monkeypatch.setattr(planner, "operations_per_second", lambda _: 2e11)

    def voxels(minutes, gigabytes):
        monkeypatch.setattr(machine, "free_memory", lambda _: gigabytes * 1e9)
        return places(planner.make_plan(BCV, "phtrans", 3, minutes, CPU))

    assert voxels(1, 80) < voxels(10, 80) < voxels(1e3, 8) < voxels(1e3, 80)


@pytest.mark.parametrize(
    ("shape", "spacing", "is_folded"), [([36, 50, 36], [1, 1, 1], False), ([10, 216, 256], [10, 1.5, 1.5], True)]
)
def test_a_patch_is_folded_only_if_it_would_miss_much_of_the_scan(shape, spacing, is_folded):
    architecture = find_architecture("phtrans")
    plan = planner.plan_of_size(measured(shape, spacing), architecture, 3, architecture.sizes_in(3)[0])
    assert bool(plan.pyramid.block) == is_folded


@pytest.mark.parametrize(("volumes", "axes", "degrees"), [([1e4, 2e4], [], [10]), ([1e3, 1e6], [0, 1, 2], [180])])
def test_lesions_are_flipped_and_turned_and_organs_are_not(volumes, axes, degrees):
    cases = [case for volume in volumes for case in measured([80, 256, 256], [3, 1, 1], volume).cases]
    unlabelled = replace(cases[0], volumes={}, shapes={})
    architecture, prints = find_architecture("phtrans"), Fingerprint([*cases, unlabelled], is_ct=[False])
    plan = planner.plan_of_size(prints, architecture, 3, architecture.sizes_in(3)[0])
    settings = plan_settings(plan, {"labels": {1: "label 1"}, "minutes": 1}, prints)
    assert (settings["mirror_axes"], settings["train#spatial#degrees"]) == (axes, degrees)


@pytest.mark.parametrize(("dims", "dropout", "deformed"), [(2, 0.1, False), (3, 0, True)])
def test_few_cases_get_either_dropout_or_deformation(monkeypatch, dims, dropout, deformed):
    monkeypatch.setattr(planner, "operations_per_second", lambda _: 2e11)
    few, many = (
        planner.make_plan(measured([36, 50, 36], [1, 1, 1], cases=cases), "phtrans", dims, 20, CPU)
        for cases in (20, 5000)
    )
    assert few.size == many.size
    assert (few.arguments["dropout"], few.deformed, few.mirrored) == (dropout, deformed, True)
    assert (many.arguments["dropout"], many.deformed, many.mirrored) == (0, False, False)


@pytest.mark.parametrize(
    ("name", "patch"),
    [("segresnet", [32, 48, 32]), ("swin_unetr", [32, 64, 32]), ("monai.networks.nets.DynUNet", [36, 44, 28])],
)
def test_a_foreign_network_gets_the_nearest_patch_that_it_takes(name, patch):
    architecture = find_architecture(name)
    assert (
        planner.plan_of_size(measured([36, 44, 28], [1, 1, 1]), architecture, 3, architecture.sizes[3][0]).patch
        == patch
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("segresent", "Did you mean 'segresnet'"),
        ("nowhere.Net", "PYTHONPATH"),
        ("pathlib.Path", "not a network"),
        ("torch.nn.ReLU", "argument called in_channels"),
        ("torch.nn.Conv3d", "missing .* 'kernel_size'"),
    ],
)
def test_an_unusable_network_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        architecture = find_architecture(name)
        planner.plan_of_size(BCV, architecture, 3, architecture.sizes[3][0])


@given(
    shape=st.tuples(st.integers(1, 300), st.integers(5, 600), st.integers(5, 600)),
    spacing=st.tuples(st.floats(0.5, 10), st.floats(0.3, 2), st.floats(0.3, 2)),
    name=st.sampled_from(["phtrans", "swin_unet"]),
    dims=st.sampled_from([2, 3]),
    data=st.data(),
)
def test_any_scan_gets_a_network_that_runs_within_its_size(shape, spacing, name, dims, data):
    size = data.draw(st.sampled_from(find_architecture(name).sizes_in(dims)))
    plan = planner.plan_of_size(measured(shape, spacing), find_architecture(name), dims, size)
    with torch.device("meta"):
        network = plan.network(dims, 1, 2, plan.patch, **plan.arguments).eval()
        assert network(torch.zeros(1, 1, *plan.patch)).shape == (1, 2, *plan.patch)
    assert places(plan) < 2 * size.voxels


def test_activations_are_counted_without_the_weights():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 8, 1), torch.nn.GELU())
    assert activation_bytes(network, [1, 10, 10]) == 4 * (1 + 8) * 100


def test_a_tensor_that_two_layers_keep_is_counted_once():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 8, 1), torch.nn.ReLU(), torch.nn.Conv2d(8, 2, 1))
    assert activation_bytes(network, [1, 10, 10]) == 4 * (1 + 8) * 100


def test_a_step_takes_three_times_the_arithmetic_of_a_forward_pass():
    cost = step_cost(torch.nn.Conv2d(2, 8, 3, padding=1), [4, 2, 10, 10], 8, on_card=False)
    assert cost.operations == 3 * 2 * (4 * 10 * 10) * (2 * 8 * 3 * 3)
