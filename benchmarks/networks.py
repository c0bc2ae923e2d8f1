"""Each paper's network at full size, against the machine's matrix-product rate."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch.utils.flop_counter import FlopCounterMode

from phtrans_monai.base.files import read_json
from phtrans_monai.inference.runtime import autocast, channels_last, place

BUNDLES = Path(__file__).parents[1] / "bundles"
BATCHES = {"swin_unet2d_bcv": 8, "biunet_isic2018": 4, "axial_transunet_kvasir": 2, "pdau_net_drishti": 1}


def build(bundle: Path, batch: int = 1) -> tuple[torch.nn.Module, torch.Tensor]:
    value = ConfigParser(read_json(bundle / "configs" / "train.json")).get_parsed_content
    return value("network_def"), torch.randn(batch, len(value("intensity")), *value("patch_size"))


def one_pass(network: torch.nn.Module, x: torch.Tensor, training: bool, amp: bool = True) -> None:
    with torch.set_grad_enabled(training), autocast(torch.device("cpu"), amp):
        outputs = network.train(training)(x)
    if training:
        torch.stack([level.mean() for level in (outputs if isinstance(outputs, list) else [outputs])]).sum().backward()


def operations(bundle: Path, training: bool, batch: int = 1) -> int:
    """Of the plain layers, so that arithmetic which Winograd's method saves counts as done."""
    with torch.device("meta"):
        network, x = build(bundle, batch)
    with FlopCounterMode(display=False) as counter:
        one_pass(network, x, training, amp=False)
    return counter.get_total_flops()


def seconds(run: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def matrix_rate() -> float:
    """Float32 operations a second, by the faster of MKL and oneDNN. The former leaves half of an AMD processor idle."""
    left, right = torch.ones(2, 2048, 2048)
    by_onednn = seconds(torch.conv2d, left[None, None].movedim(-1, 1), right[..., None, None])
    return 2 * 2048**3 / min(by_onednn, seconds(torch.mm, left, right))


def print_networks() -> None:
    rate = matrix_rate()
    for name, batch in BATCHES.items():
        network, x = build(BUNDLES / name, batch)
        place(network, "cpu")
        for work, training in {"prediction": False, "training": True}.items():
            taken = seconds(one_pass, network, channels_last(x), training)
            share = operations(BUNDLES / name, training, batch) / taken / rate
            print(f"| `{name}`, {work}, batch {batch} | {taken:.3g} | | – | – | {share:.0%} of the float32 rate |")


if __name__ == "__main__":
    print_networks()
