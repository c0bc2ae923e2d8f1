"""Users' formats and options, from the plan to the mask."""

import json

import h5py
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import phtrans_monai as p
from phtrans_monai.images.files import read_labels

AFFINE = np.array([[0, -1, 0, 12], [1.1, 0, 0, -7], [0, 0, 1.5, 30], [0, 0, 0, 1]])


def config(bundle):
    return json.loads((bundle / "configs/train.json").read_text("utf-8"))


def ball(balls, index):
    return [np.int16(nibabel.load(balls / kind / f"ball{index}.nii.gz").dataobj) for kind in ("images", "labels")]


@pytest.mark.parametrize(
    ("image", "label", "mask"),
    [(".nhdr", ".nrrd", ".nrrd"), (".mha", ".mhd", ".mha"), (".nrrd", ".seg.nrrd", ".nrrd"), ("", ".nii", ".nii.gz")],
)
def test_plan_train_and_predict_as_with_nifti(balls, tmp_path, save, save_dicom, image, label, mask):
    data = tmp_path / "data"
    for kind in ("images", "labels"):
        (data / kind).mkdir(parents=True)
    for index in range(3):
        scan, labels = ball(balls, index)
        twin = save(tmp_path / "twin.nii", scan, AFFINE)
        if image:
            sitk.WriteImage(sitk.ReadImage(twin), data / f"images/{index}{image}")
        else:
            save_dicom(data / f"images/{index}", scan, AFFINE)
        labels = sitk.ReadImage(save(tmp_path / "labels.nii", labels, AFFINE))
        if label == ".seg.nrrd":
            labels = labels[2:, 1:-1, :]
            for number, name in enumerate(["shell", "core"]):
                for key, text in {"Name": name, "Layer": "0", "LabelValue": str(number + 1)}.items():
                    labels[f"Segment{number}_{key}"] = text
        sitk.WriteImage(labels, data / f"labels/{index}{label}")

    bundle = p.plan(data, tmp_path / "bundle", minutes=0.1, device="cpu")
    assert config(bundle)["labels"]["2"] == ("core" if label == ".seg.nrrd" else "label 2")
    p.train(bundle, epochs=1, steps_per_epoch=8)
    p.predict(bundle, [data / "images", twin], tmp_path / "out")
    ours, expected = read_labels(tmp_path / f"out/2{mask}"), read_labels(tmp_path / "out/twin.nii")
    assert len(np.unique(expected.data)) > 1
    np.testing.assert_array_equal(ours.data, expected.data)
    np.testing.assert_allclose(ours.affine, AFFINE, atol=1e-5)


def test_transunets_synapse_with_a_2d_bundle(balls, tmp_path):
    data = tmp_path / "Synapse"
    for part in ("train_npz", "test_vol_h5"):
        (data / part).mkdir(parents=True)
    for index in range(3):
        image, labels = ball(balls, index)
        image, labels = np.float32(image / 400).clip(0, 1), np.float32(labels)
        for z in range(6, 10) if index else ():
            np.savez(data / f"train_npz/case000{index}_slice00{z}.npz", image=image[..., z], label=labels[..., z])
        if not index:
            with h5py.File(data / "test_vol_h5/case0000.npy.h5", "w") as file:
                file["image"], file["label"] = image.transpose(2, 0, 1), labels.transpose(2, 0, 1)
    bundle = p.plan(data, tmp_path / "bundle", minutes=0.1, device="cpu")
    assert len(config(bundle)["patch_size"]) == 2
    assert config(bundle)["labels"] == {"0": "background", "4": "gallbladder", "8": "aorta"}
    p.train(bundle, epochs=1, steps_per_epoch=8)
    p.predict(bundle, data / "test_vol_h5", tmp_path / "out")
    assert list(p.score_folder(tmp_path / "out", data, tmp_path / "scores")["cases"]) == ["case0000"]


@pytest.mark.parametrize("declared", [False, True])
def test_the_ignore_label_is_no_class(tmp_path, make_balls, declared):
    data = make_balls(tmp_path / "data", cases=2, values=(7, 1))
    if declared:
        (data / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "label 1": 1, "ignore": 7}}))
    planned = config(p.plan(data, tmp_path / "bundle", minutes=0.1, ignore_label=None if declared else 7))
    assert (planned["ignore_label"], list(planned["labels"])) == (7, ["0", "1"])


def test_a_recipe_on_its_own_data_keeps_the_split_that_was_asked_for(tmp_path, make_balls):
    data = make_balls(tmp_path / "data", cases=4, values=(1, 2, 3))
    names = ["background", "right ventricle", "myocardium", "left ventricle"]
    (data / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(names))}))
    planned = config(p.plan(data, tmp_path / "bundle", recipe="phtrans_acdc", test_fraction=0.25, patients=r"\d$"))
    assert (planned["test_fraction"], planned["patients"]) == (0.25, r"\d$")


def test_a_refused_plan_can_be_made_once_the_data_are_mended(tmp_path, make_balls):
    data = make_balls(tmp_path / "data", cases=2)
    (data / "labels/ball1.nii.gz").write_text("cut")
    with pytest.raises(p.UserError, match="block training"):
        p.plan(data, tmp_path / "bundle", minutes=0.1)
    assert len(config(p.plan(make_balls(data, cases=2), tmp_path / "bundle", minutes=0.1))["labels"]) == 3


@pytest.mark.parametrize("shape", [(20, 18, 1), (20, 1, 18)])
def test_axial_or_coronal_slices_are_planned_as_2d(tmp_path, make_balls, monkeypatch, shape):
    monkeypatch.setattr("phtrans_monai.planning.planner.operations_per_second", lambda _: 1e10)
    planned = config(p.plan(make_balls(tmp_path / "data", cases=2, shape=shape), tmp_path / "bundle", minutes=0.1))
    assert len(planned["patch_size"]) == 2


def test_labels_that_keep_to_no_side_are_mirrored_every_way(tmp_path, make_balls, monkeypatch):
    monkeypatch.setattr("phtrans_monai.planning.planner.operations_per_second", lambda _: 1e13)
    planned = config(p.plan(make_balls(tmp_path / "data", cases=2), tmp_path / "bundle", minutes=600))
    assert (planned["preprocessing"]["transforms"][1]["axes"], planned["mirror_axes"]) == ("SAL", [0, 1, 2])


def test_an_empty_case_and_an_absent_class_train(tmp_path, make_balls, save, tiny, capsys):
    data = make_balls(tmp_path / "data", cases=2)
    save(data / "labels/ball0.nii.gz", np.zeros((20, 18, 16), np.uint8))
    (data / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "shell": 1, "core": 2, "ghost": 3}}))
    p.train(bundle := p.plan(data, tmp_path / "bundle", minutes=0.1, device="cpu"), **tiny)
    assert "cannot learn them. Add cases that do.\n  ghost" in capsys.readouterr().err
    assert list(config(bundle)["labels"]) == ["0", "1", "2"]
    assert all(weights.isfinite().all() for weights in torch.load(bundle / "models/model.pt").values())
