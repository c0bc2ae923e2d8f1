"""The first stage of PDAU-net++: a small bundle inside the bundle, which finds the object to crop around."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine

from ..base.progress import say
from ..images.geometry import Volume
from ..inference.components import keep_largest
from ..models.record import CHECKPOINT, RECORD, WEIGHTS, Record
from ..transforms.focus import centroid
from .flags import running_workflow
from .jobs import PREPROCESS, train
from .segmenter import Segmenter

SHARE = 0.12  # of a time budget; a run of fixed length gives both stages the same steps
SHARED = ("cases", "ignore_label", "checkpoint_seconds")  # config ids that both stages take from the outer bundle


@dataclass
class Finder:
    """The bundle `bundle`, with its weights in `models_dir`."""

    bundle: Path
    models_dir: Path
    device: str | torch.device
    amp: bool = True

    def train(self, epochs: int | None, minutes: float | None, **settings: Any) -> None:
        """Once the segmenter has weights, a finished finder stays as it is: the two belong together."""
        segmenter = any((self.models_dir.parent / name).exists() for name in (WEIGHTS, CHECKPOINT))
        if segmenter and (self.models_dir / RECORD).exists() and Record.load(self.models_dir).finished:
            return
        value = running_workflow().parser.get_parsed_content
        settings |= self._own() | {key: value(key) for key in SHARED}
        length: dict[str, Any] = {"epochs": epochs} if epochs else {"minutes": SHARE * (minutes or 0)}
        say("Stage 1 of 2: the finder.")
        with torch.random.fork_rng(devices=[]):  # the segmenter's initial weights are drawn afterwards
            train(self.bundle, **settings, run=PREPROCESS)  # which its small share of time need not cover
            train(self.bundle, **settings, **length, started=time.time())
        say("Stage 2 of 2: the segmenter.")

    def __getstate__(self) -> dict[str, Any]:
        """Cache keys are pickled transforms, and must be the same on every device and in any precision."""
        return {"bundle": self.bundle, "models_dir": self.models_dir, "device": "auto"}

    def __call__(self, image: Volume) -> np.ndarray:
        """The centroid, in the world, of the largest object that it finds or, failing that, of its best guess."""
        outputs, affine = self._segmenter.logits(image)
        logits = outputs.amax(dim=0).cpu().numpy()
        found = keep_largest((logits >= min(0, logits.max())).astype(np.uint8), [[1]])
        return apply_affine(affine, centroid(found > 0))

    def _own(self) -> dict[str, Any]:
        return {"bundle_root": self.bundle, "models_dir": self.models_dir, "device": self.device, "amp": self.amp}

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter(self.bundle, **self._own())
