"""The further folds of an exported ensemble, for host applications, which skip the `initialize` that loads them."""

from collections.abc import Iterator
from pathlib import Path

import torch

from ..models.ensemble import further_folds
from .stage import Stage


class FurtherFolds:
    """The `ensemble` of `Restored`: a function from a scan to its logits for each fold but the first.

    A host keeps it while the model is trained, and from then on it is empty.

    Args:
        bundle: The exported bundle's folder.
        models_dir: The folder of the first fold's weights.
        device: Where the folds run.
        amp: Whether they use half precision where the hardware has it.
    """

    def __init__(
        self, bundle: str | Path, models_dir: str | Path, *, device: str | torch.device = "auto", amp: bool = True
    ) -> None:
        self.folder = Path(models_dir)
        self.models = {fold: Stage(bundle, fold, device=device, amp=amp) for fold in further_folds(self.folder)}

    def __iter__(self) -> Iterator[Stage]:
        return (self.models[fold] for fold in further_folds(self.folder))

    def __len__(self) -> int:
        return len(further_folds(self.folder))
