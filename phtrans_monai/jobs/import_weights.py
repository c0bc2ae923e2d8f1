"""Bringing a checkpoint from the authors' code into a bundle."""

from pathlib import Path

from ..base.configs import as_text, class_name
from ..base.errors import UserError
from ..base.progress import say
from ..datasets.checks import validate_dataset
from ..datasets.layouts import read_dataset
from ..models.folder import models_folder
from ..models.record import CHECKPOINT, RECORD, WEIGHTS, Record
from ..models.repair import save_weights
from ..networks import convert_authors, load_imported, read_state
from ..settings.layout import layout_of
from ..settings.request import Request, read_config
from ..settings.resolve import new_record
from ..settings.workflow import evaluator_of
from ..transforms.normalise import needs_statistics
from .statistics import with_findings, with_statistics


def import_weights(
    file: str | Path,
    bundle: str | Path,
    data: str | Path | None = None,
    *,
    images: str | None = None,
    labels: str | None = None,
) -> None:
    """Convert a checkpoint into a bundle's `models/model.pt`, without running any code in it.

    Args:
        file: A checkpoint from the authors' PHTrans or Swin-Unet code.
        bundle: The bundle with the same network.
        data: The data set that it was trained on. CT statistics are measured on its training cases.
        images: A pattern for the scans in `data`, where their layout is not recognised.
        labels: The same for the labels.
    """
    folder, cache = models_folder(bundle), Path(bundle, "cache")
    imported = (folder / RECORD).exists() and Record.load(folder).cases is None
    if (folder / CHECKPOINT).exists() or ((folder / WEIGHTS).exists() and not imported):
        raise UserError(f"{folder} holds a trained model. Move it away, or import into a copy of the bundle.")
    request = Request.of(read_config(bundle, "train"), {"cache_dir": as_text(str(cache))})
    state, arguments = convert_authors(read_state(file))
    if class_name(request["network_def"]) == "PHTrans":
        request = request.changed({f"network_def#{name}": value for name, value in arguments.items()})
    network = evaluator_of(request)("network_def")
    load_imported(network, state, file)

    layout = layout_of(bundle, images=images, labels=labels)
    dataset = None if data is None else validate_dataset(read_dataset(Path(data), layout=layout), cache)
    if dataset:
        request = with_statistics(request, dataset)
    record = new_record(request, request.files | read_config(bundle, "inference"))
    (with_findings(record, request, dataset) if dataset else record).save(folder)
    save_weights(network, folder / WEIGHTS)
    say(f"Wrote {folder / WEIGHTS}.")
    if any(map(needs_statistics, request["intensity"])):
        say("Prediction also needs the intensity statistics of the training data: import again with `--data`.")
