import csv
import json
import shutil

import monai.bundle
import nibabel
import numpy as np
import pytest
from PIL import Image

import phtrans_monai as p

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file")]


def put(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def draw(folder, layout, cases=10):
    """Pictures of one bright disc with a brighter middle, each of its own size, in a data set's layout."""
    rng = np.random.default_rng(0)
    for case in range(cases):
        name, shape = f"case_{case}", rng.integers(150, 180, 2)
        distance = np.hypot(*(np.indices(shape) - rng.uniform(25, 125, (2, 1, 1))))
        disc, cup = distance < 24, distance < rng.uniform(10, 16)
        image = np.uint8(rng.uniform(30, 70, (*shape, 3)) + disc[..., None] * [90, 60, 20] + cup[..., None] * 80)
        mask = np.uint8(255) * disc
        if layout == "isic":
            put(folder / f"ISIC2018_Task1-2_Training_Input/{name}.jpg", image)
            put(folder / f"ISIC2018_Task1_Training_GroundTruth/{name}_segmentation.png", mask)
        elif layout == "kvasir":
            put(folder / f"Kvasir-SEG/images/{name}.jpg", image)
            put(folder / f"Kvasir-SEG/masks/{name}.jpg", mask)
        elif layout == "bowl":
            put(folder / f"stage1_train/{name}/images/{name}.png", image)
            for index, part in enumerate([disc & ~cup, cup]):
                put(folder / f"stage1_train/{name}/masks/{index}.png", np.uint8(255) * part)
        else:
            part, truth = ("Test", "Test_GT") if case < 2 else ("Training", "GT")
            put(folder / f"{part}/Images/NORMAL/{name}.png", image)
            for kind, sure in (("OD", disc), ("cup", cup)):
                soft = np.uint8(np.where(sure, 191, 128 * (distance < 30)))
                put(folder / f"{part}/{truth}/{name}/SoftMap/{name}_{kind}segSoftmap.png", soft)
    return folder


@pytest.mark.parametrize(
    ("name", "layout", "network"),
    [
        ("biunet_isic2018", "isic", {"channels": [8, 16, 32, 64], "depths": [1] * 4}),
        ("axial_transunet_kvasir", "kvasir", {"channels": [8] * 5, "decoder_channels": [8] * 4, "axial_channels": 16}),
        ("pdau_net_drishti", "drishti", {"channels": [8] * 5}),
    ],
)
def test_each_bundle_trains_predicts_and_evaluates(shipped, tmp_path, name, layout, network):
    bundle, data = shutil.copytree(shipped / name, tmp_path / name), draw(tmp_path / "data", layout)
    train, inference, evaluate = (str(bundle / f"configs/{job}.json") for job in ("train", "inference", "evaluate"))
    shrunk = {f"network_def#{key}": value for key, value in network.items()} | {"patch_size": [32, 32], "batch_size": 4}
    monai.bundle.run("training", config_file=train, dataset_dir=str(data), epochs=1, steps_per_epoch=2, **shrunk)
    monai.bundle.run("inference", config_file=inference, dataset_dir=str(data))
    monai.bundle.run("evaluation", config_file=[train, evaluate], dataset_dir=str(data))

    masks = sorted(bundle.glob("eval/predictions/*.png"))
    assert [mask.stem for mask in masks] == [f"case_{case}" for case in range(10)]
    assert Image.open(masks[3]).size == Image.open(next(data.rglob("case_3.*"))).size
    scores = json.loads((bundle / "eval/held_out/metrics.json").read_text())
    assert len(scores["cases"]) == 2 and "miou" in scores["mean"]


@pytest.mark.parametrize(("network", "layout"), [("biunet", "bowl"), ("axial_transunet", "kvasir")])
def test_planned_networks_learn_pictures(tmp_path, network, layout):
    data = draw(tmp_path / "data", layout)
    bundle = p.plan(data, tmp_path / "bundle", network, minutes=0.1)
    p.train(bundle, epochs=1, steps_per_epoch=50, batch_size=2)
    p.predict(bundle, data, tmp_path / "out")
    assert p.score_folder(tmp_path / "out", data, tmp_path / "scores")["mean"]["dice"] > 0.85


def test_one_train_and_one_predict_run_both_stages(tmp_path):
    data = draw(tmp_path / "data", "drishti")
    bundle = p.plan(data, tmp_path / "bundle", "pdau_net", minutes=0.1)
    p.train(bundle, epochs=1, steps_per_epoch=80, patch_size=[48, 48])
    assert (bundle / "models/finder/model.pt").exists()
    for _ in range(2):
        (tmp_path / "out/cup_to_disc.csv").unlink(missing_ok=True)
        p.predict(bundle, data / "Test", tmp_path / "out")
    summary = p.score_folder(tmp_path / "out", data, tmp_path / "scores")
    assert min(scores["dice"] for scores in summary["labels"].values()) > 0.8
    rows = list(csv.DictReader((tmp_path / "out/cup_to_disc.csv").read_text().splitlines()))
    mask = np.asarray(Image.open(tmp_path / "out/case_1.png"))
    assert [row["case"] for row in rows] == ["case_0", "case_1"]
    assert float(rows[1]["area"]) == pytest.approx((mask == 255).sum() / (mask > 0).sum())


def test_overlapping_labels_in_3d(make_balls, tmp_path):
    data = make_balls(tmp_path / "data", values=(4, 1))
    description = {"labels": {"background": 0, "whole": [1, 4], "core": 1}, "regions_class_order": [4, 1]}
    (data / "dataset.json").write_text(json.dumps(description))
    bundle = p.plan(data, tmp_path / "bundle", minutes=0.1)
    p.train(bundle, epochs=1, steps_per_epoch=60)
    p.predict(bundle, data, tmp_path / "out")
    scores = p.score_folder(tmp_path / "out", data, tmp_path / "scores")["cases"]["ball0"]["labels"]
    found, true = (nibabel.load(folder / "ball0.nii.gz").get_fdata() for folder in (tmp_path / "out", data / "labels"))
    assert scores["whole"]["iou"] == pytest.approx((found * true > 0).sum() / (found + true > 0).sum())
    assert min(scores["whole"]["dice"], scores["core"]["dice"]) > 0.8


def test_a_recipe_applies_to_other_data(tmp_path, balls):
    data = draw(tmp_path / "data", "bowl")
    bundle = p.plan(data, tmp_path / "bundle", recipe="axial_transunet_kvasir")
    config = json.loads((bundle / "configs/train.json").read_text())
    assert (config["labels"]["255"], config["epochs"], config["patch_size"]) == ("nucleus", 100, [256, 256])
    p.train(bundle, epochs=1, steps_per_epoch=1, batch_size=2, patch_size=[32, 32])
    config = json.loads((p.plan(balls, tmp_path / "other", recipe="phtrans_bcv") / "configs/train.json").read_text())
    assert (len(config["labels"]), config["spacing"], config["intensity"]) == (3, [1, 1, 1], [{"scheme": "robust"}])
    with pytest.raises(p.UserError, match="not for pictures"):
        p.plan(data, tmp_path / "third", recipe="phtrans_bcv")
