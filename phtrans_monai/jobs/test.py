"""Segmenting and scoring the cases that a bundle's training held out."""

from pathlib import Path
from typing import Any

from ..settings.workflow import Workflow


def test(bundle: str | Path, **overrides: Any) -> dict[str, Any]:
    """Segment a bundle's test cases or, if it has none, its validation cases, and score them.

    This runs the bundle's own `train.json` and `evaluate.json`. Masks and report go to its `eval/held_out`.

    Args:
        bundle: The folder of a trained bundle.
        overrides: Values for config ids, such as `dataset_dir`, `output_dir`, `fold=0`, `mirror=True` or `groups`.

    Returns:
        The content of `metrics.json`.
    """
    *_, summary = Workflow(bundle, ["train", "evaluate"], overrides).execute()
    return summary


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it from any test file that imports it
