"""Bringing a checkpoint from the authors' code into a bundle."""

from copy import deepcopy
from pathlib import Path

from monai.bundle import ConfigParser

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import say
from ..bundle.air import may_crop_air
from ..bundle.folder import config_path, models_folder
from ..bundle.resolve import make_record, measured
from ..datasets.checks import validate_dataset
from ..datasets.layouts import read_dataset
from ..datasets.seen import name_hashes
from ..models.record import CHECKPOINT, RECORD, WEIGHTS, Record
from ..networks import convert_authors, load_imported, read_state
from ..training.checkpoints import save_weights
from ..transforms.normalise import needs_statistics


def import_weights(file: str | Path, bundle: str | Path, data: str | Path | None = None) -> None:
    """Convert `file` to the bundle's `models/model.pt`. CT statistics are measured on the training cases of `data`."""
    folder = models_folder(bundle)
    imported = (folder / RECORD).exists() and Record.load(folder).cases is None
    if (folder / CHECKPOINT).exists() or ((folder / WEIGHTS).exists() and not imported):
        raise UserError(f"{folder} holds a trained model. Move it away, or import into a copy of the bundle.")
    train, inference = (read_json(config_path(bundle, name)) for name in ("train", "inference"))
    parser = ConfigParser(deepcopy(train))
    state, arguments = convert_authors(read_state(file))
    if parser["network_def#_target_"].endswith("PHTrans"):
        parser.update({f"network_def#{name}": value for name, value in arguments.items()})
    network = parser.get_parsed_content("network_def")
    load_imported(network, state, file)
    cases = []
    if data is not None:
        validate_dataset(dataset := read_dataset(Path(data)), Path(bundle, "cache"))
        cases = dataset.having("train")
    labelled = cases, parser["ignore_label"], Path(bundle, "cache")
    if cases:
        parser["intensity"] = measured(parser["intensity"], *labelled)
    record = make_record(parser, train | inference, cases=None)
    record.labels_in_body = bool(cases) and may_crop_air(parser["intensity"], *labelled)
    record.trained_on = name_hashes(cases)
    record.save(folder)
    save_weights(network, folder / WEIGHTS)
    say(f"Wrote {folder / WEIGHTS}.")
    if any(map(needs_statistics, parser["intensity"])):
        say("Prediction also needs the intensity statistics of the training data: import again with `--data`.")
