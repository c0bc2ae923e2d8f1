"""The engine that segments a list of scans."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset, MetaTensor
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from monai.transforms import Compose
from monai.utils import ensure_tuple
from torch import Tensor, nn

from ..base.errors import UserError, user_error_in
from ..base.progress import progress_bar, say
from ..base.ranks import rank, world_size
from ..images.files import mask_name
from ..networks.weights import load_strictly, read_state
from ..transforms.steps import Sample, as_loaded
from .extras import case_name
from .measuring import Measurer
from .profile import Profile
from .results import Result, ResultsFolder
from .runtime import choose_device, is_out_of_memory, place
from .saving import SaveImaged, Saver
from .summaries import QUALITY, write_summaries
from .tasks import Task, plan_task


def load_network(
    network: nn.Module, weights: str | Path, device: str | torch.device, compile: bool | None = False
) -> nn.Module:
    """Load trained weights into a network, and make it ready to predict.

    Args:
        network: The network as its config builds it.
        weights: A state dict's file, which must hold every tensor of the network.
        device: Where it is to run, such as "cpu", "cuda" or "auto".
        compile: Whether to use `torch.compile`.
    """
    load_strictly(network, read_state(Path(weights)), Path(weights))
    place(network, device).eval()
    if compile:
        network.compile()
    return network


@torch.no_grad()
def infer(sample: Sample, inferer: Callable, network: nn.Module) -> Tensor:
    """Return the logits of a preprocessed sample: (classes, *grid), or (frames, classes, *grid) for a series."""
    image = sample["image"].as_tensor().to(next(network.parameters()).device)
    return inferer(image[:, None], network) if sample.get("is_series") else inferer(image[None], network)[0]


class Predictor(SupervisedEvaluator):
    """Segment each scan of a data set, and write `quality.csv` and the other tables. A bad file stops no other.

    The next scan is read while the network runs. Under torchrun, each process takes its share of the scans.

    Args:
        device: Where the network lies.
        dataset: Its items name their "image", and may name their mask as "output" and list the kinds of their "extras".
        network: The trained network.
        inferer: What runs the network over a preprocessed scan.
        postprocessing: The steps from "pred", which holds the logits, to the files.
        val_handlers: MONAI's handlers.
        labels: The name of each label value, background first.
        output_dir: The folder of the masks whose items have no "output".
        regions: For labels that overlap, the values that each covers.
        profile: What is usual for the training cases, from `make_profile`.
        stamp: A digest of the model and its settings. A mask that was made from the same content under the same stamp
            is not made again.
        redo: Make it again all the same. A corrected mask is kept even then.
    """

    def __init__(
        self,
        device: str | torch.device,
        dataset: Dataset,
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable,
        val_handlers: Sequence = (),
        *,
        labels: Mapping[str, str],
        output_dir: str | Path,
        regions: Sequence[Sequence[int]] | None = None,
        profile: Profile | None = None,
        stamp: str | None = None,
        redo: bool = False,
    ) -> None:
        self.share = range(rank(), len(dataset), world_size())
        super().__init__(
            choose_device(device), self.share, network, inferer=inferer, val_handlers=val_handlers, decollate=False
        )
        self.dataset, self.postprocessing, self.output_dir = dataset, postprocessing, Path(output_dir)
        self.stamp, self.redo = stamp or "", redo
        self.measurer = Measurer({int(value): name for value, name in labels.items()}, regions, profile or {})
        self.savers = [step for step in Compose(postprocessing).flatten().transforms if isinstance(step, Saver)]

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.share:
            return
        self.failures: list[str] = []
        self.done: list[tuple[Task, Result]] = []
        self.ahead: dict[int, Future] = {}
        self.folder_at = cache(ResultsFolder)
        folders = list(map(self.folder_at, dict.fromkeys(self._mask(index).parent for index in self.share)))
        try:
            with progress_bar() as self.bar, ThreadPoolExecutor(1) as self.reader:
                self.bar_task = self.bar.add_task("Segmenting", total=len(self.share))
                super().run(global_epoch)
        finally:
            for folder in folders:
                write_summaries(folder)
        self._report(folders[0].path / QUALITY)

    def _iteration(self, engine: SupervisedEvaluator, index: Any) -> dict:
        for wanted in (index, index + self.share.step):
            if wanted in self.share and wanted not in self.ahead:
                self.ahead[wanted] = self.reader.submit(self._load, wanted)
        engine.state.output = {}
        try:
            task, sample = self.ahead.pop(index).result()
            self.done.append((task, self._carry_out(task, sample)))
        except Exception as error:
            if not (cause := str(user_error_in(error) or _lack_of_memory(error))):
                raise
            self._note_failure(index, cause)
        self.bar.advance(self.bar_task)
        return engine.state.output

    def _load(self, index: int) -> tuple[Task, Sample | None]:
        """Decide what a scan needs, and read what that takes: the preprocessed scan, its labels, or nothing."""
        mask, kinds = self._mask(index), self.dataset.data[index].get("extras", ())
        saves_mask = any(isinstance(saver, SaveImaged) for saver in self.savers)
        folder, scan = self.folder_at(mask.parent), self._scan(index)
        task = plan_task(folder, scan, mask, kinds, model=self.stamp, redo=self.redo, saves_mask=saves_mask)
        if task.action == "segment":
            return task, self.dataset[index]
        if task.action == "derive":
            labels = as_loaded(task.read_labels(self.measurer.names), scan[0])
            keys = {key for saver in self.savers for key in (saver.image_key, *ensure_tuple(saver.keys))}
            return task, {**dict.fromkeys(keys, labels), "pred": labels, "source": scan}
        return task, None

    def _carry_out(self, task: Task, sample: Sample | None) -> Result:
        folder, result = self.folder_at(task.mask.parent), task.result
        if sample is None:
            folder.set_result(task.mask, result)  # The scan may have moved.
        else:
            with folder.staging() as staging:
                place = {"output": str(staging / task.mask.name), "stamp": result.stamp, "extras": task.kinds}
                staged = {**sample, **place}
                result = self._segment(task, staged) if task.action == "segment" else self._derive(task, staged)
                folder.commit(staging, task.mask, result, adds=task.adds, redo=self.redo)
        for remark in [*task.remarks(), *result.quality.get("flags", ())]:
            say(f"{case_name(task.mask)}: {remark}")
        return result

    def _segment(self, task: Task, sample: Sample) -> Result:
        logits = infer(sample, self.inferer, self.network.eval())
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        # As a MetaTensor, the logits can pass through any of MONAI's transforms.
        output = self.postprocessing({**sample, "pred": MetaTensor(logits, meta=dict(sample["image"].meta))})
        self.state.output = {**output, "output": str(task.mask)}
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        frames, assessment = self.measurer.measure_prediction(task.mask, task.scan, output, logits)
        return replace(task.result, frames=frames, quality=asdict(assessment))

    def _derive(self, task: Task, sample: Sample) -> Result:
        output: Any = Compose(self.savers)(sample)
        return replace(task.result, frames=self.measurer.measure_labels(task.mask, task.scan, output["pred"]))

    def _note_failure(self, index: int, cause: str) -> None:
        files, mask = list(map(str, self._scan(index))), self._mask(index)
        self.failures.append(cause if any(file in cause for file in files) else f"{files[0]}: {cause}")
        self.folder_at(mask.parent).set_failure(files[0], case_name(mask), cause)

    def _report(self, table: Path) -> None:
        corrected = sum(bool(result.corrections) for _, result in self.done)
        segmented = sum(task.action == "segment" for task, _ in self.done)
        flagged = sum(bool(result.quality.get("flags")) for _, result in self.done)
        summary = f"Segmented {segmented} scan(s). "
        if current := len(self.done) - segmented - corrected:
            summary += f"{current} had a mask that is up to date. "
        if corrected:
            summary += f"{corrected} kept their corrections. "
        summary += f"{flagged + len(self.failures)} flagged; see {table}."
        if self.failures:
            heading = f"{len(self.failures)} of {len(self.share)} scan(s) could not be segmented:"
            raise UserError("\n".join([heading, *self.failures, summary]))
        say(summary)

    def _scan(self, index: int) -> list[Path]:
        return [Path(path).absolute() for path in ensure_tuple(self.dataset.data[index]["image"])]

    def _mask(self, index: int) -> Path:
        return Path(self.dataset.data[index].get("output") or self.output_dir / mask_name(self._scan(index)[0]))


def _lack_of_memory(error: BaseException | None) -> str:
    return "It needs more memory than is free. Crop it, or free some." if is_out_of_memory(error) else ""
