"""What a training measures on its cases: intensity statistics for the config, and findings for the record."""

from dataclasses import replace
from pathlib import Path

from ..bundle.air import may_crop_air, remember_air
from ..datasets.cases import DataSet
from ..datasets.seen import name_hashes
from ..inference.profile import make_profile
from ..models.record import Record
from ..planning.fingerprint import fingerprint
from ..settings.request import Request
from ..settings.workflow import evaluator_of
from ..transforms.normalise import needs_statistics


def with_statistics(request: Request, dataset: DataSet) -> Request:
    """Give `intensity` the statistics that it lacks, from the training cases alone."""
    value = evaluator_of(request)
    rules, cases, ignore = value("intensity"), dataset.having("train"), value("ignore_label")
    if not any(map(needs_statistics, rules)):
        return request
    measured = fingerprint(cases, ignore=ignore)
    remember_air(cases, measured, ignore, Path(value("cache_dir")))
    rules = [measured.statistics(index) | rule if needs_statistics(rule) else rule for index, rule in enumerate(rules)]
    return request.changed({"intensity": rules}, "these were measured on the training cases")


def with_findings(record: Record, request: Request, dataset: DataSet) -> Record:
    """Add to a record what prediction, evaluation and export must know of the data."""
    value, labelled = evaluator_of(request), dataset.having("train", "validation")
    terms = {key: text for key, text in {"licence": dataset.licence, "reference": dataset.reference}.items() if text}
    return replace(
        record,
        data_terms=[*record.data_terms, terms] if terms and terms not in record.data_terms else record.data_terms,
        profile=make_profile(dataset.having("train")),
        trained_on=name_hashes(dataset.having("train"), record.trained_on),
        held_out=name_hashes(dataset.having("test"), record.held_out),
        labels_in_body=may_crop_air(value("intensity"), labelled, value("ignore_label"), Path(value("cache_dir"))),
    )
