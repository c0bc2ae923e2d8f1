"""An earlier stage of a model: a bundle inside the bundle, which one `train` and one `predict` run as well."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..base.configs import as_text
from ..base.progress import say
from ..images.geometry import Volume
from ..models.folder import weights_digest
from ..models.record import CHECKPOINT, RECORD, WEIGHTS, Record
from ..settings.request import Request
from ..settings.table import MEMBER, STAGE, has_trait, ids_with
from ..settings.workflow import evaluator_of
from ..transforms.restore import Prediction
from .segmenter import Segmenter
from .train import preprocess, train


@dataclass
class Stage:
    """A model with preprocessing, network and weights of its own. Called with a scan, it gives its logits.

    The transforms in `inference.stages` take a centre, a region or maps from it for the next stage.

    Args:
        bundle: The folder of the stage's configs.
        models_dir: The folder of its weights, inside that of the model's.
        share: Its share of a time budget. In a run of fixed length, every stage takes the same steps.
        device: Where it runs.
        amp: Whether it uses half precision where the hardware has it.
        outer: The settings of the job around it. The config's `initialize` fills them in.
    """

    bundle: str | Path
    models_dir: str | Path
    share: float = 0.1
    device: str | torch.device = "auto"
    amp: bool = True
    outer: Request | None = field(default=None, repr=False)

    def __call__(self, scan: Volume) -> Prediction:
        return self._segmenter.logits(scan)

    def __getstate__(self) -> dict[str, Any]:
        """Cache keys are pickled transforms. They follow the weights, and not their place, device or precision."""
        return {"weights": weights_digest(Path(self.models_dir))}

    def __deepcopy__(self, _: dict) -> "Stage":
        return self

    def train(self) -> None:
        """Train or resume this stage. Once a later stage has weights, a finished one stays as it is."""
        folder = Path(self.models_dir)
        has_successor = any((folder.parent / name).exists() for name in (WEIGHTS, CHECKPOINT))
        if has_successor and (folder / RECORD).exists() and Record.load(folder).finished:
            return
        say(f"First, the stage '{folder.name}'.")
        settings = self._inherited() | {"models_dir": folder}
        with torch.random.fork_rng(devices=[]):  # The next stage draws its initial weights afterwards.
            preprocess(self.bundle, **settings)  # Its small share of the time need not cover this.
            train(self.bundle, **settings)
        say("Now the next stage.")

    def _inherited(self) -> dict[str, Any]:
        assert self.outer, "A stage trains only within a training that `prepare_training` has set up."
        value = evaluator_of(self.outer)
        settings = {key: value(key) for key in ids_with(STAGE) if key in self.outer.config}
        settings["output_dir"] = f"{value('output_dir')}/{Path(self.models_dir).name}"
        if value("init_from") and (earlier := Path(value("init_from")).parent / Path(self.models_dir).name).is_dir():
            settings["init_from"] = earlier
        if value("epochs"):
            settings |= {"epochs": value("epochs"), "steps_per_epoch": value("steps_per_epoch")}
        else:
            settings["minutes"] = self.share * value("minutes")
        return {key: as_text(given) if isinstance(given, str) else given for key, given in settings.items()}

    @cached_property
    def _segmenter(self) -> Segmenter:
        own = {"models_dir": Path(self.models_dir), "device": self.device, "amp": self.amp}
        given = self.outer.given if self.outer else {}
        shared = {key: value for key, value in given.items() if has_trait(key, STAGE) and has_trait(key, MEMBER)}
        return Segmenter(self.bundle, **shared | own, keep_largest=[])
