"""The `initialize` of evaluation, which sees that the cases to score are ones that no model has trained on."""

from pathlib import Path

from ..base.errors import UserError
from ..base.progress import listing, say
from ..bundle.folder import require_channel_order
from ..datasets.cases import DataSet
from ..datasets.seen import seen_among
from ..evaluation.metrics import check_scoring
from ..inference.runtime import choose_device
from ..models.folder import weights_digest
from ..models.record import Record
from ..settings.request import Request
from ..settings.workflow import evaluator_of, running_hook
from ..training.distributed import join
from .cases import cases_of, checked_cases, listed_roles, load_cases, with_cases
from .predict import announce, gather_models

REPORTED = ("fast", "mirror", "overlap", "keep_largest")  # These settings are kept beside the scores.


def prepare_evaluation() -> None:
    """Prepare the running `train.json` with `evaluate.json` as a prediction of the held-out cases."""
    hook = running_hook()
    ensemble = gather_models(hook.request("train", "evaluate"), hook.folder)
    request, value = ensemble.request, evaluator_of(ensemble.request)
    join(choose_device(value("device")))
    check_scoring(value("convention"), value("tolerance"))
    dataset = checked_cases(request)
    require_channel_order(hook.folder, dataset.modalities)
    if ensemble.others and not dataset.having("test"):
        raise UserError("An ensemble has trained on the validation cases, and there are no test cases. Give a `fold`.")
    for folder in ensemble.folders:
        _require_unseen(folder, dataset)
    _require_known_split(request, Record.load(ensemble.folders[0]), dataset)
    weights, settings = list(map(weights_digest, ensemble.folders)), {key: value(key) for key in REPORTED}
    scores = {"score_folder": {"made_with": {"weights": weights, "settings": settings}}}
    hook.apply(with_cases(request, dataset), ensemble.arguments() | scores)
    announce(request)


def _require_unseen(folder: Path, dataset: DataSet) -> None:
    record = Record.load(folder)
    if seen := seen_among(dataset.held_out(), record.trained_on):
        raise UserError(
            f"The model in {folder} has trained on {listing(seen)}, or on other scans of those patients, which would "
            "be scored as held out. Repeat the `split_file`, `patients` or lists of its training. If other scans "
            "have these names now, or to score them all the same, use `phtrans predict` and `phtrans evaluate`."
        )
    if not record.trained_on and not cases_of(record, dataset):
        say(f"The weights in {folder} do not list their training cases. See that none of those is among these.")


def _require_known_split(request: Request, record: Record, dataset: DataSet) -> None:
    """A split that we drew ourselves holds only for the data that the model was trained on."""
    if record.cases is None or listed_roles(request) or cases_of(record, dataset):
        return
    if not load_cases(request.changed({"test_fraction": 0})).having("test"):
        raise UserError(
            f"{evaluator_of(request)('dataset_dir')} has no test cases and is not the data that this model was trained "
            "on, so its held-out cases are unknown. Score the cases of your choice with `phtrans predict` and "
            "`phtrans evaluate`."
        )
