"""Two gloo processes on loopback, against one process with the joint batch."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from functorch.compile import nop
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from torch._dynamo.backends.common import aot_autograd

import phtrans_monai as p
from phtrans_monai.base.errors import user_error_in

pytestmark = pytest.mark.xdist_group("distributed")

# SGD, because Adam and Muon would blow the rounding in a vanishing gradient up to a whole step.
PLAIN = {
    "optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.1, "momentum": 0.9},
    "network_def#dropout": 0,
    "val_fraction": 0.5,
    "amp": False,
}
ONE_CASE = {"val_fraction": 0.1, "loss#loss#batch": False}


def refuse(*_):
    raise RuntimeError("no compiler for the backward pass")


def play(folder):
    """What each of the two processes does. It notes how each run ends."""
    rank, settings, ends = int(os.environ["RANK"]), json.loads((folder / "settings.json").read_text()), {}
    configs = [str(folder / "bundle/configs" / name) for name in ("train.json", "multi_gpu_train.json")]

    def run(name, event=Events.STARTED, action=lambda: None, root=None, **overrides):
        workflow = ConfigWorkflow(configs, **settings | overrides, models_dir=folder / (root or name))
        workflow.initialize()
        trainer = workflow.trainer
        trainer.add_event_handler(event, action)
        try:
            trainer.run()
            ending = "finished"
        except (SystemExit, p.UserError) as error:
            ending = str(user_error_in(error) or error)
        ends[name] = [ending, trainer.state.iteration, sum(w.sum().item() for w in trainer.network.parameters())]

    def no_writing(event, arguments):
        if event == "os.rename" and not {"cache", "eval", "__pycache__"} & {*Path(arguments[1]).parts}:
            raise RuntimeError(f"the second process wrote {arguments[1]}")

    if rank:
        sys.addaudithook(no_writing)
    run("joint")
    with torch.compiler.set_stance(force_backend=aot_autograd(fw_compiler=nop, bw_compiler=refuse)):
        run("uncompiled", compile=True)
    run("one case", **ONE_CASE)
    run("signal", Events.ITERATION_STARTED(once=4), lambda: rank and signal.raise_signal(signal.SIGTERM))
    run("resumed", root="signal")
    run("error", action=lambda: rank or (folder / "error/history.json").mkdir())
    late = SimpleNamespace(attach=lambda engine: engine.add_event_handler(Events.STARTED, lambda: time.sleep(rank)))
    evaluation = [configs[0], str(folder / "bundle/configs/evaluate.json")]
    workflow = ConfigWorkflow(evaluation, models_dir=folder / "joint", device="cpu", handlers=[late])
    workflow.initialize()
    ends["evaluation"] = [sorted(workflow.run()[-1]["cases"])]
    folds = settings | {"epochs": 1, "handlers": [late], "split_file": folder / "folds.json"}
    ends["folds"] = [sorted(p.cross_validate(folder / "bundle", **folds)["cases"])]
    clock = SimpleNamespace(now=time.time())  # the second process's runs twice as fast
    sys.modules["phtrans_monai.training.budget"].time = SimpleNamespace(time=lambda: clock.now)
    tick = lambda: setattr(clock, "now", clock.now + 100 * (rank + 1))  # noqa: E731
    run("budget", Events.ITERATION_STARTED, tick, epochs="$None", minutes=15, **{"train#trainer#started": clock.now})
    (folder / f"{rank}.json").write_text(json.dumps(ends))


@pytest.fixture(scope="module")
def folder(planned_once, tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("distributed")
    shutil.copytree(planned_once, folder / "bundle")
    (folder / "settings.json").write_text(json.dumps(tiny | PLAIN | {"batch_size": 1, "device": "cpu"}))
    halves = ["ball0", "ball1"], ["ball2", "ball3"]
    (folder / "folds.json").write_text(json.dumps([{"train": a, "val": b} for a, b in (halves, halves[::-1])]))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*torchrun, *loopback, __file__, folder], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    (folder / "stderr.txt").write_text(done.stderr)
    return folder


@pytest.fixture(scope="module")
def ends(folder):
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second  # the same ending, at the same step, with the same weights
    return {name: end[:2] for name, end in first.items()}


@pytest.mark.parametrize(("name", "overrides"), [("joint", {}), ("one case", ONE_CASE)])
def test_two_processes_learn_and_score_as_one_with_the_joint_batch(folder, ends, planned, tiny, name, overrides):
    p.train(planned, **tiny | PLAIN | overrides, batch_size=2)
    folders = folder / name, planned / "models"
    torch.testing.assert_close(*(torch.load(each / "model.pt") for each in folders), rtol=1e-4, atol=1e-5)
    for two, one in zip(*(json.loads((each / "history.json").read_text()) for each in folders), strict=True):
        assert two | {"seconds": 0} == pytest.approx(one | {"seconds": 0}, rel=1e-4)


def test_a_signal_to_one_process_stops_both_and_the_resume_is_exact(folder, ends):
    assert (ends["signal"], ends["resumed"]) == (["143", 4], ["finished", 6])
    assert (folder / "signal/model.pt").read_bytes() == (folder / "joint/model.pt").read_bytes()


def test_the_writers_error_and_the_faster_clock_end_both(ends):
    assert "Cannot write" in ends["error"][0] and ends["error"][1] == 3
    assert ends["budget"] == ["finished", 5]


def test_a_compiler_that_fails_in_the_backward_pass_leaves_both_training(folder, ends):
    assert ends["uncompiled"] == ["finished", 6] and "goes on uncompiled" in (folder / "stderr.txt").read_text()
    weights = (torch.load(folder / name / "model.pt")["model.0.conv.weight"] for name in ("uncompiled", "joint"))
    torch.testing.assert_close(*weights)


def test_scoring_waits_for_the_slower_process(ends, balls):
    assert ends["evaluation"] == [[case.id for case in p.load_split(balls, 0.5).having("validation")]]
    assert ends["folds"] == [["ball0", "ball1", "ball2", "ball3"]]


def test_one_process_talks(folder):
    text = (folder / "stderr.txt").read_text()
    assert text.count("Resuming after step 4") == 1 and "Traceback" not in text


if __name__ == "__main__":
    play(Path(sys.argv[1]))
