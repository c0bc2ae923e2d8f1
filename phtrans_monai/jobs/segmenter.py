"""A trained bundle, loaded once, for many scans."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Compose

from ..base.progress import say
from ..images.arrays import from_array
from ..images.files import is_picture
from ..images.geometry import Volume
from ..inference.predictor import infer
from ..inference.quality import spacing_flags
from ..inference.saving import mask_array
from ..inference.stages import GuideByStaged
from ..settings.workflow import Workflow, plain_errors
from ..transforms.restore import Prediction
from ..transforms.steps import loaded_grid

Location = str | Path


def path_settings(inputs: Location | Sequence[Location], output: Location) -> dict[str, Any]:
    """Return a prediction's inputs and output as values of config ids."""
    paths = [Path(inputs)] if isinstance(inputs, Location) else [Path(path) for path in inputs]
    return {"dataset_dir": paths, "output_dir": Path(output)}


class Segmenter:
    """A trained bundle, loaded once, that segments files and arrays.

    Args:
        bundle: The bundle's folder.
        overrides: Values for ids of its inference config, such as `fold=0`, `fast=True` or `device="cpu"`.

    Attributes:
        labels: The name of each label value.
        network: The trained network, which expects the bundle's preprocessing.
    """

    def __init__(self, bundle: Location, **overrides: Any) -> None:
        workflow = Workflow(bundle, ["inference"], overrides)
        workflow.hook.is_quiet = True
        with plain_errors():
            [self.ensemble] = [result for result in workflow.initialize() if hasattr(result, "stamp")]
            self._parser, self.setting = workflow.parser, workflow.parser.get_parsed_content
            self.labels = {int(value): name for value, name in self.setting("labels").items()}
            parts = map(self.setting, ("preprocessing", "inferer", "network", "postprocessing"))
            self.preprocessing, self.inferer, self.network, self.postprocessing = parts

    def __call__(self, scan: str | Path | Sequence[str | Path] | np.ndarray, affine: Any = None) -> np.ndarray:
        """Return the mask of a file, of one scan's channel files, or of an array.

        An array with an `affine` is a volume as nibabel gives it, (x, y, z) or (x, y, z, channels). One without is a
        picture, (rows, columns) or (rows, columns, colours). Masks are laid out in the same way.
        """
        source: Any = from_array(scan, affine) if isinstance(scan, np.ndarray) else scan
        unsaved = [step for step in self.postprocessing.transforms if not type(step).__name__.startswith("Save")]
        with plain_errors():
            sample = self.preprocessing({"image": source})
            for flag in spacing_flags(loaded_grid(sample["image"]), self.ensemble.profile):
                say(flag)
            result: Any = Compose(unsaved)({**sample, "pred": infer(sample, self.inferer, self.network)})
        mask = mask_array(result)
        if affine is None if isinstance(scan, np.ndarray) else is_picture(sample["source"][0]):
            return mask[..., 0].T
        return mask

    def predict(self, inputs: str | Path | Sequence[str | Path], output: str | Path) -> None:
        """Write masks as `phtrans predict` does, by the config's own `run`."""
        loaded = {"network": self.network, "preprocessing": self.preprocessing}  # Any change drops what was built.
        self._parser.update(loaded | path_settings(inputs, output))
        with plain_errors():
            self.setting("run")

    def logits(self, scan: Volume) -> Prediction:
        """Return this model's own logits, on the network's grid."""
        sample = self.preprocessing({"image": scan})
        on_logits = takewhile(lambda step: isinstance(step, GuideByStaged), self.postprocessing.transforms)
        result: Any = Compose(list(on_logits))({**sample, "pred": infer(sample, self.inferer, self.network)})
        return result["pred"], sample["image"].affine.numpy()
