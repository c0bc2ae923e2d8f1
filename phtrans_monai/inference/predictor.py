"""The engine that segments a list of scans."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from monai.utils import ensure_tuple
from torch import Tensor, nn

from ..base.errors import UserError, user_error_in
from ..base.progress import progress_bar, say
from ..base.ranks import rank, world_size
from ..datasets.scans import has_extras
from ..images.files import read_stamp
from ..networks.weights import load_strictly, read_state
from ..transforms.preprocessing import Sample
from .runtime import choose_device, place
from .stamps import is_current, is_of_another_scan, make_stamp


def load_network(
    network: nn.Module, weights: str | Path, device: str | torch.device, compile: bool | None = False
) -> nn.Module:
    """`network` with every tensor from the file `weights`, ready to predict on `device`."""
    load_strictly(network, read_state(Path(weights)), Path(weights))
    place(network, device).eval()
    if compile:
        network.compile()
    return network


@torch.no_grad()
def infer(sample: Sample, inferer: Callable, network: nn.Module) -> Tensor:
    """The logits of a preprocessed sample: (classes, *grid), or (frames, classes, *grid) for a series of frames."""
    image = sample["image"].as_tensor().to(next(network.parameters()).device)
    return inferer(image[:, None], network) if sample.get("is_series") else inferer(image[None], network)[0]


class Predictor(SupervisedEvaluator):
    """Preprocess, infer and postprocess each sample of `dataset`. A bad file does not stop the others.

    The next scan is read while the network runs. Under torchrun, each process takes its share of the scans.

    Args:
        stamp: A digest of the model and its settings. A scan whose mask was made from the same content under the
            same stamp is passed over, unless `redo` is set.
    """

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable,
        val_handlers: Sequence = (),
        stamp: str | None = None,
        redo: bool = False,
    ) -> None:
        self.share = range(rank(), len(dataset), world_size())
        super().__init__(
            choose_device(device), self.share, network, inferer=inferer, val_handlers=val_handlers, decollate=False
        )
        self.dataset, self.postprocessing, self.stamp, self.redo = dataset, postprocessing, stamp, redo
        self.failures: list[str] = []
        self.ahead: dict[int, Future] = {}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.failures, self.ahead, self.passed_over, count = [], {}, 0, len(self.share)
        if not count:
            return
        with progress_bar() as self.bar, ThreadPoolExecutor(1) as self.reader:
            self.task = self.bar.add_task("Segmenting", total=count)
            super().run(global_epoch)
        if self.failures:
            raise UserError(
                "\n".join([f"{len(self.failures)} of {count} scan(s) could not be segmented:", *self.failures])
            )
        kept = f" {self.passed_over} had a mask that is up to date." if self.passed_over else ""
        say(f"Segmented {count - self.passed_over} scan(s).{kept}")

    def _iteration(self, engine: SupervisedEvaluator, index: Any) -> dict:
        for wanted in (index, index + self.share.step):
            if wanted in self.share and wanted not in self.ahead:
                self.ahead[wanted] = self.reader.submit(self._load, wanted)
        engine.state.output = {}
        try:
            if sample := self.ahead.pop(index).result():
                logits = infer(sample, self.inferer, self.network.eval())
                engine.fire_event(IterationEvents.FORWARD_COMPLETED)
                engine.state.output = self.postprocessing({**sample, "pred": logits})
                engine.fire_event(IterationEvents.MODEL_COMPLETED)
            self.passed_over += not sample
        except Exception as error:
            if not (cause := str(user_error_in(error) or _lack_of_memory(error))):
                raise
            files = [str(path) for path in ensure_tuple(self.dataset.data[index]["image"])]
            self.failures.append(cause if any(file in cause for file in files) else f"{files[0]}: {cause}")
        self.bar.advance(self.task)
        return engine.state.output

    def _load(self, index: int) -> Sample | None:
        """The preprocessed sample, or None if all its results are up to date."""
        entry = self.dataset.data[index]
        if not (self.stamp and "output" in entry):
            return self.dataset[index]
        scan, mask = [Path(path) for path in ensure_tuple(entry["image"])], Path(entry["output"])
        stamp, earlier = make_stamp(scan, self.stamp), read_stamp(mask) or ""
        if is_of_another_scan(earlier, stamp) and not self.redo:
            raise UserError(
                f"{mask} is the mask of another scan than {scan[0]}. Choose another folder, or replace it with `redo`."
            )
        current = is_current(earlier, stamp)
        if current and not self.redo and has_extras(mask, entry.get("extras", ())):
            return None
        return {**self.dataset[index], "stamp": stamp, "outdated": not current}


def _lack_of_memory(error: BaseException | None) -> str:
    while error and not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(error)):
        error = error.__cause__
    return "It needs more memory than is free. Crop it, or free some." if error else ""
