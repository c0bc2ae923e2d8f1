import csv
import re
import subprocess
import sys

import numpy as np
import pytest
from rich.console import Console

from phtrans_monai.base.files import read_json
from phtrans_monai.evaluation.metrics import score_case
from phtrans_monai.evaluation.page import write_page
from phtrans_monai.evaluation.report import by_fold, score_table, summarise, write_scores


def summary_of(cases, names=("liver", "spleen", "pancreas")):
    labels = dict(enumerate(names, start=1))
    return summarise({case: score_case(*np.array(maps)[:, None], (1, 1), labels) for case, maps in cases.items()})


def write_report(summary, folder):
    write_scores(summary, folder)
    write_page(summary, folder, None, {})


def read_csv(folder):
    with (folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def summary():
    return summary_of({"blank": ([0, 0], [0, 0]), "perfect": ([1, 2], [1, 2]), "poor": ([0, 0], [1, 0])})


def test_means_are_over_cases_then_labels(summary):
    assert [label["dice"] for label in summary["labels"].values()] == [0.5, 1, None]
    assert summary["mean"]["dice"] == 0.75
    assert summary["counts"] == {"found": 2, "missed": 1, "spurious": 0, "absent": 6}
    assert summary["cases"]["blank"]["mean"]["hd95"] is None


def test_files_hold_the_summary(summary, tmp_path):
    write_report(summary, tmp_path)
    assert read_json(tmp_path / "metrics.json") == summary
    rows = {(row["case"], row["label"]): (row["dice"], row["status"]) for row in read_csv(tmp_path)}
    assert (rows["poor", "liver"], rows["poor", "spleen"], len(rows)) == (("0.0", "missed"), ("", "absent"), 9)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert html.index(">poor<") < html.index(">perfect<") < html.index(">blank<")
    assert '<td class="fault">liver</td>' in html
    assert "http" not in html


def test_each_case_is_a_dot_at_its_score(tmp_path):
    cases = {"half": ([1, 0, 0], [1, 1, 1]), "most": ([1, 1, 0], [1, 1, 1]), "none": ([0, 0, 0], [1, 1, 1])}
    write_report(summary_of(cases, ["liver"]), tmp_path)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    found, missed = re.findall(r'class="dots[^"]*" d="([^"]*)"', html)[:2]
    assert (re.findall(r"M(\d+)", found), re.findall(r"M(\d+)", missed)) == (["0", "600"], ["0"])
    assert "<span>0.5</span><span>0.75</span><span>1</span>" in html
    assert "Median 0.5000, quartiles 0.2500 and 0.6500, 3 cases" in html


def test_folds_have_their_own_means(summary):
    parts = by_fold(summary, {"blank": 0, "perfect": 0, "poor": 1})
    assert {fold: (part["mean"]["dice"], part["cases"]) for fold, part in parts["folds"].items()} == {
        "0": (1, ["blank", "perfect"]),
        "1": (0, ["poor"]),
    }
    assert parts["fold_deviation"]["dice"] == pytest.approx(np.std([1, 0], ddof=1))


def test_names_stay_text(tmp_path):
    summary = summary_of({"=1+1 <i>": ([0, 2], [1, 2])}, names=("<b>[/red]", "-items"))
    write_report(summary, tmp_path)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;[/red]" in html and "<b>[" not in html and "<i>" not in html
    assert [read_csv(tmp_path)[1][key] for key in ("case", "label")] == ["'=1+1 <i>", "'-items"]
    console = Console(width=120, record=True)
    console.print(score_table(summary))
    assert "<b>[/red]" in console.export_text()


def test_scoring_starts_without_heavy_libraries():
    code = "import sys, phtrans_monai.evaluation.folders; assert not {'torch', 'monai', 'matplotlib'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
