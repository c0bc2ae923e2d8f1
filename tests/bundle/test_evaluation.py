"""Held-out scores are of cases that no model has seen, and stay with the weights that earned them."""

import json
import shutil

import pytest
from monai.bundle import ConfigWorkflow

import phtrans_monai as p
from phtrans_monai.bundle.export import assemble
from phtrans_monai.settings.workflow import plain_errors


def evaluated(bundle, folder="held_out", **flags):
    workflow = ConfigWorkflow([str(bundle / f"configs/{name}.json") for name in ("train", "evaluate")], **flags)
    with plain_errors():
        workflow.initialize()
        workflow.run()
    return json.loads((bundle / "eval" / folder / "metrics.json").read_text())


@pytest.fixture
def settings(tiny, balls, tmp_path):
    """A short training on a data set whose test case is ball5."""
    data = shutil.copytree(balls, tmp_path / "data")
    for folder in ("images", "labels"):
        (data / f"{folder}Ts").mkdir()
        (data / folder / "ball5.nii.gz").rename(data / f"{folder}Ts/ball5.nii.gz")
    return tiny | {"epochs": 1, "steps_per_epoch": 1, "dataset_dir": data}


def test_a_case_that_any_model_trained_on_is_never_scored_as_held_out(planned, settings, tmp_path):
    data, split = settings["dataset_dir"], tmp_path / "split.json"
    leaky, tuned = (shutil.copytree(planned, tmp_path / name) for name in ("leaky", "tuned"))
    split.write_text(json.dumps({"train": ["ball0", "ball5"], "val": ["ball1"], "test": ["ball2"]}))
    p.train(planned, **settings)
    p.train(leaky, **settings, split_file=split)
    p.train(tuned, **settings, init_from=leaky)
    for bundle, flags, culprit in [(leaky, {}, "leaky"), (planned, {"ensemble": leaky}, "leaky"), (tuned, {}, "tuned")]:
        with pytest.raises(p.UserError, match=f"{culprit}.models has trained on ball5.*phtrans evaluate"):
            evaluated(bundle, dataset_dir=data, **flags)
    assert list(evaluated(leaky, dataset_dir=data, split_file=split)["cases"]) == ["ball2"]

    p.predict(leaky, [data / "imagesTs", data / "images/ball1.nii.gz"], tmp_path / "masks")
    assert p.evaluate(tmp_path / "masks", data, tmp_path / "scores", leaky)["trained_on"] == ["ball5"]
    assert "1 of them are named like cases that the bundle" in (tmp_path / "scores/report.html").read_text("utf-8")


def test_an_ensembles_scores_are_not_a_folds(planned, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(assemble, "write_formats", lambda *_: None)
    data = settings["dataset_dir"]
    for fold in (0, 1):
        p.train(planned, **settings, fold=fold)
    assert len(evaluated(planned, "ensemble", dataset_dir=data)["made_with"]["weights"]) == 2
    assert not (planned / "eval/fold_0").exists()
    (planned / "eval/ensemble").rename(planned / "eval/fold_0")
    assert "| Mean |" not in (p.export(planned, tmp_path / "first", fold=0) / "docs/README.md").read_text()
    dice = evaluated(planned, "fold_0", dataset_dir=data, fold=0)["mean"]["dice"]
    assert f"| Mean | {dice:.4f}" in (p.export(planned, tmp_path / "second", fold=0) / "docs/README.md").read_text()
