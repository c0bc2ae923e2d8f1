"""No way of ending a run loses it. benchmarks/soak.py does the same with real kills."""

import json
import resource
import shutil
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import monai.bundle
import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.engines import IterationEvents
from PIL import Image

import phtrans_monai as p
from phtrans_monai.models.record import Record
from phtrans_monai.models.repair import repair_weights


def on(event, action):
    """A handler for a config's list."""
    return SimpleNamespace(attach=lambda engine: engine.add_event_handler(event, action))


def first_in(bundle, handler):
    handlers = json.loads((bundle / "configs/train.json").read_text())["train"]["handlers"]
    return {"train#handlers": [handler, *handlers]}


def step_of(bundle):
    return torch.load(bundle / "models/checkpoint.pt")["step"]


def outcome(bundle):
    """Everything in the models folder but the times."""
    folder = bundle / "models"
    history = [row | {"seconds": 0} for row in json.loads((folder / "history.json").read_text())]
    files = {name: (folder / name).read_bytes() for name in ("model.pt", "model_best.pt", "resolved.json")}
    return history, files, sorted(path.name for path in folder.glob("*") if path.name != ".lock")


@pytest.fixture(scope="module")
def unbroken(planned_once, tmp_path_factory, tiny):
    bundle = shutil.copytree(planned_once, tmp_path_factory.mktemp("unbroken") / "bundle")
    p.train(bundle, **tiny)
    return bundle


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "finished")


def test_the_history_has_a_row_for_each_epoch(unbroken):
    first, last = json.loads((unbroken / "models/history.json").read_text())
    assert (first["step"], last["step"]) == (3, 6) and 0 < first["seconds"] < last["seconds"]
    assert first["loss"] > last["loss"] > 0 and last["val_dice"] == Record.load(unbroken / "models").validation_dice


def test_a_kill_before_any_file_of_any_save_loses_nothing(planned, unbroken, tiny, tmp_path, monkeypatch):
    """A copy of the folder just before a file takes its name is what a kill at that moment would leave."""
    moments, rename = [], Path.replace

    def copy_and_rename(source, target):
        if target.parent == planned / "models":
            moments.append(shutil.copytree(target.parent, tmp_path / str(len(moments))))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        p.train(planned, **tiny, checkpoint_seconds=1e-9)
    assert len(moments) > 30
    for moment in moments[:5] + moments[9:19] + moments[-9:]:  # the first save, and those around each epoch's end
        shutil.rmtree(planned / "models")
        moment.rename(planned / "models")
        p.train(planned, **tiny)
        assert outcome(planned) == outcome(unbroken), moment.name


def test_two_stages_resume_exactly_and_a_longer_run_keeps_the_finder(tmp_path, monkeypatch):
    for case in range(4):
        disc = np.hypot(*(np.indices((60, 60)) - 25 - 3 * case)) < 12
        for kind, array in {"images": 50 + disc[..., None] * [90, 60, 20], "masks": 255 * disc}.items():
            (tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(array)).save(tmp_path / f"data/{kind}/{case}.png")
    whole = p.plan(tmp_path / "data", tmp_path / "whole", "pdau_net", minutes=0.1, device="cpu")
    broken, update = shutil.copytree(whole, tmp_path / "broken"), p.Muon.step
    settings = {"epochs": 1, "steps_per_epoch": 3, "patch_size": [32, 32], "val_fraction": 0}
    p.train(whole, **settings)
    with monkeypatch.context() as patch:
        patch.setattr(p.Muon, "step", lambda self: (update(self), signal.raise_signal(signal.SIGTERM)))
        for _ in range(5):  # after each step of the finder, and two of the segmenter
            with pytest.raises(SystemExit):
                p.train(broken, **settings)
    p.train(broken, **settings)
    assert (broken / "models/model.pt").read_bytes() == (whole / "models/model.pt").read_bytes()
    p.train(broken, **settings | {"epochs": 2})
    assert (broken / "models/finder/model.pt").read_bytes() == (whole / "models/finder/model.pt").read_bytes()


def test_the_best_score_survives_a_resume(planned, tiny):
    def scores(trainer):
        trainer.state.metrics["val_dice"] = {3: 0.9, 6: 0.5}[trainer.state.iteration]

    settings = tiny | {"validate#dataset#data": []} | first_in(planned, on(Events.EPOCH_COMPLETED, scores))
    p.train(planned, **settings | {"epochs": 1})
    best = (planned / "models/model.pt").read_bytes()
    p.train(planned, **settings)
    assert (planned / "models/model_best.pt").read_bytes() == best != (planned / "models/model.pt").read_bytes()


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 2), (signal.SIGTERM, 3), (signal.SIGTERM, 6)])
def test_a_signal_finishes_the_step_and_leaves_a_usable_model(planned, unbroken, tiny, balls, capfd, number, step):
    before = signal.getsignal(number)
    handler = on(Events.ITERATION_STARTED(once=step), lambda: signal.raise_signal(number))
    with pytest.raises(SystemExit) as stop:
        p.train(planned, **tiny | first_in(planned, handler))
    assert (stop.value.code, step_of(planned), signal.getsignal(number)) == (128 + number, step, before)
    assert "Run the same command again" in capfd.readouterr().err
    p.predict(planned, balls / "images/ball0.nii.gz", planned / "out")
    assert (planned / "out/ball0.nii.gz").exists()
    p.train(planned, **tiny)
    assert outcome(planned) == outcome(unbroken)


def test_a_signal_cuts_validation_short_and_the_resume_repeats_it(planned, unbroken, tiny):
    handler = on(Events.ITERATION_STARTED, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        p.train(planned, **tiny | {"validate#handlers": [handler]})
    assert (step_of(planned), json.loads((planned / "models/history.json").read_text())) == (3, [])
    p.train(planned, **tiny)
    assert outcome(planned) == outcome(unbroken)


def zero_a_part_of(path):
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:  # of a tensor, so that torch would still load the file
        largest = max((each for each in archive.infolist() if "/data/" in each.filename), key=lambda e: e.file_size)
    content[largest.header_offset + 512 : largest.header_offset + 1024] = bytes(512)
    path.write_bytes(content)


@pytest.mark.parametrize("spoil", [zero_a_part_of, Path.unlink])
@pytest.mark.parametrize("by_resuming", [False, True])
def test_spoilt_weights_are_rebuilt_from_the_checkpoint(finished, unbroken, tiny, spoil, by_resuming):
    spoil(finished / "models/model.pt")
    p.train(finished, **tiny) if by_resuming else repair_weights(finished / "models")
    assert outcome(finished)[:2] == outcome(unbroken)[:2]


def test_damage_that_cannot_be_repaired_is_refused(finished, tiny):
    folder = finished / "models"
    zero_a_part_of(folder / "checkpoint.pt")
    with pytest.raises(p.UserError, match=r"checkpoint\.pt is damaged.*init_from"):
        p.train(finished, **tiny | {"epochs": 3})
    zero_a_part_of(folder / "model.pt")
    with pytest.raises(p.UserError, match=r"model\.pt is damaged"):
        repair_weights(folder)


def test_a_second_ctrl_c_stops_at_once(planned, tiny):
    handler = on(IterationEvents.FORWARD_COMPLETED, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt):
        p.train(planned, **tiny | first_in(planned, handler))
    assert not (planned / "models/checkpoint.pt").exists()


@pytest.mark.parametrize(("size", "name"), [(100, "events.out"), (9_000, "checkpoint.pt"), (23_100, "image.npy")])
def test_a_full_disk_is_named_and_spoils_nothing(finished, tiny, capsys, size, name):
    """Under a limit on file size the system cuts a write short and refuses the next, just as on a full disk."""
    before, longer, limits = outcome(finished), tiny | {"epochs": 3}, resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, limits[1]))
    settings = longer | first_in(finished, on(Events.ITERATION_STARTED, lambda: fill()))
    try:
        if name == "image.npy":  # all but its last bytes fit
            shutil.rmtree(finished / "cache")
            fill()
        with pytest.raises(p.UserError, match=f"Cannot write .*{name}.*File too large"):
            p.train(finished, **settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert step_of(finished) == 6 and outcome(finished)[:2] == before[:2]
    p.train(finished, **longer)
    assert step_of(finished) == 9 and "Traceback" not in capsys.readouterr().err


def test_a_finished_model_outlasts_a_longer_run(finished, tiny):
    model = finished / "models/model.pt"
    before, handler = model.read_bytes(), on(Events.ITERATION_STARTED(once=10), lambda: signal.raise_signal(15))
    with pytest.raises(SystemExit):
        p.train(finished, **tiny | first_in(finished, handler) | {"epochs": 4})
    p.train(finished, **tiny)  # the earlier command must not publish the half-done weights
    assert model.read_bytes() == before and step_of(finished) == 10
    zero_a_part_of(model)
    with pytest.raises(p.UserError, match="damaged"):  # nor may a repair
        repair_weights(model.parent)
    model.write_bytes(before)
    p.train(finished, **tiny | {"epochs": 4})
    assert (
        [path.read_bytes() for path in finished.glob("models/earlier/*/model.pt")] == [before] != [model.read_bytes()]
    )
    assert [row["step"] for row in outcome(finished)[0]] == [3, 6, 9, 12]


def test_a_model_that_another_process_finished_meanwhile_is_left_alone(planned, unbroken, tiny):
    handler = on(Events.STARTED, lambda: shutil.copytree(unbroken / "models", planned / "models"))
    with pytest.raises(p.UserError, match="Another process has put a model"):
        p.train(planned, **tiny | first_in(planned, handler) | {"epochs": 3, "spacing": [2, 2, 2]})
    assert outcome(planned) == outcome(unbroken)


@pytest.mark.parametrize("exported", [False, True])
def test_weights_without_a_checkpoint_are_kept_when_training_takes_their_place(finished, tiny, exported):
    folder = finished / "models"
    (folder / "checkpoint.pt").rename(folder / "model.ts")
    before, record = (folder / "model.pt").read_bytes(), Record.load(folder)
    record.exported = exported
    record.save(folder)
    if not exported:
        with pytest.raises(p.UserError, match="set `init_from`"):
            p.train(finished, **tiny)
    for _ in range(2):
        p.train(finished, **tiny, seed=1, init_from=None if exported else folder)
    [kept] = folder.glob("earlier/*")
    assert (kept / "model.pt").read_bytes() == before != (folder / "model.pt").read_bytes()
    assert (kept / "model.ts").exists() and not (folder / "model.ts").exists() and not Record.load(folder).exported


def test_another_bundle_root_starts_from_the_weights_and_leaves_them_alone(finished, tiny, tmp_path):
    (finished / "models/checkpoint.pt").unlink()
    before = outcome(finished)
    p.train(finished, bundle_root=tmp_path / "new", init_from=finished, **tiny | {"epochs": 1})
    old, new = (torch.load(root / "models/model.pt")["model.0.conv.weight"] for root in (finished, tmp_path / "new"))
    assert outcome(finished) == before and 0 < (new - old).abs().max() < 5e-3


def test_monai_label_trains_round_after_round_from_the_present_weights(finished, balls):
    """As its BundleTrainTask does it: in a thread, with lists of paths, and with no word of the model's settings."""
    model, config = finished / "models/model.pt", finished / "configs/train.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dataset_dir": "gone", "steps_per_epoch": 1}))
    cases = [{kind: str(balls / f"{kind}s/ball{n}.nii.gz") for kind in ("image", "label")} for n in range(4)]
    loader = {"_target_": "CheckpointLoader", "load_path": str(model), "load_dict": {"model": "$@network"}}
    for rounds, validation in zip(count(1), (cases[3:], [], [])):
        before = torch.load(model)
        overrides = {"train#dataset#data": cases[:3], "validate#dataset#data": validation, **first_in(finished, loader)}
        overrides |= {"train#trainer#max_epochs": 2, "device": "cpu", "bundle_root": str(finished)}
        with ThreadPoolExecutor() as thread:
            thread.submit(monai.bundle.run, run_id="run", config_file=str(config), **overrides).result()
        key = "model.0.conv.weight"
        assert 0 < (torch.load(model)[key] - before[key]).abs().max() < 3e-3
        assert step_of(finished) == 2 and len(list(finished.glob("models/earlier/*/checkpoint.pt"))) == rounds
        assert (Record.load(finished / "models").validation_dice is None) == (not validation)


def test_non_finite_batch_statistics_are_never_saved(planned, tiny):
    """One such batch leaves the parameters sound, since its gradients are dropped."""
    handler = on(Events.ITERATION_STARTED(once=5), lambda trainer: trainer.state.batch["image"].fill_(torch.inf))
    with pytest.raises(p.UserError, match="no longer finite"):
        p.train(planned, **tiny | first_in(planned, handler), val_fraction=0)
    assert step_of(planned) == 3
    assert all(tensor.isfinite().all() for tensor in torch.load(planned / "models/model.pt").values())
