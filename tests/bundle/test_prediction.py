import shutil

import pytest
import torch
from monai.bundle import ConfigWorkflow

import phtrans_monai as p


def test_a_trained_bundle_finds_the_labels_with_either_inferer(trained, balls, tmp_path):
    stock = {"_target_": "SlidingWindowInferer", "roi_size": "@patch_size"}
    for name, overrides in {"ours": {}, "stock": {"inferer": stock}}.items():
        p.predict(trained, balls / "images", tmp_path / name, **overrides)
        assert p.score_folder(tmp_path / name, balls, tmp_path / "scores")["mean"]["dice"] > 0.8


def test_the_inference_config_has_monais_standard_ids(trained):
    workflow = ConfigWorkflow(str(trained / "configs/inference.json"), workflow_type="infer")
    workflow.initialize()
    assert workflow.check_properties() == []


@pytest.mark.parametrize(("network", "dims"), [("phtrans", 2), ("swin_unet", 2), ("swin_unet", 3)])
def test_every_planned_network_learns_and_keeps_label_values(make_balls, tmp_path, network, dims):
    data = make_balls(tmp_path / "data", values=(300,))
    bundle = p.plan(data, tmp_path / "bundle", network, dims, minutes=0.1, pretrained=False)
    p.train(bundle, epochs=1, steps_per_epoch=40, batch_size=8 if dims == 2 else 1)
    p.predict(bundle, data, tmp_path / "out")
    assert p.score_folder(tmp_path / "out", data, tmp_path / "scores")["labels"]["label 300"]["dice"] > 0.8


def test_a_bad_file_is_named_and_the_others_are_finished(trained, balls, tmp_path):
    scans = shutil.copytree(balls / "images", tmp_path / "scans")
    (scans / "ball2.nii.gz").write_bytes((scans / "ball2.nii.gz").read_bytes()[:900])
    with pytest.raises(p.UserError, match=r"(?s)1 of 6 .*ball2"):
        p.predict(trained, scans, tmp_path / "out")
    assert sorted(path.name[4] for path in (tmp_path / "out").glob("*.gz")) == list("01345")


def test_a_failure_that_names_no_file_gets_its_scans_name(trained, balls, tmp_path):
    state = torch.load(trained / "models/model.pt")
    torch.save({key: tensor * torch.nan for key, tensor in state.items()}, trained / "models/model.pt")
    with pytest.raises(p.UserError, match=r"1 of 1 .*\n.*ball3\.nii\.gz: "):
        p.predict(trained, balls / "images/ball3.nii.gz", tmp_path / "out")


def test_overrides_of_training_reach_prediction_and_conflicts_are_named(planned, balls, tmp_path):
    p.train(planned, epochs=1, steps_per_epoch=1, spacing=[2, 2, 2])
    workflow = ConfigWorkflow(str(planned / "configs/inference.json"))
    workflow.initialize()
    assert workflow.parser.get_parsed_content("dataset")[0]["image"].shape == (1, 8, 9, 10)
    with pytest.raises(p.UserError, match="`spacing` is"):
        p.predict(planned, balls, tmp_path / "out", spacing=[3, 3, 3])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda models: (models / "model.pt").unlink(), "no weights at"),
        (lambda models: (models / "model.pt").write_text("junk"), "model.pt"),
        (lambda models: torch.save({"other": torch.ones(1)}, models / "model.pt"), "do not fit"),
        (lambda models: (models / "resolved.json").unlink(), "lacks the resolved.json"),
        (lambda models: (models / "resolved.json").write_text("[]"), "damaged"),
    ],
)
def test_missing_or_wrong_weights_are_refused(trained, balls, tmp_path, damage, message):
    (trained / "models/checkpoint.pt").unlink()  # With it, the weights would be written again.
    damage(trained / "models")
    with pytest.raises(p.UserError, match=message):
        p.predict(trained, balls, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_weights_with_a_zeroed_stretch_are_rebuilt_or_refused_but_never_used(trained, balls):
    def spoil():
        content = bytearray((trained / "models/model.pt").read_bytes())
        content[len(content) // 2 : len(content) // 2 + 16384] = bytes(16384)
        (trained / "models/model.pt").write_bytes(content)

    sound = p.Segmenter(trained).network.state_dict()
    spoil()
    torch.testing.assert_close(p.Segmenter(trained).network.state_dict(), sound, rtol=0, atol=0)
    (trained / "models/checkpoint.pt").unlink()
    spoil()
    with pytest.raises(p.UserError, match=r"model\.pt is damaged"):
        p.Segmenter(trained)
