"""Whether runs beat a baseline on the same cases."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rich
from rich.table import Column, Table
from rich.text import Text

from ..base.files import write_csv, write_json
from ..base.progress import listing, say
from .intervals import ESTIMATES, LEVEL, paired_difference
from .publication import SHOWN, p_value, write_figure, write_tables
from .report import HEADINGS, counted, figure, interval
from .runs import RULES, Places, Run, check_same_rules, check_same_truth, has_truth_digests, read_runs, shared_names
from .summary import ALL_METRICS, Summary, patients_of, score_array, spread_over_patients


def compare(first: Places, second: Places = (), output: str | Path | None = None) -> dict[str, Any]:
    """Compare any number of runs with the first of them, with confidence intervals that count patients, not cases.

    Only the cases and labels that all runs have are compared, and the others are named. For example,
    `compare({"U-Net": "scores/unet", "PHTrans": "scores/phtrans"}, output="comparison")`.

    Args:
        first: A run, a list of runs, or runs by name. A run is a `metrics.json`, its folder, or a tested bundle.
        second: Further runs, in the same forms.
        output: A folder for the result as JSON and CSV, as tables in Markdown and LaTeX, and as a figure.

    Returns:
        The content of `comparison.json`.
    """
    runs = read_runs([first, second])
    check_same_rules(runs)
    (cases, odd_cases), (labels, odd_labels) = (shared_names(runs, key) for key in ("cases", "labels"))
    check_same_truth(runs, cases, labels)
    # A run that was scored against bare masks may not know that two cases are one patient.
    patients = min((patients_of(run.summary, cases) for run in runs), key=lambda names: len(set(names)))

    result = {
        **{key: runs[0].summary[key] for key in RULES},
        "cases": len(cases),
        "patients": len(set(patients)),
        "left_out": {"cases": odd_cases, "labels": odd_labels},
        "truth_unchecked": [run.name for run in runs if not has_truth_digests(run)],
        "runs": {
            run.name: {"path": str(run.place)} | spread_over_patients(run.summary, cases, labels, patients)
            for run in runs
        },
        "differences": {run.name: _differences([runs[0], run], cases, labels, patients) for run in runs[1:]},
    }
    if len(runs) == 2:
        result |= {"first": str(runs[0].place), "second": str(runs[1].place)} | result["differences"][runs[1].name]
    _show(result)
    if output is not None:
        _write(result, Path(output))
    return result


def _differences(pair: Sequence[Run], cases: Sequence[str], labels: Sequence[str], patients: Sequence[str]) -> Summary:
    """The second run minus the first, for each metric that both have: over all labels, and for each."""
    metrics = [metric for metric in ALL_METRICS if all(metric in run.summary["mean"] for run in pair)]
    scores = {metric: np.array([score_array(run.summary, cases, labels, metric) for run in pair]) for metric in metrics}

    def estimates(columns: slice) -> Summary:
        return {metric: paired_difference(array[..., columns], patients) for metric, array in scores.items()}

    by_label = {name: estimates(slice(index, index + 1)) for index, name in enumerate(labels)}
    return {"mean": estimates(slice(None)), "labels": by_label}


def _show(result: Summary) -> None:
    baseline = next(iter(result["runs"]))
    for name, differences in result["differences"].items():
        for metric in SHOWN:
            titles = [baseline, name, "Difference", f"{LEVEL:.0%} interval", "p"]
            columns = [Column(Text(title), justify="right", no_wrap=title not in titles[:2]) for title in titles]
            table = Table(HEADINGS[metric].format(unit=result["unit"]), *columns)
            for label, estimates in differences["labels"].items():
                table.add_row(Text(label), *_cells(estimates[metric], metric))
            table.add_section()
            table.add_row("Mean", *_cells(differences["mean"][metric], metric), style="bold")
            rich.print(table)
    print(
        f"Each run minus {baseline}, on {counted(result['cases'], 'case')} of "
        f"{counted(result['patients'], 'patient')}. An interval that holds 0 leaves open which run is better."
    )
    for key, names in result["left_out"].items():
        if names:
            print(f"Left out, because not every run has these {key}: {listing(names)}.")
    if unchecked := result["truth_unchecked"]:
        print(f"The scores of {listing(unchecked)} hold no digest of their truth. Evaluate again to have it checked.")


def _cells(estimate: Summary, metric: str) -> list[str]:
    means = [figure(estimate[key], metric) for key in ("first", "second")]
    return [*means, figure(estimate["difference"], metric, "+"), interval(estimate, metric, "+"), p_value(estimate)]


def _write(result: Summary, folder: Path) -> None:
    write_json(folder / "comparison.json", result)
    write_csv(folder / "comparison.csv", _rows(result))
    write_tables(result, folder)
    write_figure(result, folder)
    say(f"Wrote comparison.json and .csv, the tables .md and .tex, and the figure .png and .pdf to {folder}.")


def _rows(result: Summary) -> Iterator[list[Any]]:
    yield ["label", "metric", *ESTIMATES, "run"]
    for run, differences in result["differences"].items():
        for name, estimates in [*differences["labels"].items(), ("mean", differences["mean"])]:
            yield from ([name, metric, *estimate.values(), run] for metric, estimate in estimates.items())
