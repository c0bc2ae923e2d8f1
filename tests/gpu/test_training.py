"""The CUDA path of training. Each test also runs on the CPU, which checks the test itself where there is no card."""

import json
import shutil
import signal
from copy import deepcopy

import monai.losses
import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.engines import IterationEvents
from torch._dynamo.testing import CompileCounterWithBackend

import phtrans_monai as p
from phtrans_monai.inference.runtime import half_precision
from phtrans_monai.training.budget import Budget
from phtrans_monai.training.compiling import repays_compiling

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))
pytestmark = pytest.mark.parametrize("device", ["cpu", CUDA])
SMALL = {"patch_size": [16, 16, 16], "batch_size": 2, "epochs": 2, "steps_per_epoch": 3, "validate#handlers": []}


@pytest.fixture(scope="module")
def planned(tmp_path_factory, make_balls):
    folder = tmp_path_factory.mktemp("gpu")
    return p.plan(make_balls(folder / "data"), folder / "bundle", minutes=0.1, device="cpu")


@pytest.fixture
def make_trainer(planned, tmp_path, device):
    bundle = shutil.copytree(planned, tmp_path / "bundle")

    def make_trainer(**overrides):
        workflow = ConfigWorkflow(str(bundle / "configs/train.json"), device=device, **SMALL | overrides)
        workflow.initialize()
        return workflow.trainer

    return make_trainer


@pytest.mark.parametrize("optimiser", ["Muon", "SGD"])
def test_a_step_runs_in_half_precision_and_never_waits_for_the_card(make_trainer, device, optimiser):
    sgd = {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.01, "momentum": 0.9}
    trainer = make_trainer(**{"train#dataloader#num_workers": 2}, **{"optimizer": sgd} if optimiser == "SGD" else {})
    dtype, seen = half_precision(torch.device(device)) or torch.float32, set()
    never_waits = device == "cuda" and dtype == torch.bfloat16  # float16's scaler does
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
    assert trainer.finished and seen == {(dtype, True, torch.cuda.is_initialized())}


def test_a_run_learns_across_a_stop(make_trainer, tmp_path):
    trainer = make_trainer(steps_per_epoch=20)
    trainer.add_event_handler(Events.ITERATION_STARTED(once=25), lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        trainer.run()
    make_trainer(steps_per_epoch=20).run()
    first, last = json.loads((tmp_path / "bundle/models/history.json").read_text())
    assert last["loss"] < first["loss"] and last["val_dice"] > 0.8
    assert all(tensor.is_cpu for tensor in torch.load(tmp_path / "bundle/models/model.pt").values())


@pytest.mark.slow
def test_the_network_is_compiled_once_and_validation_compiles_nothing(make_trainer, device):
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "eager")
    trainer = make_trainer(compile=True)
    keys = list(trainer.network.state_dict())
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=counter):
        trainer.run()
    assert trainer.finished and counter.frame_count == 1 and list(trainer.network.state_dict()) == keys
    assert not repays_compiling(torch.device(device), Budget(None, 300, 0))
    assert not repays_compiling(torch.device("cpu"), Budget(250_000, None, 0))


def test_a_step_is_tried_again_when_memory_runs_out_in_the_backward_pass(make_trainer, device):
    def fail(_):
        if trainer.recomputation.parts == 1:
            if device == "cuda":
                torch.empty(2**42, device=device)
            raise torch.OutOfMemoryError

    trainer = make_trainer(epochs=1)
    trainer.network.downs[1].conv.weight.register_hook(fail)
    trainer.run()
    assert trainer.finished and trainer.recomputation.parts == 2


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
