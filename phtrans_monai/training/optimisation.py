"""The optimiser of planned bundles, and learning-rate schedules over a run's progress from 0 to 1."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..inference.runtime import half_precision


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al. 2024) for hidden matrices and kernels, and AdamW for the rest.

    Hidden are all but the output layers and the first that the network defines.
    Updates are scaled to the size of AdamW's, so one rate serves both. `torch.optim.Muon` takes no kernels, and
    works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, network: nn.Module, lr: float, weight_decay: float = 0.05, momentum: float = 0.9) -> None:
        layers = (nn.Linear, nn.modules.conv._ConvNd)
        weights = [m.weight for n, m in network.named_modules() if isinstance(m, layers) and "classifiers" not in n]
        hidden = weights[1:]
        rest = [parameter for parameter in network.parameters() if all(parameter is not other for other in hidden)]
        groups = [{"params": hidden, "weight_decay": weight_decay}, {"params": rest, "weight_decay": 0.0}]
        super().__init__(groups, lr=lr, betas=(momentum, 0.95), foreach=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, by_shape = self.param_groups[0], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                self.state[weight].setdefault("step", torch.zeros(()))  # AdamW's `load_state_dict` expects one
                momentum.lerp_(weight.grad, 1 - group["betas"][0])
                update = weight.grad.lerp_(momentum, group["betas"][0]).flatten(1)
                by_shape[update.shape].append((weight, update))
                weight.grad = None  # so that AdamW passes it by
        for shape, pairs in by_shape.items():
            weights, updates = zip(*pairs, strict=True)
            for weight, update in zip(weights, orthogonalise(torch.stack(updates)), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * 0.2 * math.sqrt(max(shape)))
        super().step()


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix in a batch close to 1, by five Newton–Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if half_precision(x.device) == torch.bfloat16 else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


@dataclass
class PolyDecay:
    power: float

    def __call__(self, progress: float) -> float:
        return (1 - progress) ** self.power


@dataclass
class WarmupDecay:
    """Rise over the first share `warmup` of a run, stay, and fall to zero over the last share `decay`."""

    warmup: float
    decay: float

    def __call__(self, progress: float) -> float:
        return min(1.0, 0.01 + progress / self.warmup, (1 - progress) / self.decay)


@dataclass
class CosineDecay:
    """Fall to the share `floor` of the rate."""

    floor: float

    def __call__(self, progress: float) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2
