"""PHTrans for BCV on one GPU, against the same network in eager mode under stock MONAI. It generates its own data."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import inputs
import torch
import typer
from ignite.engine import Events
from monai import data as monai_data
from monai import transforms
from torch.profiler import ProfilerActivity, profile

import phtrans_monai as p
from phtrans_monai.base.files import write_json
from phtrans_monai.datasets.phantom import make_phantom, write_phantoms
from phtrans_monai.images.geometry import Volume
from phtrans_monai.inference.runtime import CHANNELS_LAST, autocast
from phtrans_monai.settings.workflow import Workflow
from phtrans_monai.transforms.resample import resize_image

sys.path.append(str(Path(__file__).with_name("contenders")))
import stock

WORKERS = min(16, os.cpu_count() or 1)
WARM_UP = 5 + 2 * WORKERS  # steps, in which the network is compiled and the batches made ahead are used up


class Clock:
    """Call it after each step. After the warm-up it times `steps` steps, and then profiles a fifth as many."""

    def __init__(self, steps: int) -> None:
        self.steps, self.total, self.count, self.times = steps, WARM_UP + steps + steps // 5 + 1, 0, []  # type: ignore[var-annotated]
        self.profiler = profile(
            activities=[ProfilerActivity.CUDA if torch.cuda.is_available() else ProfilerActivity.CPU]
        )

    def __call__(self) -> None:
        self.count += 1
        if self.count in (WARM_UP, WARM_UP + self.steps, self.total):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())
        if self.count == WARM_UP + self.steps:
            self.profiler.start()
        if self.count == self.total:
            self.profiler.stop()

    def result(self) -> dict[str, float]:
        """Return the rate of steps, and the card's busy share: the kernels' time over that of an unprofiled step."""
        step = (self.times[1] - self.times[0]) / self.steps
        kernels = sum(event.self_device_time_total for event in self.profiler.key_averages()) / 1e6
        return {"steps a second": 1 / step, "busy": kernels / (self.total - WARM_UP - self.steps) / step}


def train_ours(bundle: Path, data: Path, steps: int, settings: dict[str, Any]) -> tuple[dict[str, float], Callable]:
    clock = Clock(steps)
    length = {"epochs": 1, "steps_per_epoch": clock.total, "compile": settings["device"] != "cpu"}
    workflow = Workflow(bundle, ["train"], {"dataset_dir": data, **length, **settings})
    workflow.initialize()
    value = workflow.parser.get_parsed_content
    value("train#trainer").add_event_handler(Events.ITERATION_COMPLETED, lambda: clock())
    workflow.run()
    result = clock.result() | {"compiled": value("train#trainer").step.compiled}  # a failed compile goes on without
    return result, lambda key: value(key, lazy=key != "network_def")


def train_stock(value: Callable, steps: int, device: str) -> dict[str, float]:
    """Train on the same preprocessed cases, held in memory, with augmentation in a worker on every core."""
    dataset, size, clock = value("train#dataset"), value("train#spatial").source_size, Clock(steps)
    cases = [{key: dataset[index][key].clone() for key in stock.BOTH} for index in range(len(dataset))]
    cut = [transforms.SpatialPadd(stock.BOTH, size), transforms.RandSpatialCropd(stock.BOTH, size)]
    batch_size, steps_of = value("batch_size"), transforms.Compose([*cut, stock.augmentation(value("patch_size"))])
    patches = monai_data.Dataset(cases * (clock.total * batch_size // len(cases) + 1), steps_of)
    loader = monai_data.DataLoader(patches, WORKERS, batch_size=batch_size, pin_memory=device != "cpu")
    network, loss = value("network_def").to(device), stock.loss_function()
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.99, nesterov=True)
    for batch in islice(loader, clock.total):
        image, label = (batch[key].as_tensor().to(device, non_blocking=True) for key in stock.BOTH)
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device != "cpu"):
            total = loss(network(image), label)
        total.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 12)
        optimizer.step()
        clock()
    return clock.result()


def time_layouts(value: Callable, repeats: int, device: str) -> dict[str, dict[str, float]]:
    """Return the seconds that the uncompiled network takes for a window and for a training batch, in both layouts."""
    images = torch.randn(value("batch_size"), 1, *value("patch_size"), device=device)
    layouts = {"channels-last": CHANNELS_LAST[images.ndim], "plain": torch.contiguous_format}
    networks = {"channels-last": p.place(value("network_def"), device), "plain": value("network_def").to(device)}

    def run(network: torch.nn.Module, batch: torch.Tensor) -> None:
        for _ in range(repeats):
            with autocast(batch.device, True), torch.set_grad_enabled(network.training):
                outputs = network(batch)
            if network.training:
                torch.autograd.backward([logits.mean() for logits in outputs])
        torch.get_device_module(device).synchronize()

    seconds: dict[str, dict[str, float]] = {name: {} for name in layouts}
    for name, network in networks.items():
        batch = images.to(memory_format=layouts[name])
        seconds[name]["seconds a window"] = second_time(partial(run, network.eval(), batch[:1])) / repeats
        seconds[name]["seconds forward and backward"] = second_time(partial(run, network.train(), batch)) / repeats
    return seconds


def second_time(run: Callable[[], None]) -> float:
    run()
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main(steps: int = 50, device: str = "cuda", tiny: bool = False, output: Path = Path("runs/gpu.json")) -> None:
    """--tiny shrinks the network and the scans, to try this script without a GPU."""
    settings: dict[str, Any] = {"device": device}
    if tiny:
        settings |= {"patch_size": [16, 32, 32], "spacing": [8, 6, 6], "network_def#channels": [4, 4, 6, 6, 12, 24]}
    with tempfile.TemporaryDirectory() as name:
        data, bundle, scans, masks = (Path(name, part) for part in ("data", "bundle", "scans", "masks"))
        write_phantoms(data)
        shutil.copytree(inputs.BCV_BUNDLE / "configs", bundle / "configs")
        ours, value = train_ours(bundle, data, steps, settings)
        theirs = train_stock(value, steps, device)
        layouts = time_layouts(value, max(1, steps // 5), device)

        ct, _, affine = make_phantom(0)
        small = Volume(ct[None].astype("float32"), affine).oriented("SAL")
        shape = small.grid.shape if tiny else inputs.CT_SHAPE
        large = resize_image(torch.from_numpy(small.data.copy()), shape, [3] * 3).short().numpy()
        inputs.write_scan(scans / "ct.nii.gz", Volume(large, small.grid.resized(shape).affine))
        model, peer = p.Segmenter(bundle, device=device, redo=True), inputs.with_peer_model(bundle) / "peer"
        ours["seconds a scan"] = second_time(lambda: model.predict(scans, masks / "ours"))
        theirs["seconds a scan"] = second_time(stock.predictor(peer, scans, masks / "stock", 0.5, device))
    card = torch.cuda.get_device_name() if device == "cuda" else device
    write_json(output, {"device": card, "phtrans-monai": ours, "stock MONAI": theirs, "layouts, uncompiled": layouts})
    print(output.read_text())


if __name__ == "__main__":
    typer.run(main)
