"""Learning what any network does with a patch by following shapes through it, without computing anything."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import torch
from monai.utils import ensure_tuple
from torch import Tensor, nn

from ..base.errors import UserError
from ..images.geometry import format_shape
from .blocks.classifiers import Classifiers

T = TypeVar("T")


def trace(network: nn.Module, shape: Sequence[int], observe: Callable[[nn.Module, Tensor], T]) -> T:
    """Call `observe` with a copy of the network in training mode and a batch of `shape`, both on the meta device.

    A network that needs the values of its tensors cannot run there, and runs on the CPU instead. Either way the
    network itself and the random state stay as they are.
    """
    try:
        with torch.device("meta"):
            return observe(_copy_to(network, "meta"), torch.zeros(*shape))
    except (RuntimeError, TypeError) as error:
        if "meta" not in str(error).lower():
            raise
    with torch.random.fork_rng(devices=[]):
        return observe(_copy_to(network, "cpu"), torch.zeros(*shape))


def validate_network(network: nn.Module, input_shape: Sequence[int], outputs: int) -> None:
    """Raise a UserError unless the network turns a patch into logits of the same size.

    Args:
        network: Any module.
        input_shape: The number of channels, then the size of the patch.
        outputs: The number of classes, or of regions.
    """
    name, (channels, *patch) = type(network).__name__, input_shape

    def predict(copy: nn.Module, batch: Tensor) -> Any:
        copy(batch)
        return copy.eval()(batch)

    try:
        with torch.no_grad():
            logits = trace(network, [2, *input_shape], predict)
    except Exception as error:  # A user's network may raise anything.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"{name} does not take patches of {format_shape(patch)} with {channels} channel(s): {reason:.200}\n"
            "Change `patch_size` or `network_def`. Many networks need each side to be a multiple of 16 or 32."
        ) from error
    if not isinstance(logits, Tensor) or list(logits.shape[1:]) != [outputs, *patch]:
        found = format_shape(logits.shape[1:]) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UserError(
            f"{name} must give one tensor of {format_shape([outputs, *patch])} for each patch in evaluation mode, but "
            f"gives {found}. Change `patch_size`, or the outputs of `network_def`."
        )


def output_layers(network: nn.Module, input_shape: Sequence[int] | None = None) -> dict[str, nn.Module]:
    """Find the layers that have a channel for each output, those of deep supervision included, by their names.

    Args:
        network: Any module.
        input_shape: The number of channels, then the size of the patch. This package's networks do not need it. Any
            other network has no known output layers without it.
    """
    modules = dict(network.named_modules())
    heads = [head for module in modules.values() if isinstance(module, Classifiers) for head in module.levels]
    if heads or input_shape is None:
        return {name: module for name, module in modules.items() if module in heads}
    with torch.enable_grad():
        names = trace(network, [2, *input_shape], _last_layers)
    return {name: module for name, module in modules.items() if name in names}


def _last_layers(network: nn.Module, batch: Tensor) -> set[str]:
    """Walk the autograd graph back from the logits, along each path as far as the first convolution or linear layer."""
    makers: dict[Any, nn.Module] = {}

    def note(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            makers.setdefault(output.grad_fn, module)

    for module in network.modules():
        if list(module.parameters(recurse=False)):
            module.register_forward_hook(note)
    pending, seen = [logits.grad_fn for logits in ensure_tuple(network(batch), wrap_array=True)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            if not isinstance(makers.get(node), nn.modules.conv._ConvNd | nn.Linear):
                pending += [earlier for earlier, _ in node.next_functions]
    layers = {makers[node] for node in seen & makers.keys()}
    return {name for name, module in network.named_modules() if module in layers}


def _copy_to(network: nn.Module, device: str) -> nn.Module:
    """Copy a network straight onto a device, without a second set of weights where it is now."""
    tensors: dict[int, Any] = {id(old): old.to(device, copy=True) for old in network.buffers()}
    for old in network.parameters():
        tensors[id(old)] = nn.Parameter(old.detach().to(device), requires_grad=old.is_floating_point())
    return deepcopy(network, tensors).train()
