"""Transformer segmentation of medical images as MONAI bundles.

The names below are the Python API and the `_target_`s of configs. Each is imported on first use, so that a command
loads only what it needs.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "base.errors": ["UserError"],
    "networks": ["PHTrans", "SwinUNet", "BiUNet", "AxialTransUNet", "PDAUNet", "UNet"],
    "transforms.preprocessing": ["LoadImaged", "Reorientd", "CropNonzerod", "Resampled", "Normalised"],
    "transforms.remarks": ["Remarkd"],
    "transforms.air": ["CropAird"],
    "transforms.focus": ["CropAroundd", "Claheed"],
    "transforms.polar": ["Polard"],
    "transforms.augment_space": ["RandSpatiald"],
    "transforms.augment_intensity": [
        "RandNoised",
        "RandBlurd",
        "RandBrightnessd",
        "RandContrastd",
        "RandLowResolutiond",
        "RandGammad",
        "RandInvertedGammad",
        "RandColourd",
        "RandShadingd",
    ],
    "datasets.checks": ["check"],
    "datasets.scans": ["find_scans"],
    "datasets.splits": ["load_split"],
    "inference.runtime": ["choose_device", "place"],
    "inference.sliding_window": ["SlidingWindow", "PolarWindow"],
    "inference.postprocessing": ["Restored", "KeepLargestd", "SolidRegionsd"],
    "inference.saving": ["SaveImaged", "SaveExtrasd"],
    "inference.predictor": ["Predictor", "load_network"],
    "evaluation.folders": ["score_folder"],
    "evaluation.comparison": ["compare"],
    "training.distributed": ["together", "by_first"],
    "training.cache": ["CachedDataset"],
    "training.sampler": ["PatchLoader"],
    "training.losses": ["DiceCELoss", "RegionLoss", "DeepSupervisionLoss"],
    "training.optimisation": ["Muon"],
    "training.schedules": ["PolyDecay", "CosineDecay", "WarmupDecay"],
    "training.trainer": ["Trainer"],
    "training.validation": ["Validation"],
    "training.dice": ["ValidationDice"],
    "training.reporting": ["ShowProgress"],
    "training.logs": ["TensorBoard"],
    "training.checkpoints": ["Checkpoints"],
    "bundle.folder": ["labels_of", "models_folder"],
    "bundle.flags": ["bundle_folder"],
    "bundle.resolve": ["trained_record"],
    "bundle.start_training": ["prepare_training"],
    "bundle.start_prediction": ["prepare_prediction", "prepare_evaluation"],
    "bundle.planning": ["plan"],
    "bundle.jobs": ["train", "predict"],
    "bundle.segmenter": ["Segmenter"],
    "bundle.scoring": ["evaluate"],
    "bundle.finder": ["Finder"],
    "bundle.importing": ["import_weights"],
    "bundle.cross_validation": ["cross_validate"],
    "bundle.export": ["export"],
    "bundle.demo": ["demo"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
