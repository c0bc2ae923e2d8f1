"""What an exported bundle says about itself: metadata, a model card and the terms of its training data."""

import re
import shutil
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

from ...base.configs import from_text
from ...base.curves import draw_curves
from ...base.files import atomic, read_json, write_text
from ...evaluation.report import HEADINGS
from ...models.folder import models_folder, weights_digest
from ...models.record import Record
from ...settings.request import config_path
from ..metadata import DISTRIBUTION
from ..planned import PLANNED
from ..recipes import Settings
from ..writer import render, write_licence
from .configs import Configs

FRAMEWORKS = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
TERMS = "docs/data_license.txt"


def write_documents(source: Path, fold: int | None, folder: Path, configs: Configs) -> Settings:
    """Write the documents of `folder`, whose weights came from `source`, and return its metadata."""
    models, train, versions = models_folder(source, fold), configs["train"], _versions()
    metadata = configs["metadata"] | {key: versions[package] for package, key in FRAMEWORKS.items()}
    metadata["required_packages_version"] = {name: pin for name, pin in versions.items() if name not in FRAMEWORKS}
    if metadata["name"] == PLANNED["name"]:
        metadata["name"] = folder.name
    record = Record.load(models)
    if history := record.history(models):
        with atomic(folder / "docs" / "curves.png") as partial:
            draw_curves({"": history}).savefig(partial)
    facts = {"record": record, "history": history, "scores": _scores(source, fold), "headings": HEADINGS}
    labels = {value: from_text(name) for value, name in train["labels"].items()}
    card = render("card.md", about=metadata, train=train, labels=labels, **facts)
    write_text(folder / "docs" / "README.md", card)
    write_text(folder / "requirements.txt", "".join(f"{name}=={pin}\n" for name, pin in versions.items()))
    _write_terms(source, folder)
    write_licence(folder)
    return metadata


def _versions() -> dict[str, str]:
    """The installed version of each package that ours needs, without a build's suffix such as +cpu."""
    names = [re.split(r"[^\w.-]", line)[0] for line in requires(DISTRIBUTION) or [] if "extra ==" not in line]
    return {name: version(name).partition("+")[0] for name in names}


def _scores(bundle: Path, fold: int | None) -> dict[str, Any] | None:
    """The means of the bundle's own evaluation, if that was of these weights and no others."""
    path = bundle / "eval" / ("held_out" if fold is None else f"fold_{fold}") / "metrics.json"
    summary = read_json(path) if path.exists() else {}
    if summary.get("made_with", {}).get("weights") != [weights_digest(models_folder(bundle, fold))]:
        return None
    shown = {key: summary[key] for key in ("mean", "labels", "unit", "convention")}
    return shown | {"count": len(summary["cases"]), "settings": summary["made_with"]["settings"]}


def _write_terms(source: Path, folder: Path) -> None:
    """The bundle's own statement or, failing that, what its config and the data's `dataset.json` say."""
    if (source / TERMS).exists():
        shutil.copyfile(source / TERMS, folder / TERMS)
        return
    train = read_json(config_path(source, "train"))
    path = Path(str(train["dataset_dir"]), "dataset.json")
    stated = read_json(path) if path.is_file() else {}
    terms = render(
        "data_license.txt",
        source=train["dataset_source"],
        licence=stated.get("licence") or stated.get("license"),
        reference=stated.get("reference"),
    )
    write_text(folder / TERMS, terms)
