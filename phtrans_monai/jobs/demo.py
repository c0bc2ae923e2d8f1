"""The whole job on a synthetic data set."""

from pathlib import Path
from typing import Any

from ..base.files import atomic
from ..base.progress import say
from ..bundle.folder import labels_of
from ..datasets.layouts import read_dataset
from ..datasets.phantom import write_phantoms
from ..images.drawing import draw_labels
from ..images.files import read_image, read_labels
from ..models.folder import models_folder
from .evaluate import evaluate
from .plan import plan
from .predict import predict
from .train import train


def demo(output: str | Path = "demo", minutes: float = 1) -> dict[str, Any]:
    """Generate phantoms, plan and train a PHTrans, then segment and score the unseen ones. Returns the scores."""
    data, bundle, masks, scores = (Path(output, name) for name in ("phantoms", "bundle", "predictions", "scores"))
    say(f"The demo's data is synthetic: abdominal CT phantoms in BCV's layout, in {data}.")
    if not any(models_folder(bundle).glob("*.pt")):
        write_phantoms(data)
        plan(data, bundle, minutes=minutes)
    train(bundle, dataset_dir=data, minutes=minutes)
    unseen = read_dataset(data).having("test")
    predict(bundle, [case.images[0] for case in unseen], masks)
    summary = evaluate(masks, data, scores, bundle)

    case, picture = unseen[0], Path(output, "overlay.png")
    files = {"truth (synthetic)": case.label, "prediction": masks / case.images[0].name}
    maps = {title: read_labels(path) for title, path in files.items()}
    names = {int(value): name for value, name in labels_of(bundle).items() if int(value)}
    with atomic(picture) as partial:
        draw_labels(read_image(case.images), maps, names).savefig(partial, bbox_inches="tight")
    say(f"See {picture} and {scores / 'report.html'}.")
    say("These scores are on synthetic scans, and say nothing about real ones.")
    return summary
