"""The one writer of bundles: the templates, with the settings of a recipe or a plan filled in."""

import html
import json
import re
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader

from ..base.configs import as_text, root_id, updated
from ..base.files import write_text
from .metadata import new_metadata
from .recipes import Settings, combine, read_recipe, recipe_names

TEMPLATES = Path(__file__).with_name("templates")
CONFIGS = ("train", "multi_gpu_train", "inference", "evaluate")
NOT_IN_A_CELL = str.maketrans({"|": "&#124;", "[": "&#91;", "\n": " "})  # of a Markdown table


def write_bundle(folder: Path, settings: Settings) -> None:
    """Write a bundle's configs and documents.

    Args:
        folder: The bundle's folder.
        settings: Values for config ids, in which a transform goes by its class's name. Beside those it has `about` for
            the metadata, `labels` without the background, any `added` ids that the templates lack, and any earlier
            `stages`: for each one's name, the `parts` of its recipe and its own settings.
    """
    settings = dict(settings)
    shared = {key: settings.get(key) for key in ("labels", "regions")}
    for name, stage in settings.pop("stages", {}).items():
        own = {key: value for key, value in stage.items() if key != "parts"}
        write_bundle(folder / name, combine(stage["parts"], shared | own))
    about = settings.pop("about")
    added = settings.pop("added", {})
    labels = {0: "background", **settings["labels"]}
    settings["labels"] = {str(value): as_text(name) for value, name in labels.items()}
    model, train, multi_gpu, inference, evaluate = map(read_template, ("model", *CONFIGS))
    model |= added
    train = _filled(model | train, settings)
    configs = {
        "train": train,
        "multi_gpu_train": multi_gpu,
        "inference": _filled(model | inference, settings),
        "evaluate": _filled(evaluate, settings),
        "metadata": new_metadata(about, train),
    }
    write_configs(folder, configs)
    write_licence(folder)
    write_text(folder / ".gitignore", "/cache/\n/eval/\n/logs/\n/models/\n/split.csv\n/.plan.json\n")
    write_text(folder / "docs" / "README.md", render("README.md", about=about, train=train, labels=labels))


def write_configs(folder: Path, configs: dict[str, Settings]) -> None:
    for name, config in configs.items():
        write_text(folder / "configs" / f"{name}.json", _json(config))
    write_text(folder / "configs" / "logging.conf", (TEMPLATES / "logging.conf").read_text("utf-8"))


def write_licence(folder: Path) -> None:
    write_text(folder / "LICENSE", (TEMPLATES / "LICENSE").read_text("utf-8"))


def read_template(name: str) -> Settings:
    """Read the template of a config. The one for evaluation adds to the one for inference."""
    template = yaml.safe_load((TEMPLATES / f"{name}.yaml").read_bytes())
    base = read_template("inference") if name == "evaluate" else {}
    return {key: value for key, value in base.items() if key != "inference"} | template


def render(name: str, /, **values: Any) -> str:
    environment = Environment(loader=FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True)
    environment.filters["cell"] = lambda text: html.escape(text).translate(NOT_IN_A_CELL)
    return environment.get_template(f"{name}.j2").render(values)


def write_shipped_bundles(folder: str | Path) -> None:
    for name in recipe_names():
        write_bundle(Path(folder) / name, read_recipe(name))


def _filled(template: Settings, settings: Settings) -> Settings:
    values = {}
    for key, value in settings.items():
        job, _, key = key.rpartition(" ")  # "train run" is the `run` of train.json alone.
        if root_id(key) in template and (not job or job in template):
            values[key] = value
    return updated(template, values)


def _json(config: Any) -> str:
    """Indent a config, but keep each list of numbers on one line. MONAI reads it in the locale's encoding."""
    text = json.dumps(config, indent=2, ensure_ascii=True)
    return re.sub(r"\[\n(\s*([-\d.e]+|null),?\n)+\s*\]", lambda match: json.dumps(json.loads(match[0])), text) + "\n"
