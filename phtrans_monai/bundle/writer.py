"""The one writer of bundles: the templates, with the settings of a recipe or a plan filled in."""

import json
import re
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Template
from monai.bundle import ConfigParser

from ..base.files import write_text
from .folder import as_text
from .recipes import Settings, combine, read_recipe, recipe_names

TEMPLATES = Path(__file__).with_name("templates")
SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"


def write_bundle(folder: Path, settings: Settings) -> None:
    """`settings` has `about`, `labels` (foreground values to names), any `added` ids, and values for config ids."""
    settings = dict(settings)
    if "finder" in settings.get("added", {}):
        shared = {key: settings[key] for key in ("labels", "regions")}
        write_bundle(
            folder / "finder", combine(["planned", "short", "pictures", "resized", "regions", "finder"], shared)
        )
    about = settings.pop("about")
    added = settings.pop("added", {})
    labels = {0: "background", **settings["labels"]}
    settings["labels"] = {str(value): as_text(name) for value, name in labels.items()}
    model, train, multi_gpu, inference, evaluate = (
        yaml.safe_load((TEMPLATES / f"{name}.yaml").read_bytes())
        for name in ("model", "train", "multi_gpu_train", "inference", "evaluate")
    )
    model |= added
    evaluate = {key: value for key, value in inference.items() if key != "inference"} | evaluate
    train = _filled(model | train, settings)
    configs = {
        "train": train,
        "multi_gpu_train": multi_gpu,
        "inference": _filled(model | inference, settings),
        "evaluate": _filled(evaluate, settings),
        "metadata": _metadata(about, train),
    }
    for name, config in configs.items():
        write_text(folder / "configs" / f"{name}.json", _json(config))
    write_text(folder / ".gitignore", "/cache/\n/eval/\n/logs/\n/models/\n")  # patient data and weights
    write_text(folder / "configs" / "logging.conf", (TEMPLATES / "logging.conf").read_text("utf-8"))
    readme = Template((TEMPLATES / "README.md.j2").read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True)
    write_text(folder / "docs" / "README.md", readme.render(about=about, train=train, labels=labels))


def write_shipped_bundles(folder: str | Path) -> None:
    for name in recipe_names():
        write_bundle(Path(folder) / name, read_recipe(name))


def _filled(template: Settings, settings: Settings) -> Settings:
    parser = ConfigParser(deepcopy(template))
    for key, value in deepcopy(settings).items():
        job, _, key = key.rpartition(" ")  # "train run" is the `run` of train.json alone
        if key.split("#")[0] in template and (not job or job in template):
            parser[key] = value
    return parser.get()


def _json(config: Any) -> str:
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(config, indent=2, ensure_ascii=False)
    return re.sub(r"\[\n(\s*([-\d.e]+|null),?\n)+\s*\]", lambda match: json.dumps(json.loads(match[0])), text) + "\n"


def _metadata(about: Settings, train: Settings) -> Settings:
    def tensor(kind: str, form: str, channels: list[str]) -> Settings:
        return {
            "type": kind,
            "format": form,
            "num_channels": len(channels),
            "spatial_shape": train["patch_size"],
            "dtype": "float32",
            "value_range": [],
            "is_patch_data": True,
            "channel_def": {str(index): name for index, name in enumerate(channels)},
        }

    channels = [f"channel {index}" for index in range(len(train["intensity"]))]
    return {
        "schema": SCHEMA,
        "version": "0.1.0",
        "changelog": {"0.1.0": "First version"},
        "monai_version": "1.6.2",
        "pytorch_version": "2.13.0",
        "numpy_version": "2.4.6",
        "required_packages_version": {"phtrans-monai": version("phtrans-monai")},
        **{key: about[key] for key in ("name", "task", "description", "references")},
        "authors": "The phtrans-monai contributors",
        "copyright": "Copyright the phtrans-monai contributors; Apache-2.0",
        "intended_use": "Research only; not for diagnosis or treatment",
        "network_data_format": {
            "inputs": {"image": tensor("image", "magnitude", channels) | {"modality": about["modality"]}},
            "outputs": {
                "pred": tensor("image", "segmentation", list(train["labels"].values())[bool(train["regions"]) :])
            },
        },
    }
