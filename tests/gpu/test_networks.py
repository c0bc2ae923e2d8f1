"""Networks and plans under CUDA's rules."""

import weakref
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import phtrans_monai as p
from phtrans_monai.networks.blocks.norm import InstanceNorm
from phtrans_monai.planning import machine, planner
from phtrans_monai.planning.fingerprint import CaseFingerprint, Fingerprint

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

SHAPE, SPACING = np.array([147, 512, 512]), np.array([3, 0.76, 0.76])
ORGANS = dict.fromkeys(range(1, 14), 4000.0)
BCV = Fingerprint([CaseFingerprint(SHAPE, SPACING, SHAPE * SPACING / 2, ORGANS, [-1024], [], [])] * 18, [True])


class Operators(TorchDispatchMode):
    """Counts the operators, and follows the bytes of the tensors that they make."""

    def __init__(self):
        super().__init__()
        self.calls, self.live, self.peak = Counter(), weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.calls[func.overloadpacket.__name__] += 1
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.live[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
                self.peak = max(self.peak, sum(self.live.values()))
        return result


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1), (torch.bfloat16, 1), (torch.float16, 1000)])
def test_instance_norm_is_right_and_neither_copies_nor_casts(dtype, scale):
    torch.manual_seed(0)
    x, direction = (scale**power * (torch.randn(2, 5, 6, 7, 4) + power) for power in (1, 0))
    x, direction = (each.to(dtype).movedim(-1, 1) for each in (x, direction))
    norm = InstanceNorm(4)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    inputs = [x.double().requires_grad_(), *(each.detach().double().requires_grad_() for each in norm.parameters())]
    expected = F.instance_norm(inputs[0], weight=inputs[1], bias=inputs[2])
    expected = [expected, *torch.autograd.grad(expected, inputs, direction.double())]

    norm, x, direction = norm.cuda(), x.cuda().requires_grad_(), direction.cuda()
    with Operators() as operators:
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            y = norm(x)
        results = [y, *torch.autograd.grad(y, [x, *norm.parameters()], direction)]
    assert not operators.calls.keys() & {"clone", "copy_", "_to_copy", "repeat"}
    assert y.dtype == dtype and y.is_contiguous(memory_format=torch.channels_last_3d)
    for ours, theirs in zip(results, expected, strict=True):
        assert (ours.cpu() - theirs).norm() < (1e-5 if dtype == torch.float32 else 0.02) * theirs.norm()


def traced_peak(plan):
    """The most bytes that a training step holds, from the card's own path on tensors without values."""
    with FakeTensorMode(allow_non_fake_inputs=True), Operators() as operators:
        with torch.device("cuda"):
            network = plan.network(3, 1, 14, plan.patch, **plan.arguments)
            images = torch.zeros(plan.batch, *plan.patch, 1).movedim(-1, 1)
            labels = torch.zeros(plan.batch, 1, *plan.patch, dtype=torch.uint8)
        first = network.encoder[0].convs[0].conv  # `place` cannot move such tensors, and this sets the maps' layout.
        first.weight = torch.nn.Parameter(first.weight.to(memory_format=torch.channels_last_3d))
        states = [torch.zeros_like(weight) for weight in network.parameters() for _ in range(2)]
        with torch.autocast("cuda", torch.bfloat16):
            loss = p.DeepSupervisionLoss(p.DiceCELoss(batch=True))(network(images), labels)
        loss.backward()
    del states
    return operators.peak


@pytest.mark.parametrize(("gigabytes", "least_voxels"), [(8, 1e6), (12, 48 * 192 * 192), (24, 2.5e6), (80, 5e6)])
def test_the_plan_for_bcv_fits_the_card_with_room_to_spare(monkeypatch, gigabytes, least_voxels):
    monkeypatch.setattr(machine, "free_memory", lambda _: gigabytes * 1e9)
    monkeypatch.setattr(planner, "operations_per_second", lambda _: {8: 18e12, 12: 15e12}.get(gigabytes, 100e12))
    plan = planner.make_plan(BCV, "phtrans", 3, 1440 if gigabytes == 80 else 240, torch.device("cuda"))
    assert plan.batch == 2 and np.prod(plan.patch) >= least_voxels and plan.regularised
    estimate = planner._cost(plan, BCV, torch.device("cuda")).memory
    assert estimate < 0.9 * gigabytes * 1e9 - 1e9
    if gigabytes == 12:  # The tightest fit. Each trace takes seconds.
        assert 1 < estimate / traced_peak(plan) < 1.2
