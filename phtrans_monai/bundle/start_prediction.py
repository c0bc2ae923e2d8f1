"""The `initialize` of prediction and evaluation: check the flags, and take up the settings of the weights."""

from pathlib import Path

from ..base.errors import UserError
from ..base.progress import say
from ..datasets.layouts import read_dataset
from ..evaluation.metrics import convention_named
from ..training.record import Record
from ..transforms.normalise import needs_statistics
from .flags import checked_parser, running_workflow
from .resolve import difference, plain, trained_record


def prepare_prediction() -> None:
    parser = checked_parser()
    folder = Path(parser.get_parsed_content("models_dir"))
    record = trained_record(folder)
    for key, trained in record.model.items():
        if key not in parser or (key in record.replaces and plain(parser[key]) == record.replaces[key]):
            parser[key] = trained
        elif change := difference(key, parser[key], trained):
            raise UserError(f"{change} in {folder}. They are useless with another: undo that change.")
    if parser["keep_largest"] is None:
        parser["keep_largest"] = record.keep_largest
    if any(map(needs_statistics, parser.get_parsed_content("intensity"))):
        raise UserError(
            f"The weights in {folder} were imported without the intensity statistics of their training data. "
            "Run `phtrans import-weights` again with `--data`."
        )
    if parser["mirror"] and not parser["mirror_axes"]:
        raise UserError("This model was trained without mirroring, so `mirror` would harm its masks. Leave it out.")
    if not record.finished:
        say(f"The training in {folder} has not finished, so these are interim weights.")


def prepare_evaluation() -> None:
    prepare_prediction()
    value = running_workflow().parser.get_parsed_content
    convention_named(value("convention"))
    dataset = value("cases")
    has_tests = read_dataset(Path(value("dataset_dir"))).having("test")
    if not has_tests and Record.load(Path(value("models_dir"))).cases not in (None, dataset.digest()):
        raise UserError(
            f"{value('dataset_dir')} has no test cases and is not the data that this model was trained on, so its "
            "held-out cases are unknown. Score the cases of your choice with `phtrans predict` and `phtrans evaluate`."
        )
