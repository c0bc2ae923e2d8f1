"""A comparison of runs as a paper shows it: tables in Markdown and LaTeX, and a figure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..base.colours import colour_at
from ..base.files import atomic, write_text
from .intervals import LEVEL
from .metrics import DISTANCES
from .report import HEADINGS, counted
from .summary import Scores, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

SHOWN = ("dice", "hd95")
MARKERS = "osD^vPX"  # so that runs stay apart in black and white
LEGEND_LETTERS = 90  # that fit across the figure
LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"${character}$" for character in "<>|+"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}"},  # which would continue the \\ that ends the row before
    **{"±": r"$\pm$", "−": "$-$", "–": "--"},
}


class Best(str):
    """A cell with the best mean among the runs, which is set in bold."""


@dataclass(frozen=True)
class PaperTable:
    caption: str
    rows: Sequence[Sequence[str]]  # the header first


def write_tables(result: Summary, folder: Path) -> None:
    """Write `comparison.md` and `comparison.tex`. The latter needs LaTeX's package booktabs."""
    tables = [table for metric in SHOWN for table in (_runs_table(result, metric), _labels_table(result, metric))]
    write_text(folder / "comparison.md", "\n".join(map(_markdown, tables)))
    write_text(folder / "comparison.tex", "\n".join(["% Needs \\usepackage{booktabs}.", *map(_latex, tables)]))


def write_figure(result: Summary, folder: Path) -> None:
    """Write `comparison.png` and `.pdf`: each run's Dice by label, beside its paired difference from the first run."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    runs = list(result["runs"])
    labels = list(result["runs"][runs[0]]["labels"])
    height = 1.2 + (len(labels) + 1) * (0.15 + 0.12 * len(runs))
    with rc_context({"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}):
        figure = Figure(figsize=(7.5, height), layout="constrained")
        scores, differences = figure.subplots(1, 2, sharey=True)
        marks = [_plot(scores, result["runs"][run], "mean", index, len(runs)) for index, run in enumerate(runs)]
        for index, run in enumerate(runs[1:], start=1):
            _plot(differences, result["differences"][run], "difference", index, len(runs))
        differences.axvline(0, color=colour_at(0), linewidth=1.3, zorder=1)
        scores.set_yticks(range(len(labels) + 1), [*labels, "Mean"])
        scores.get_yticklabels()[-1].set_fontweight("bold")
        scores.set(ylim=(len(labels) + 0.5, -0.5), xlabel=f"Dice (%), with {LEVEL:.0%} interval")
        differences.set(xlabel=f"Paired difference from {runs[0]} (points)")
        for panel in (scores, differences):
            _shade_rows(panel, len(labels) + 1)
        columns = max(1, LEGEND_LETTERS // (8 + max(map(len, runs))))
        legend = figure.legend(marks, [" "] * len(runs), loc="outside upper center", ncols=columns, frameon=False)
        for text, run in zip(legend.get_texts(), runs, strict=True):  # matplotlib would drop a name such as _a
            text.set_text(run)
        for ending in ("png", "pdf"):
            with atomic(folder / f"comparison.{ending}") as partial:
                figure.savefig(partial, dpi=200)


def p_value(estimate: Scores) -> str:
    return "–" if estimate["p"] is None else "<0.001" if estimate["p"] < 0.001 else f"{estimate['p']:.3f}"


def _plot(panel: "Axes", part: Summary, key: str, run: int, runs: int) -> "Line2D":
    """Draw one run's estimates of Dice with their intervals, a row for each label and a last for their mean."""
    estimates = [scores["dice"] for scores in (*part["labels"].values(), part["mean"])]
    value, low, high = (
        100 * np.array([estimate[name] for estimate in estimates], float) for name in (key, "low", "high")
    )
    rows = np.arange(len(estimates)) + 0.8 * ((run + 0.5) / runs - 0.5)
    panel.hlines(rows, low, high, color=colour_at(run), linewidth=1.3)
    (marks,) = panel.plot(value, rows, MARKERS[run % len(MARKERS)], color=colour_at(run))
    marks.set(markersize=5, markeredgecolor="0.2", markeredgewidth=0.5)
    return marks


def _shade_rows(panel: "Axes", rows: int) -> None:
    for row in range(0, rows, 2):
        panel.axhspan(row - 0.5, row + 0.5, color="0.955", linewidth=0, zorder=-1)
    panel.grid(axis="x", color="0.87", linewidth=0.6)
    panel.set_axisbelow(True)
    panel.tick_params(left=False)
    panel.spines[["left", "right", "top"]].set_visible(False)


def _runs_table(result: Summary, metric: str) -> PaperTable:
    """A row for each run: its mean over labels, and its difference from the first run."""
    runs, heading = result["runs"], _heading(result, metric)
    means = _mean_cells([run["mean"][metric] for run in runs.values()], metric)
    rows = [["Run", heading, f"{LEVEL:.0%} CI", "Difference", f"{LEVEL:.0%} CI", "p"]]
    for (name, run), mean in zip(runs.items(), means, strict=True):
        against = ["–"] * 3
        if name in result["differences"]:
            change = result["differences"][name]["mean"][metric]
            against = [_number(change["difference"], metric, "+"), _range(change, metric, "+"), p_value(change)]
        rows.append([name, mean, _range(run["mean"][metric], metric), *against])
    caption = (
        f"{heading} on {counted(result['cases'], 'case')}: mean ± standard deviation over "
        f"{counted(result['patients'], 'patient')}. Differences are from {next(iter(runs))}, paired by patient, and "
        "p is not adjusted for multiple comparisons."
    )
    return PaperTable(caption, rows)


def _labels_table(result: Summary, metric: str) -> PaperTable:
    """A row for each label, and a column for each run."""
    runs = list(result["runs"].values())
    rows = [[name, *_mean_cells([run["labels"][name][metric] for run in runs], metric)] for name in runs[0]["labels"]]
    caption = f"{_heading(result, metric)} by label: mean ± standard deviation over patients. The best mean is bold."
    return PaperTable(caption, [["Label", *result["runs"]], *rows])


def _heading(result: Summary, metric: str) -> str:
    return HEADINGS[metric].format(unit=result["unit"]) + ("" if metric in DISTANCES else " (%)")


def _mean_cells(spreads: Sequence[Scores], metric: str) -> list[str]:
    means = [spread["mean"] for spread in spreads if spread["mean"] is not None]
    best = _number((min if metric in DISTANCES else max)(means), metric) if means else None
    cells = []
    for spread in spreads:
        mean = _number(spread["mean"], metric)
        text = mean if spread["sd"] is None else f"{mean} ± {_number(spread['sd'], metric)}"
        cells.append(Best(text) if mean == best else text)
    return cells


def _number(value: float | None, metric: str, sign: str = "") -> str:
    """A distance as it is, and any other score in per cent."""
    return "–" if value is None else f"{value if metric in DISTANCES else 100 * value:{sign}.2f}".replace("-", "−")


def _range(estimate: Scores, metric: str, sign: str = "") -> str:
    return (
        "–" if estimate["low"] is None else " to ".join(_number(estimate[end], metric, sign) for end in ("low", "high"))
    )


def _markdown(table: PaperTable) -> str:
    def escaped(text: str) -> str:
        plain = re.sub(r"([\\`*_\[\]>|$~&#]|<(?!0\.))", r"\\\1", " ".join(text.split()))
        return f"**{plain}**" if isinstance(text, Best) else plain

    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in table.rows)
    return "\n".join([escaped(table.caption), "", header, "|---|" + "---:|" * (len(table.rows[0]) - 1), *body, ""])


def _latex(table: PaperTable) -> str:
    def escaped(text: str) -> str:
        plain = " ".join(text.split()).translate(str.maketrans(LATEX))
        return rf"\textbf{{{plain}}}" if isinstance(text, Best) else plain

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in table.rows)
    columns = "l" + "r" * (len(table.rows[0]) - 1)
    start = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(table.caption)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    rules = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*start, *rules, r"\end{tabular}", r"\end{table}", ""])
