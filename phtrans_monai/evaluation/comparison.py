"""Whether one run beats another on the same cases."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rich
from rich.table import Column, Table
from rich.text import Text

from ..base.errors import UserError
from ..base.files import read_json, write_csv, write_json
from ..base.progress import listing, say
from .intervals import ESTIMATES, LEVEL, paired_difference
from .report import HEADINGS, Summary, counted, figure, headings

RULES = ("convention", "unit", "tolerance", "ignore")  # scores compare only where these agree
SHOWN = ("dice", "hd95")


def compare(first: str | Path, second: str | Path, output: str | Path | None = None) -> dict[str, Any]:
    """Second minus first for each label and metric, with confidence intervals that count patients, not cases.

    Each run is a `metrics.json` or its folder. Only the cases and labels that both have are compared, and the others
    are named. `output` is a folder for `comparison.json` and `comparison.csv`.
    """
    runs = [_read(Path(place)) for place in (first, second)]
    for key in RULES:
        if runs[0][key] != runs[1][key]:
            raise UserError(
                f"The runs were scored differently: `{key}` is {runs[0][key]} in {first} and {runs[1][key]} in "
                f"{second}. Evaluate both in the same way."
            )
    (cases, odd_cases), (labels, odd_labels) = (_shared(runs, key) for key in ("cases", "labels"))
    # A run that was scored against bare masks may not know that two cases are one patient.
    patients = min(([run["cases"][case]["patient"] for case in cases] for run in runs), key=lambda ids: len(set(ids)))
    metrics = [metric for metric in HEADINGS if all(metric in run["mean"] for run in runs)]
    scores = {metric: np.array([_table(run, cases, labels, metric) for run in runs]) for metric in metrics}

    def estimates(columns: slice) -> dict[str, Any]:
        return {metric: paired_difference(table[..., columns], patients) for metric, table in scores.items()}

    result = {
        "first": str(first),
        "second": str(second),
        **{key: runs[0][key] for key in RULES},
        "cases": len(cases),
        "patients": len(set(patients)),
        "left_out": {"cases": odd_cases, "labels": odd_labels},
        "mean": estimates(slice(None)),
        "labels": {name: estimates(slice(index, index + 1)) for index, name in enumerate(labels)},
    }
    _show(result)
    if output is not None:
        write_json(Path(output, "comparison.json"), result)
        write_csv(Path(output, "comparison.csv"), _rows(result))
        say(f"Wrote comparison.json and comparison.csv to {output}.")
    return result


def _read(place: Path) -> Summary:
    path = place / "metrics.json" if place.is_dir() else place
    advice = "Give the folder that `phtrans evaluate` or `phtrans cross-validate` wrote."
    if not path.is_file():
        raise UserError(f"There are no scores at {path}. {advice}")
    run = read_json(path)
    try:
        readable = run.keys() >= set(RULES) and all(isinstance(c["patient"], str) for c in run["cases"].values())
        tables = [_table(run, list(run["cases"]), list(run["labels"]), metric) for metric in {*run["mean"], *SHOWN}]
    except (AttributeError, KeyError, TypeError, ValueError):
        readable = False
    if not readable or np.isinf(tables).any():
        raise UserError(f"{path} does not hold the scores of an evaluation. {advice}")
    return run


def _shared(runs: Sequence[Summary], key: str) -> tuple[list[str], list[str]]:
    """The names under `key` that both runs have, and those that only one has."""
    ours, theirs = (run[key] for run in runs)
    if not (both := [name for name in ours if name in theirs]):
        raise UserError(
            f"The runs share no {key}: the first has {listing(list(ours))}, and the second {listing(list(theirs))}. "
            "Evaluate both against the same truth, with the same `--bundle` or none."
        )
    return both, sorted(ours.keys() ^ theirs.keys())


def _table(run: Summary, cases: Sequence[str], labels: Sequence[str], metric: str) -> np.ndarray:
    """(cases, labels), with NaN for a score that is left out."""
    return np.array([[run["cases"][case]["labels"][name].get(metric) for name in labels] for case in cases], float)


def _show(result: dict[str, Any]) -> None:
    titles = ["First", "Second", "Difference", f"{LEVEL:.0%} interval", "p"]
    for metric, heading in zip(SHOWN, headings(result, SHOWN), strict=True):
        table = Table(heading, *(Column(title, justify="right", no_wrap=True) for title in titles))
        for name, estimates in result["labels"].items():
            table.add_row(Text(name), *_cells(estimates[metric], metric))
        table.add_section()
        table.add_row("Mean", *_cells(result["mean"][metric], metric), style="bold")
        rich.print(table)
    print(
        f"Second minus first, on {counted(result['cases'], 'case')} of {counted(result['patients'], 'patient')}. "
        "An interval that holds 0 leaves open which run is better."
    )
    for key, names in result["left_out"].items():
        if names:
            print(f"Left out, because only one run has these {key}: {listing(names)}.")


def _cells(estimate: dict[str, Any], metric: str) -> list[str]:
    means = [figure(estimate[key], metric) for key in ("first", "second")]
    difference, low, high = (figure(estimate[key], metric, sign="+") for key in ("difference", "low", "high"))
    if estimate["p"] is None:
        return [*means, difference, "–", "–"]
    return [*means, difference, f"{low} to {high}", "<0.001" if estimate["p"] < 0.001 else f"{estimate['p']:.3f}"]


def _rows(result: dict[str, Any]) -> Iterator[list[Any]]:
    yield ["label", "metric", *ESTIMATES]
    for name, estimates in [*result["labels"].items(), ("mean", result["mean"])]:
        for metric, estimate in estimates.items():
            yield [name, metric, *estimate.values()]
