import csv
import json
import shutil

import nibabel
import numpy as np
import pytest
import torch

import phtrans_monai as p
from phtrans_monai.models.migrations import NAMES_DIGEST
from phtrans_monai.models.record import Record

QUICK = {"minutes": 0.1, "device": "cpu"}


def config(bundle, name="train"):
    return json.loads((bundle / f"configs/{name}.json").read_text())


def sides(bundle):
    with (bundle / "split.csv").open(encoding="utf-8-sig") as file:
        return {row["case"]: row["split"] for row in csv.DictReader(file)}


def test_an_edited_plan_is_kept_and_an_untouched_one_is_replaced(planned, balls):
    p.plan(balls, planned, "unet", **QUICK)
    assert config(planned)["network_def"]["_target_"].endswith(".UNet")
    (planned / "configs/train.json").write_text(edited := json.dumps(config(planned) | {"batch_size": 7}))
    with pytest.raises(p.UserError, match=r"configs/train\.json in .* changed"):
        p.plan(balls, planned, **QUICK)
    assert (planned / "configs/train.json").read_text() == edited


@pytest.fixture(scope="module")
def organs(tmp_path_factory, make_balls, save):
    """Twelve cases with a mask file for each label, of which the first five are in a folder of their own too."""
    folder = tmp_path_factory.mktemp("organs")
    balls = make_balls(folder / "balls", cases=12, values=(1, 2, 3))
    for number in range(12):
        image, labels = (
            nibabel.load(balls / f"{kind}/ball{number}.nii.gz").get_fdata() for kind in ("images", "labels")
        )
        case = folder / "all" / f"s{number}"
        save(case / "scan.nii", np.float32(image))
        for value, name in enumerate(["skin #1", "flesh", "core"], start=1):
            save(case / "masks" / f"{name}.nii", np.uint8(labels == value))
        if number < 5:
            shutil.copytree(case, folder / "few" / case.name)
    return folder


@pytest.fixture(scope="module")
def parent(organs):
    bundle = p.plan(
        organs / "few", organs / "parent", "unet", classes=["skin #1", "pulp=flesh"], test_fraction=0.4, **QUICK
    )
    p.train(bundle, epochs=1, steps_per_epoch=2)
    return bundle


def test_chosen_labels_reach_training_and_the_held_out_score(parent, organs):
    assert config(parent)["labels"].keys() == {"0", "1", "2"}
    scores = p.test(parent)
    assert set(scores["cases"]) == {case for case, side in sides(parent).items() if side == "test"}
    assert len(scores["cases"]) == 2 and list(scores["labels"]) == ["skin #1", "pulp"]


@pytest.mark.parametrize("lists_test_cases", [True, False])
def test_a_grown_model_keeps_its_scale_labels_and_sides(parent, organs, tmp_path, lists_test_cases):
    old = shutil.copytree(parent, tmp_path / "old")
    if not lists_test_cases:  # as in format 1, and with the old data gone
        record = Record.load(old / "models")
        record.held_out, record.cases = [], f"{NAMES_DIGEST}0"
        record.save(old / "models")
        (old / "configs/train.json").write_text(json.dumps(config(old) | {"dataset_dir": "gone"}))
    grown = p.plan(organs / "all", tmp_path / "grown", from_bundle=old, classes=["core"], device="cpu")
    assert list(config(grown)["labels"].values())[2:] == ["pulp", "core"]
    for key in ("spacing", "intensity", "patch_size", "network_def", "preprocessing"):
        assert config(grown)[key] == config(old)[key]
    kept = {case: side for case, side in sides(old).items() if side != "validation"}
    assert len(sides(grown)) == 12 and kept.items() <= sides(grown).items()
    if lists_test_cases:
        moved = grown.rename(tmp_path / "moved")
        p.train(moved, epochs=1, steps_per_epoch=1, learning_rate=1e-9)
        before, after = (next(iter(torch.load(bundle / "models/model.pt").values())) for bundle in (old, moved))
        assert torch.allclose(before, after, atol=1e-6)
        assert set(Record.load(old / "models").held_out) <= set(Record.load(moved / "models").held_out)


def test_growing_asks_about_a_label_that_may_have_been_renamed(parent, organs, tmp_path):
    data = shutil.copytree(organs / "few", tmp_path / "data")
    for path in data.glob("*/masks/flesh.nii"):
        path.rename(path.with_name("meat.nii"))
    with pytest.raises(p.UserError, match="no label 'flesh'"):
        p.plan(data, tmp_path / "grown", from_bundle=parent)
    assert config(p.plan(data, tmp_path / "grown", from_bundle=parent, classes=["pulp=meat"]))["labels"]["2"] == "pulp"


def test_a_model_grows_twice_and_keeps_the_labels_that_no_class_names(trained_once, make_balls, tmp_path):
    data = make_balls(tmp_path / "data", values=(1, 2, 3))
    grown = p.plan(data, tmp_path / "grown", from_bundle=trained_once, classes=["seed=3"], device="cpu")
    assert config(grown)["labels"] == {"0": "background", "1": "label 1", "2": "label 2", "3": "seed"}
    with pytest.raises(p.UserError, match="nowhere"):  # The folds are made before that table is read.
        p.cross_validate(grown, groups="nowhere.csv")
    p.train(grown, epochs=1, steps_per_epoch=1)
    again = p.plan(data, tmp_path / "again", from_bundle=grown, device="cpu")
    assert (config(again)["labels"], sides(again)) == (config(grown)["labels"], sides(grown))


def test_an_old_test_scan_stays_one_under_a_training_scans_name(parent, organs, tmp_path):
    data = shutil.copytree(organs / "few", tmp_path / "data")
    tested, trained = (next(case for case, side in sides(parent).items() if side == s) for s in ("test", "train"))
    for old, new in [(tested, "spare"), (trained, tested), ("spare", trained)]:
        (data / old).rename(data / new)
    now = sides(p.plan(data, tmp_path / "grown", from_bundle=parent, device="cpu"))
    assert (now[trained], now[tested]) == ("test", "train")


def test_channels_in_another_order_are_refused(make_balls, tmp_path):
    data = make_balls(tmp_path / "data", cases=2, channels=2)
    (data / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T2", "1": "ADC"}}))
    bundle = p.plan(data, tmp_path / "bundle", **QUICK)
    (data / "dataset.json").write_text(json.dumps({"channel_names": {"0": "ADC", "1": "T2"}}))
    with pytest.raises(p.UserError, match=r"channels ADC, T2, but .* takes T2, ADC"):
        p.train(bundle, epochs=1, layout="$None")  # An imported model has no layout that would reorder them.


def test_classes_by_value_are_refused_where_the_data_number_them_otherwise(make_balls, tmp_path):
    data = make_balls(tmp_path / "data", cases=2, values=(1, 2, 3))
    (data / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "kidney": 1, "tumour": 2, "cyst": 3}}))
    with pytest.raises(p.UserError, match="in these data that label is 1"):
        p.plan(data, tmp_path / "bundle", classes=["kidney=2,3"], **QUICK)
