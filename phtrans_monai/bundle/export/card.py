"""What an exported bundle says about itself, in its metadata and its model card."""

import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...base.configs import Config, from_text
from ...base.curves import draw_curves
from ...base.files import atomic, read_json, write_text
from ...evaluation.report import HEADINGS
from ...models.folder import models_folder, weights_digest
from ...models.record import EXPORTS, Record
from ..metadata import literal_text
from ..planned import PLANNED
from ..writer import NOT_IN_A_CELL, render
from .requirements import installed_version
from .terms import DataTerms

FRAMEWORKS = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
MONAI_REFERENCE = "Cardoso et al. MONAI: An open-source framework for deep learning in healthcare. arXiv:2211.02701"


def exported_metadata(metadata: Config, name: str, packages: Iterable[str], terms: DataTerms) -> Config:
    """Return a bundle's metadata with the installed versions of `packages`, and with the credit for its data."""
    versions = {package: installed_version(package) for package in packages if package not in FRAMEWORKS}
    credits = [literal_text(entry["reference"].strip()) for entry in terms.statements if "reference" in entry]
    references = [*metadata.get("references", ()), *credits, MONAI_REFERENCE]
    return metadata | {
        **{key: installed_version(package) for package, key in FRAMEWORKS.items()},
        "required_packages_version": versions,
        "name": name if metadata["name"] == PLANNED["name"] else metadata["name"],
        "references": list(dict.fromkeys(references)),
        **({"data_source": literal_text(terms.source)} if terms.source else {}),
    }


def write_card(
    folder: Path, source: Path, models: Sequence[Path], metadata: Config, train: Config, terms: DataTerms
) -> None:
    """Write the model card of the export in `folder`, whose weights are the `models` of the bundle `source`."""
    records = [Record.load(model) for model in models]
    histories = {model.name: record.history(model) for model, record in zip(models, records, strict=True)}
    if history := histories[models[0].name]:
        with atomic(folder / "docs" / "curves.png") as partial:
            draw_curves(histories if len(models) > 1 else {"": history}).savefig(partial)
    image = metadata["network_data_format"]["inputs"]["image"]
    card = render(
        "card.md",
        about=metadata | {"references": [_escaped(from_text(text)) for text in metadata["references"]]},
        train=train,
        labels={value: from_text(name) for value, name in train["labels"].items()},
        modality=from_text(image["modality"]),
        channels=[from_text(name) for name in image["channel_def"].values()],
        formats=[name for name in EXPORTS if (models_folder(folder) / name).exists()],
        records=records,
        history=history,
        scores=_scores(source, models),
        headings=HEADINGS,
        terms=terms,
    )
    write_text(folder / "docs" / "README.md", card)


def _escaped(text: str) -> str:
    """Keep a reference, which the data's author may have written, from being read as HTML or a Markdown link."""
    return html.escape(text, quote=False).translate(NOT_IN_A_CELL)


def _scores(bundle: Path, models: Sequence[Path]) -> dict[str, Any] | None:
    """Return the means of the bundle's latest evaluation of exactly these weights, if there is one."""
    digests = list(map(weights_digest, models))
    for path in sorted(bundle.glob("eval/*/metrics.json"), key=lambda path: -path.stat().st_mtime):
        summary = read_json(path)
        if (summary.get("made_with") or {}).get("weights") == digests:
            shown = {key: summary[key] for key in ("mean", "labels", "unit", "convention")}
            return shown | {"count": len(summary["cases"]), "settings": summary["made_with"]["settings"]}
    return None
