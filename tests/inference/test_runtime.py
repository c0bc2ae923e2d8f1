import subprocess

import pytest
import torch

import phtrans_monai as p
from phtrans_monai.inference.runtime import announce_device


@pytest.fixture
def machine(monkeypatch):
    """Pretend that the machine has a card, which torch sees if it is given a `capability`."""

    def machine(cuda, capability=None, smi=(0, "GeForce X, 470.82")):
        answers = {
            "is_available": bool(capability),
            "device_count": int(bool(capability)),
            "get_device_capability": capability,
            "get_device_name": "GeForce X",
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "sm_100"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], *smi, ""))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return machine


@pytest.mark.parametrize(
    ("capability", "amp", "precision"),
    [((8, 9), True, "bfloat16"), ((7, 5), True, "float16"), ((9, 0), False, "float32")],
)
def test_a_card_and_its_precision_are_named(machine, capsys, capability, amp, precision):
    machine("13.0", capability)
    announce_device("Training", "auto", amp)
    assert capsys.readouterr().err == f"Training on GeForce X (cuda:0) in {precision}.\n"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([None], "GeForce X is not used, because torch .* has no CUDA"),
        (["13.0"], "cannot start CUDA 13.0 with driver 470.82"),
        (["13.0", None, (18, "Driver/library version mismatch")], "nvidia-smi says: Driver/library version mismatch"),
        (["13.0", (6, 1)], r"capability 6.1\) is too old"),
        (["13.0", (12, 0)], r"capability 12.0\) is too new"),
    ],
)
def test_a_card_that_cannot_be_used_is_explained(machine, capsys, arguments, reason):
    machine(*arguments)
    with pytest.raises(p.UserError, match=reason) as refusal:
        p.choose_device("cuda")
    announce_device("Predicting", "auto", False)
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("Predicting on the CPU") and first.endswith("in float32.") and second in str(refusal.value)


def test_the_refusal_of_mps_blames_this_package_and_not_the_machine():
    with pytest.raises(p.UserError, match="does not support Apple's GPUs"):
        p.choose_device("mps")
