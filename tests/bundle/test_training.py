import json
import shutil
import time

import nibabel
import numpy as np
import pytest
import torch
from filelock import FileLock
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import phtrans_monai as p

LENGTH = {"epochs": 2, "steps_per_epoch": 20}


def weights(bundle, name="models/model.pt"):
    return torch.load(bundle / name, weights_only=True)


def models(bundle):
    return {path.name: path.read_bytes() for path in (bundle / "models").glob("*.*") if path.name != ".lock"}


def trainer_of(bundle, **overrides):
    workflow = ConfigWorkflow(str(bundle / "configs/train.json"), **overrides)
    workflow.initialize()
    assert workflow.check_properties() == []
    return workflow.trainer


def test_an_interrupted_run_ends_with_the_same_weights(planned, trained_once):
    def interrupt():
        raise KeyboardInterrupt

    trainer = trainer_of(planned, **LENGTH)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=27), interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert weights(planned, "models/checkpoint.pt")["step"] == 20
    p.train(planned, **LENGTH)
    torch.testing.assert_close(weights(planned), weights(trained_once), rtol=0, atol=0)


def test_a_finished_run_stays_as_it_is_until_it_is_extended(trained):
    before = models(trained)
    p.train(trained, **LENGTH)
    assert models(trained) == before
    p.train(trained, **LENGTH | {"epochs": 3})
    assert weights(trained, "models/checkpoint.pt")["step"] == 60
    assert models(trained)["model.pt"] != before["model.pt"]


def test_a_time_budget_counts_across_a_resume(planned, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr("phtrans_monai.training.budget.time", type("Clock", (), {"time": lambda: clock[0]}))
    rates = []

    def tick(trainer):
        clock[0] += 100
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        if len(rates) == 10:
            raise KeyboardInterrupt

    for _ in range(2):
        trainer = trainer_of(planned, minutes=50, steps_per_epoch=3, **{"train#trainer#started": clock[0]})
        trainer.add_event_handler(Events.GET_BATCH_COMPLETED, tick)
        try:
            trainer.run()
        except KeyboardInterrupt:
            clock[0] += 1e6
    assert trainer.finished and trainer.state.iteration == 30
    assert rates[-1] < 0.2 * max(rates)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"spacing": [2, 2, 2]}, "`spacing` is .* but was"),
        ({"network_def#mlp_ratio": 3}, "`network_def#mlp_ratio` is 3, but was 2"),
        ({"val_fraction": 0.5}, "other cases"),
        ({"epochs": 9, "learning_rate": 1e30}, "loss is nan|no longer finite"),
        ({"epoch": 9}, "Did you mean 'epochs'"),
        ({"network_def#chanels": [1]}, "Did you mean 'channels'"),
        ({"train#handler": []}, "Did you mean 'handlers'"),
        ({"epochs": "many"}, "whole number"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"netwrk_def#swin": False}, "netwrk_def"),
        ({"patch_size": [None, 8, 8]}, "whole numbers"),
        ({"mirror_axes": [3]}, "axes of the patch, 0 to 2"),
        ({"mirror_axes": 1}, "a list of axes"),
        ({"ignore_label": "x"}, "a label value from 1"),
        ({"labels": ["a", "b"]}, "names by label value"),
        ({"dataset_dir": "nowhere"}, "no data folder"),
    ],
)
def test_a_mistake_is_named_and_costs_nothing(trained, overrides, message):
    before = models(trained)
    with pytest.raises(p.UserError, match=message):
        p.train(trained, **LENGTH | overrides)
    assert models(trained) == before


def test_a_budget_that_preprocessing_used_up_gives_no_model(planned):
    with pytest.raises(p.UserError, match="used up"):
        p.train(planned, minutes=1, started=time.time() - 61)
    assert models(planned) == {}


def test_a_second_process_and_a_new_plan_leave_a_model_alone(trained, balls):
    with FileLock(trained / "models/.lock"), pytest.raises(p.UserError, match="Another process"):
        p.train(trained, epochs=9)
    with pytest.raises(p.UserError, match="holds a trained model"):
        p.plan(balls, trained)


def test_training_makes_room_when_memory_runs_out(planned):
    def limit(_, inputs):
        if len(inputs[0]) > 1 and torch.is_grad_enabled():
            raise torch.OutOfMemoryError

    trainer = trainer_of(planned, epochs=1, steps_per_epoch=2, batch_size=4)
    trainer.network.register_forward_pre_hook(limit)
    trainer.run()
    assert trainer.finished and trainer.recomputation.parts == 4


def test_tensorboard_gets_curves_and_overlays(trained_once):
    events = EventAccumulator(str(trained_once / "logs/models")).Reload()
    first, last = events.Scalars("train/loss")
    assert last.value < first.value
    assert events.Scalars("validation/dice")[-1].value > 0.8
    assert events.Images("validation/overlay")


def test_fine_tuning_onto_other_channels_and_classes(trained_once, make_balls, tmp_path):
    data = make_balls(tmp_path / "data", values=(10, 20, 300), channels=2, shape=(16, 16, 24))
    bundle = p.plan(data, tmp_path / "new", network="swin_unet", minutes=0.1)
    p.train(bundle, init_from=trained_once, epochs=1, steps_per_epoch=1, fold=2)
    old, new = weights(trained_once), weights(bundle, "models/fold_2/model.pt")
    assert trainer_of(bundle, fold=2).rates == [1e-3, 1e-3]  # a resume remembers that it is fine-tuning
    key = "decoder.0.convs.0.conv.weight"
    torch.testing.assert_close(new[key], old[key], atol=1e-3, rtol=0)
    assert (new["encoder.0.convs.0.conv.weight"].shape[1], len(new["classifiers.levels.0.weight"])) == (2, 4)
    p.predict(bundle, data / "images", tmp_path / "out", fold=2)
    assert sorted(path.name for path in tmp_path.glob("out/*.nii.gz")) == [f"ball{case}.nii.gz" for case in range(6)]


def test_label_names_stay_text(make_balls, tmp_path):
    names = {"0": "background", "1": "$print('run') @x #1", "2": "%train.json#loss"}
    (make_balls(tmp_path / "data") / "dataset.json").write_text(json.dumps({"labels": names}))
    bundle = p.plan(tmp_path / "data", tmp_path / "bundle", minutes=0.1)
    workflow = ConfigWorkflow(str(bundle / "configs/train.json"))
    workflow.initialize()
    assert workflow.parser.get_parsed_content("labels") == p.labels_of(bundle) == names


def test_a_partly_labelled_data_set_trains_as_if_the_rest_were_not_there(planned, balls, save, tiny, tmp_path):
    """Half of each ball is unlabelled. Were that half background, it would count against the prediction."""
    data = shutil.copytree(balls, tmp_path / "data")
    for path in data.glob("labels/*"):
        labels = np.asarray(nibabel.load(path).dataobj).copy()
        labels[10:] = 9
        save(path, labels)
    settings = tiny | {"epochs": 1, "steps_per_epoch": 60, "learning_rate": 0.03, "dataset_dir": data}
    del settings["validate#handlers"]
    p.train(planned, **settings, ignore_label=9)
    p.predict(planned, data / "images/ball0.nii.gz", tmp_path / "out")
    found, true = (
        nibabel.load(folder / "ball0.nii.gz").get_fdata()[10:] > 0 for folder in (tmp_path / "out", balls / "labels")
    )
    assert (found & true).sum() / (found | true).sum() > 0.8


def test_a_split_file_and_patients_choose_the_cases_and_must_stay_the_same(planned, tiny, tmp_path, capsys):
    path, names = tmp_path / "splits #1.json", [f"ball{case}" for case in range(6)]
    path.write_text(json.dumps([{"train": names[:2], "val": names[2:]}]))
    p.train(planned, **tiny, split_file=str(path))
    assert "2 cases to train on, 4 to validate on" in capsys.readouterr().err
    with pytest.raises(p.UserError, match="both sides"):
        p.train(planned, **tiny, split_file=path, patients=r"(ball)\d")
    path.write_text(json.dumps([{"train": names[1:3], "val": names[3:]}]))
    with pytest.raises(p.UserError, match="other cases"):
        p.train(planned, **tiny, split_file=path)


def test_training_checks_every_file_first(planned, balls, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    for case in (1, 4):
        (data / f"labels/ball{case}.nii.gz").write_bytes(b"")
    with pytest.raises(p.UserError, match=r"(?s)block training.*ball1.*ball4"):
        p.train(planned, dataset_dir=data)
