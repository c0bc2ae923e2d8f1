"""The CUDA path of training."""

import json
import shutil
import signal
import sys
from copy import deepcopy
from itertools import pairwise
from unittest.mock import Mock

import monai.losses
import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func, nop
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.engines import IterationEvents
from PIL import Image
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend

import phtrans_monai as p
from phtrans_monai.inference.runtime import half_precision
from phtrans_monai.training import optimisation
from phtrans_monai.training.budget import Budget
from phtrans_monai.training.compiling import repays_compiling

SGD = {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.01, "momentum": 0.9}
SIZES = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "strides": [2]}
LAYERS = {
    "img_size": 16,
    "channels": [4, 8],
    "kernels": [3, 3],
    "heads": [1],
    "window": 4,
    "dropout": 0,
    "drop_path": 0,
}
SMALL = {  # most processors only emulate the simulated card's half precision
    "network_def": {"_target_": "phtrans_monai.PHTrans", **SIZES, **LAYERS},
    "patch_size": [16, 16, 16],
    "batch_size": 2,
    "epochs": 1,
    "steps_per_epoch": 3,
    "val_interval": 9,
    "validate#handlers": [],
}


@pytest.fixture(scope="module")
def planned(tmp_path_factory, make_balls):
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    folder = tmp_path_factory.mktemp("gpu")
    return p.plan(make_balls(folder / "data"), folder / "bundle", minutes=0.1, device="cpu")


@pytest.fixture
def make_trainer(planned, tmp_path, device):
    bundle = shutil.copytree(planned, tmp_path / "bundle")

    def make_trainer(**overrides):
        workflow = ConfigWorkflow(str(bundle / "configs/train.json"), device=device, **deepcopy(SMALL | overrides))
        workflow.initialize()
        return workflow.trainer

    return make_trainer


@pytest.mark.parametrize("optimiser", ["Muon", "SGD"])
def test_a_step_runs_in_half_precision_and_never_waits_for_the_card(make_trainer, device, optimiser):
    trainer = make_trainer(**{"train#dataloader#num_workers": 2}, **{"optimizer": SGD} if optimiser == "SGD" else {})
    dtype, seen = half_precision(torch.device(device)), set()
    never_waits = dtype == torch.bfloat16  # float16's scaler does
    watch = torch.cuda.set_sync_debug_mode if never_waits else lambda mode: None

    def note(_, inputs, logits):
        if torch.is_grad_enabled() and trainer.steps_run:
            layout = inputs[0].is_contiguous(memory_format=torch.channels_last_3d)
            seen.add((logits[0].dtype, layout, trainer.state.batch["image"].is_pinned()))

    trainer.network.register_forward_hook(note)
    trainer.add_event_handler(Events.ITERATION_STARTED(after=1), lambda: watch("error"))
    trainer.add_event_handler(IterationEvents.MODEL_COMPLETED, lambda: watch("default"))
    try:
        trainer.run()
    finally:
        watch("default")
    assert trainer.finished and seen == {(dtype, True, True)}


def test_a_run_learns_across_a_stop(make_trainer, planned, tmp_path, capsys):
    settings = {"epochs": 2, "steps_per_epoch": 20, "amp": "card" not in sys.modules}
    settings["network_def"] = json.loads((planned / "configs/train.json").read_text())["network_def"]
    trainer = make_trainer(**settings)
    trainer.add_event_handler(Events.ITERATION_STARTED(once=25), lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        trainer.run()
    make_trainer(**settings).run()
    first, last = json.loads((tmp_path / "bundle/models/history.json").read_text())
    assert last["loss"] < first["loss"] and last["val_dice"] > 0.8
    assert all(tensor.is_cpu for tensor in torch.load(tmp_path / "bundle/models/model.pt").values())
    assert f"Training on {torch.cuda.get_device_name()} (cuda:0) in " in capsys.readouterr().err


def test_float16_waits_once_a_step_and_skips_a_step_that_overflows(make_trainer, card, capsys):
    card.state.capability = (7, 0)
    trainer, weights, waits = make_trainer(epochs=1, steps_per_epoch=4), [], []
    first = next(trainer.network.parameters())
    first.register_hook(lambda gradient: gradient * (torch.inf if trainer.state.iteration == 3 else 1))
    trainer.step.scaler = torch.amp.GradScaler(init_scale=256, enabled=trainer.step.scaler.is_enabled())
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: card.events.clear())

    @trainer.on(IterationEvents.MODEL_COMPLETED)
    def note():
        waits.append(sum(count for (kind, _), count in card.events.items() if kind.startswith("wait")))
        weights.append(torch.cat([weight.detach().flatten() for weight in trainer.network.parameters()]).cpu())

    trainer.run()
    assert [torch.equal(*pair) for pair in pairwise(weights)] == [False, True, False]
    assert waits[1:] == [1, 1, 1] and trainer.step.scaler.get_scale() == 128
    assert "in float16." in capsys.readouterr().err


def test_a_two_stage_model_trains_and_predicts(tmp_path, device):
    for case in range(3):
        disc = np.hypot(*(np.indices((60, 60)) - 25 - 3 * case)) < 12
        for kind, array in {"images": 50 + disc[..., None] * [90, 60, 20], "masks": 255 * disc}.items():
            (tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(array)).save(tmp_path / f"data/{kind}/{case}.png")
    bundle = p.plan(tmp_path / "data", tmp_path / "bundle", network="pdau_net", minutes=0.1, device="cpu")
    p.train(bundle, device=device, epochs=1, steps_per_epoch=1, patch_size=[32, 32])
    masks = []
    for place in ("cpu", device):
        p.predict(bundle, tmp_path / "data/images/0.png", tmp_path / place, device=place, amp=False)
        masks.append(np.asarray(Image.open(tmp_path / place / "0.png")))
    assert (masks[0] != masks[1]).mean() < 0.02


@pytest.mark.slow
def test_the_network_is_compiled_once_and_validation_compiles_nothing(make_trainer, device, monkeypatch):
    monkeypatch.setattr(torch, "compile", spy := Mock(wraps=torch.compile))
    counter = CompileCounterWithBackend("eager" if "card" in sys.modules else "inductor")
    trainer = make_trainer(compile=True, epochs=2, steps_per_epoch=2, val_interval=1)
    keys = list(trainer.network.state_dict())
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=counter):
        trainer.run()
    assert trainer.step.compiled and counter.frame_count == 1 and list(trainer.network.state_dict()) == keys
    assert spy.call_args.kwargs["options"] == {"layout_optimization": False}  # or attention fails under DDP
    assert not repays_compiling(torch.device(device), Budget(None, 300, 0))
    assert not repays_compiling(torch.device("cpu"), Budget(250_000, None, 0))


@pytest.mark.parametrize("stage", ["fw_compiler", "bw_compiler"])
@pytest.mark.parametrize("fault", ["broken", "memory"])
def test_a_run_outlives_its_compiler(make_trainer, device, capsys, stage, fault):
    def compile_graph(graph, _):
        if fault == "broken":
            raise OSError("no ptxas")
        if trainer.recomputation.parts == 1:
            torch.empty(2**42, device=device)
        return make_boxed_func(graph)

    network = {"_target_": "monai.networks.nets.UNet", **SIZES, "channels": [2, 2], "norm": None, "act": None}
    trainer = make_trainer(compile=True, epochs=1, amp=False, network_def=network, optimizer=SGD)
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=aot_autograd(**{"fw_compiler": nop, stage: compile_graph})):
        trainer.run()
    outcome = trainer.step.compiled, trainer.recomputation.parts, "no ptxas" in capsys.readouterr().err
    assert trainer.finished and outcome == ((False, 1, True) if fault == "broken" else (True, 2, False))


@pytest.mark.parametrize("place", ["augmentation", "backward pass", "optimiser"])
def test_running_out_of_memory_costs_no_step_and_changes_no_result(make_trainer, device, tmp_path, monkeypatch, place):
    def run_out(function):
        def wrapped(*arguments):
            if trainer.recomputation.parts == 1 and trainer.state.iteration == 2:
                torch.empty(2**42, device=device)
            return function(*arguments)

        return wrapped

    settings = {"epochs": 1, "amp": False, "validate#dataset#data": []}
    trainer = expected = make_trainer(**settings, models_dir=tmp_path / "unbroken")
    trainer.run()
    trainer = make_trainer(**settings)
    if place == "augmentation":
        monkeypatch.setattr(p.RandSpatiald, "apply", run_out(p.RandSpatiald.apply))
    elif place == "optimiser":
        monkeypatch.setattr(optimisation, "orthogonalise", run_out(optimisation.orthogonalise))
    else:
        trainer.network.downs[1].conv.weight.register_hook(run_out(lambda gradient: gradient))
    trainer.run()
    assert trainer.finished and trainer.recomputation.parts == 2
    for ours, theirs in zip(*(each.optimizer.param_groups[0]["params"] for each in (trainer, expected)), strict=True):
        momenta = trainer.optimizer.state[ours]["momentum"], expected.optimizer.state[theirs]["momentum"]
        assert (momenta[0] - momenta[1]).norm() < 0.01 * momenta[1].norm()


def test_the_loss_and_muon_give_what_the_cpu_gives(device):
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        *(torch.nn.Conv3d(*sizes, padding="same") for sizes in [(1, 8, 3), (8, 8, 3), (8, 4, 1)])
    )
    images, target = torch.randn(2, 1, 6, 7, 8), torch.randint(4, (2, 1, 6, 7, 8)).byte()
    moved, oracle = p.place(deepcopy(network), device), monai.losses.DiceCELoss(False, True, softmax=True)
    oracle(network(images), target).backward()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        p.DiceCELoss()(moved(images.to(device)), target.to(device)).backward()
    for each in (network, moved):
        p.Muon(each, 0.01).step()
    torch.testing.assert_close(moved.state_dict(), network.state_dict(), check_device=False, atol=1e-4, rtol=0)
