"""Reading the scores of several runs, and making sure that they can be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import isclose
from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing
from .summary import Scores, Summary, score_array

Place = str | Path
Places = Place | Mapping[str, Place] | Sequence["Places"]

RULES = ("convention", "unit", "tolerance", "ignore")  # scores compare only where these agree
SCORES_IN_FOLDER = ("metrics.json", "eval/held_out/metrics.json", "eval/ensemble/metrics.json")


@dataclass(frozen=True)
class Run:
    """One evaluation: what the user calls it, where it was given as lying, and its `metrics.json`."""

    name: str
    place: Place
    summary: Summary


def read_runs(given: Places) -> list[Run]:
    """Read the runs in order. Those without a name get the part of their path that tells them apart."""
    entries = _entries(given)
    if len(entries) < 2:
        raise UserError(f"A comparison needs two runs or more, not {len(entries)}.")
    defaults = iter(_names_from_paths([Path(place) for name, place in entries if not name]))
    runs: dict[str, Run] = {}
    for number, (name, place) in enumerate(entries, start=1):
        name = name or next(defaults)
        name = f"{name} ({number})" if name in runs else name
        runs[name] = Run(name, place, _read(Path(place)))
    return list(runs.values())


def shared_names(runs: Sequence[Run], key: str) -> tuple[list[str], list[str]]:
    """The "cases" or "labels" that all runs have, and those that only some have."""
    everywhere = [name for name in runs[0].summary[key] if all(name in run.summary[key] for run in runs)]
    if not everywhere:
        contents = "; ".join(f"{run.place} has {listing(list(run.summary[key]))}" for run in runs)
        raise UserError(
            f"The runs share no {key}: {contents}. "
            "Evaluate all against the same truth, with the same `--bundle` or none."
        )
    return everywhere, sorted({name for run in runs for name in run.summary[key]} - {*everywhere})


def check_same_rules(runs: Sequence[Run]) -> None:
    """Refuse runs that differ in one of the `RULES`."""
    for run, key in product(runs[1:], RULES):
        if run.summary[key] != runs[0].summary[key]:
            raise UserError(
                f"The runs were scored differently: `{key}` is {runs[0].summary[key]} in {runs[0].place} and "
                f"{run.summary[key]} in {run.place}. Evaluate all in the same way."
            )


def check_same_truth(runs: Sequence[Run], cases: Sequence[str], labels: Sequence[str]) -> None:
    """Refuse runs whose true masks differ in content, wherever their files lay and however they were numbered."""
    for pair in combinations(runs, 2):
        differing = [
            f"{label} in {case}"
            for case, label in product(cases, labels)
            if not _same_truth(*(run.summary["cases"][case]["labels"][label] for run in pair))
        ]
        if differing:
            raise UserError(
                f"{pair[0].place} and {pair[1].place} were scored against different truths, which disagree on "
                f"{listing(differing)}. Evaluate all runs against the same true masks."
            )


def has_truth_digests(run: Run) -> bool:
    """Whether the run's truth can be checked by content. That of version 0.1's files cannot."""
    return all("truth" in scores for case in run.summary["cases"].values() for scores in case["labels"].values())


def _same_truth(first: Scores, second: Scores) -> bool:
    if "truth" in first and "truth" in second:
        return first["truth"] == second["truth"] and isclose(first["true_volume"], second["true_volume"], rel_tol=1e-3)
    in_first, in_second = (scores.get("status") in ("found", "missed") for scores in (first, second))
    return in_first == in_second  # without digests, only the label's presence is known


def _entries(places: Places) -> list[tuple[str, Place]]:
    """Each run's name, which is empty if it has none, and its place."""
    if isinstance(places, Mapping):
        return [(str(name), place) for name, place in places.items()]
    if isinstance(places, str | Path):
        return [("", places)]
    return [entry for part in places for entry in _entries(part)]


def _names_from_paths(paths: Sequence[Path]) -> list[str]:
    """The ends of the paths, without the part that all share: a/eval/held_out and b/eval/held_out give a and b."""
    parts = [(path.parent if path.name == "metrics.json" else path).resolve().parts for path in paths]
    while len(set(parts)) > 1 and len({part[-1:] for part in parts}) == 1:
        parts = [part[:-1] for part in parts]
    length = 1
    while len({part[-length:] for part in parts}) < len(set(parts)):
        length += 1
    return ["/".join(part[-length:]) for part in parts]


def _read(place: Path) -> Summary:
    path = next((path for path in (place, *(place / name for name in SCORES_IN_FOLDER)) if path.is_file()), None)
    advice = "Give the folder that `phtrans evaluate`, `test` or `cross-validate` wrote, or a tested bundle."
    if path is None:
        raise UserError(f"There are no scores at {place}: no metrics.json. {advice}")
    summary = read_json(path)
    if not _is_summary(summary):
        raise UserError(f"{path} does not hold the scores of an evaluation. {advice}")
    return summary


def _is_summary(content: Summary) -> bool:
    try:
        cases, labels = list(content["cases"]), list(content["labels"])
        arrays = [score_array(content, cases, labels, key) for key in (*content["mean"], "true_volume")]
        has_keys = content.keys() >= {*RULES} and content["mean"].keys() >= {"dice", "hd95"}
        has_patients = all(isinstance(case["patient"], str) for case in content["cases"].values())
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return has_keys and has_patients and not np.isinf(np.array(arrays)).any()
