"""The `initialize` of prediction and evaluation: check the flags, and take up the settings of the weights."""

from pathlib import Path

from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from ..base.errors import UserError
from ..base.progress import listing, say
from ..datasets.cases import DataSet
from ..datasets.layouts import read_dataset
from ..datasets.scans import EXTRAS
from ..datasets.seen import seen_among
from ..evaluation.metrics import check_scoring
from ..inference.runtime import choose_device
from ..inference.stamps import digest
from ..models.record import WEIGHTS, Record
from ..training.distributed import join
from ..transforms.normalise import needs_statistics
from .flags import FOLDERS, as_path, checked_parser, running_workflow
from .resolve import difference, plain, trained_record, weights_digest, with_references
from .segmenter import Segmenter

STAMPED = ("network_def", "preprocessing", "inferer", "postprocessing")
UNSTAMPED = ("output_dir", "models_dir", "device", "members", *EXTRAS, *FOLDERS)  # these change no mask
REPORTED = ("fast", "mirror", "overlap", "keep_largest")  # beside the scores
SHARED = ("device", "amp", "fast", "mirror", "skip_air", "compile")  # by all models of an ensemble


def prepare_prediction() -> None:
    parser = checked_parser()
    folds = _choose_folds(parser)
    folder = Path(parser.get_parsed_content("models_dir"))
    record = _take_up_record(parser, folder)
    members = [_member(parser, parser["bundle_root"], fold) for fold in folds]
    for bundle in map(as_path, ensure_tuple(parser["ensemble"])):
        first = _member(parser, bundle, None)
        members += [first, *first.setting("members")]
    if parser["keep_largest"] is None:  # only what is safe for every model
        others = [member.setting("keep_largest") for member in members]
        parser["keep_largest"] = [group for group in record.keep_largest if all(group in other for other in others)]
    settings = [(key, parser[key]) for key in with_references(parser, STAMPED, UNSTAMPED)]
    stamp = digest([], repr([weights_digest(folder), settings, *(member.setting("stamp") for member in members)]))
    parser.update({"members": members, "stamp": stamp})


def prepare_evaluation() -> None:
    prepare_prediction()
    parser = running_workflow().parser
    value = parser.get_parsed_content
    join(choose_device(value("device")))
    check_scoring(value("convention"), value("tolerance"))
    dataset = value("cases")
    if value("members") and not dataset.having("test"):
        raise UserError("An ensemble has trained on the validation cases, and there are no test cases. Give a `fold`.")
    folders = [Path(setting("models_dir")) for setting in (value, *(member.setting for member in value("members")))]
    for folder in folders:
        _check_unseen(folder, dataset)
    has_tests = read_dataset(Path(value("dataset_dir"))).having("test")
    if not has_tests and Record.load(folders[0]).cases not in (None, dataset.digest()):
        raise UserError(
            f"{value('dataset_dir')} has no test cases and is not the data that this model was trained on, so its "
            "held-out cases are unknown. Score the cases of your choice with `phtrans predict` and `phtrans evaluate`."
        )
    settings = {key: value(key) for key in REPORTED}
    parser["made_with"] = {"weights": list(map(weights_digest, folders)), "settings": settings}


def _check_unseen(folder: Path, dataset: DataSet) -> None:
    record = Record.load(folder)
    if seen := seen_among(dataset.held_out(), record.trained_on):
        raise UserError(
            f"The model in {folder} has trained on {listing(seen)}, which would be scored as held out. Repeat the "
            "`split_file` and `patients` of its training. If other scans have these names now, or to score them all "
            "the same, use `phtrans predict` and `phtrans evaluate`."
        )
    if not record.trained_on and record.cases != dataset.digest():
        say(f"The weights in {folder} do not list their training cases. See that none of those is among these.")


def _choose_folds(parser: ConfigParser) -> list[int]:
    """With `all_folds`, or in a bundle that has only folds, the first becomes `fold`. Returns the others."""
    folder = Path(parser.get_parsed_content("models_dir"))
    folds = sorted(int(path.parent.name.removeprefix("fold_")) for path in folder.glob(f"fold_[0-9]*/{WEIGHTS}"))
    if parser["all_folds"] and not folds:
        raise UserError(f"{folder} holds no folds. Train them with `phtrans cross-validate`, and give no `fold`.")
    if not folds or ((folder / WEIGHTS).exists() and not parser["all_folds"]):
        return []
    say(f"Using the mean of fold(s) {', '.join(map(str, folds))} in {folder}.")
    parser["fold"] = folds[0]
    return folds[1:]


def _take_up_record(parser: ConfigParser, folder: Path) -> Record:
    record = trained_record(folder)
    for key, trained in record.model.items():
        if key not in parser or (key in record.replaces and plain(parser[key]) == record.replaces[key]):
            parser[key] = trained
        elif change := difference(key, parser[key], trained):
            raise UserError(f"{change} in {folder}. They are useless with another: undo that change.")
    if any(map(needs_statistics, parser.get_parsed_content("intensity"))):
        raise UserError(
            f"The weights in {folder} were imported without the intensity statistics of their training data. "
            "Run `phtrans import-weights` again with `--data`."
        )
    if parser["mirror"] and not parser["mirror_axes"]:
        raise UserError("This model was trained without mirroring, so `mirror` would harm its masks. Leave it out.")
    if not record.finished:
        say(f"The training in {folder} has not finished, so these are interim weights.")
    return record


def _member(parser: ConfigParser, bundle: Path, fold: int | None) -> Segmenter:
    value = parser.get_parsed_content
    member = Segmenter(bundle, fold=fold, overlap=parser["overlap"], **{key: value(key) for key in SHARED})
    if any(member.setting(key) != value(key) for key in ("labels", "regions")):
        raise UserError(
            f"An ensemble needs the same labels throughout. {bundle} has {member.labels}, unlike the first."
        )
    return member
