"""The optimiser of planned bundles, and gradient clipping."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..networks import output_layers


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al. 2024) for hidden matrices and kernels, and AdamW for the rest.

    Updates are scaled to the size of AdamW's, so one rate can serve both. `torch.optim.Muon` takes no kernels, works
    on one matrix at a time, and in bfloat16, which most CPUs only emulate.

    Args:
        network: The network whose parameters are trained.
        lr: The learning rate.
        weight_decay: The decoupled decay of the hidden weights. The rest have none.
        adamw_factor: AdamW's rate, as a multiple of `lr`. In a short run, the output layers and the norms' scales
            cannot grow large enough at Muon's rate.
        momentum: That of Muon, and AdamW's first β.
        input_shape: The number of channels, then the size of the patch. It finds the output layers of a network that is
            not of this package, which are otherwise taken for hidden ones.
    """

    def __init__(
        self,
        network: nn.Module,
        lr: float,
        *,
        weight_decay: float = 0.05,
        adamw_factor: float = 1.0,
        momentum: float = 0.9,
        input_shape: Sequence[int] | None = None,
    ) -> None:
        hidden = hidden_weights(network, input_shape)
        rest = [parameter for parameter in network.parameters() if all(parameter is not other for other in hidden)]
        groups = [
            {"params": hidden, "weight_decay": weight_decay},
            {"params": rest, "weight_decay": 0.0, "lr": adamw_factor * lr},
        ]
        super().__init__(groups, lr=lr, betas=(momentum, 0.95), fused=True)
        # The gradient scaler must skip the whole step after an overflow. It would leave that to fused AdamW's kernel.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Take a step. All that allocates memory comes first, so that running out of it leaves no half of a step."""
        group = self.param_groups[0]
        rate, momentum = group["lr"], group["betas"][0]
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            super().step()
            return
        momenta, gradients = [self._momentum_of(weight) for weight in weights], _gradients(weights)
        updates = _orthogonal_updates(weights, torch._foreach_lerp(gradients, momenta, momentum**2))  # Nesterov's
        for weight in weights:
            weight.grad = None  # so that AdamW passes it by
        super().step()
        torch._foreach_lerp_(momenta, gradients, 1 - momentum)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        for targets, stack in updates:
            size = 0.2 * math.sqrt(max(stack.shape[1:]))
            torch._foreach_sub_(targets, stack.view(-1, *targets[0].shape).unbind(), alpha=rate * size)

    def _momentum_of(self, weight: Tensor) -> Tensor:
        if not self.state[weight]:  # AdamW's `load_state_dict` expects a step
            self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        return self.state[weight]["momentum"]


def _orthogonal_updates(weights: Sequence[Tensor], directions: Sequence[Tensor]) -> list[tuple[list[Tensor], Tensor]]:
    """Return, for each shape, views of the weights that have it and the stack of their orthogonalised directions."""
    targets, matrices = defaultdict(list), defaultdict(list)
    for weight, direction in zip(weights, directions, strict=True):
        # In this order of axes, channels-last kernels are matrices without a copy.
        targets[weight.shape].append(weight.movedim(1, -1))
        matrices[weight.shape].append(direction.movedim(1, -1))
    stacks = [torch.stack(group).flatten(2) for group in matrices.values()]
    return list(zip(targets.values(), orthogonalise(stacks), strict=True))


def hidden_weights(network: nn.Module, input_shape: Sequence[int] | None = None) -> list[Tensor]:
    """Return the weights of all layers but the output layers and the input layers, which read the fewest channels."""
    outputs = output_layers(network, input_shape).values()
    modules = [module for module in network.modules() if module not in outputs]
    convolutions = [module for module in modules if isinstance(module, nn.modules.conv._ConvNd)]
    linears = [module for module in modules if isinstance(module, nn.Linear)]
    fewest = min((layer.in_channels for layer in convolutions), default=0)
    inputs = [layer for layer in convolutions if layer.in_channels == fewest] or linears[:1]
    layers: list[nn.modules.conv._ConvNd | nn.Linear] = [*convolutions, *linears]
    return [layer.weight for layer in layers if layer not in inputs]


def orthogonalise(stacks: Sequence[Tensor]) -> list[Tensor]:
    """Move the singular values of each matrix in each (count, rows, columns) close to 1, by five Newton–Schulz steps.

    Each step multiplies X by a polynomial in X Xᵀ, so all five can be taken on that small square. X itself is then
    used twice instead of ten times, and all matrices with the same short side share their kernel launches.
    """
    wide = [stack.mT if stack.shape[1] > stack.shape[2] else stack for stack in stacks]
    factors: dict[int, Tensor] = {}
    for side in {stack.shape[1] for stack in wide}:
        grams = {index: stack @ stack.mT for index, stack in enumerate(wide) if stack.shape[1] == side}
        parts = _inverse_root(torch.cat(list(grams.values()))).split([len(gram) for gram in grams.values()])
        factors.update(zip(grams, parts, strict=True))
    return [factors[index] @ x if x is wide[index] else x @ factors[index].mT for index, x in enumerate(stacks)]


def _inverse_root(gram: Tensor) -> Tensor:
    """Return the product of the five steps' factors, which is close to the inverse square root of each matrix."""
    trace = gram.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-24
    gram, root = gram / trace, None
    for step in range(5):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        root = factor * trace.rsqrt() if root is None else factor @ root
        gram = factor @ gram @ factor.mT if step < 4 else gram
    assert root is not None
    return root


def clip_gradients(optimizer: torch.optim.Optimizer, max_norm: float) -> None:
    """Clip the norm of all gradients. Non-finite ones become zero, so that one bad batch leaves the weights sound."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    norm = nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    if not (norm.is_cpu and norm.isfinite()):  # on a GPU, cleaning costs less than waiting for the answer
        flat = [gradient.as_strided([gradient.numel()], [1]) for gradient in _gradients(parameters)]
        torch._foreach_copy_(flat, torch.cat(flat).nan_to_num_(0, 0, 0).split([len(part) for part in flat]))


def _gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
