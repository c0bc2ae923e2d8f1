"""The engine that segments a list of scans."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from ..base.errors import UserError, user_error_in
from ..base.progress import progress_bar, say
from ..networks.weights import load_strictly, read_state
from .runtime import choose_device, place


def load_network(network: nn.Module, weights: str | Path, device: str | torch.device) -> nn.Module:
    """`network` with every tensor from the file `weights`, ready to predict on `device`."""
    load_strictly(network, read_state(Path(weights)), Path(weights))
    return place(network, device).eval()


class Predictor(SupervisedEvaluator):
    """Preprocess, infer and postprocess each sample of `dataset`. A bad file does not stop the others."""

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable,
        val_handlers: Sequence = (),
    ) -> None:
        indices = range(len(dataset))
        super().__init__(
            choose_device(device), indices, network, inferer=inferer, val_handlers=val_handlers, decollate=False
        )
        self.dataset, self.postprocessing = dataset, postprocessing
        self.failures: list[UserError] = []

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.failures = []
        with progress_bar() as self.bar:
            self.task = self.bar.add_task("Segmenting", total=len(self.dataset))
            super().run(global_epoch)
        count = len(self.dataset)
        if self.failures:
            summary = f"{len(self.failures)} of {count} scan(s) could not be segmented:"
            raise UserError("\n".join([summary, *map(str, self.failures)]))
        say(f"Segmented {count} scan(s).")

    def _iteration(self, engine: SupervisedEvaluator, index: Any) -> dict:
        engine.state.output = {}
        try:
            sample = self.dataset[index]
            with self.mode(self.network):
                image = sample["image"].as_tensor()[None].to(self.state.device)
                logits = self.inferer(image, self.network)[0]
            engine.fire_event(IterationEvents.FORWARD_COMPLETED)
            engine.state.output = self.postprocessing({**sample, "pred": logits})
            engine.fire_event(IterationEvents.MODEL_COMPLETED)
        except Exception as error:
            if not (cause := user_error_in(error)):
                raise
            self.failures.append(UserError(str(cause)))  # without the traceback, which holds the scan
        self.bar.advance(self.task)
        return engine.state.output
