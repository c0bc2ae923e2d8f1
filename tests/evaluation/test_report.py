import csv
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.console import Console

from phtrans_monai.base.files import read_json
from phtrans_monai.evaluation.report import score_table
from phtrans_monai.evaluation.summary import by_fold


def read_csv(folder):
    with (folder / "out/metrics.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def summary(score):
    cases = {"blank": ([0, 0], [0, 0]), "perfect": ([1, 2], [1, 2]), "poor": ([0, 0], [1, 0])}
    return score(cases, labels={1: "liver", 2: "spleen", 3: "pancreas"}, bundle="bundles/abdomen")


def test_means_are_over_cases_then_labels(summary):
    assert [label["dice"] for label in summary["labels"].values()] == [0.5, 1, None]
    assert summary["mean"]["dice"] == 0.75
    assert summary["counts"] == {"found": 2, "missed": 1, "spurious": 0, "absent": 6}
    assert summary["cases"]["blank"]["mean"]["hd95"] is None


def test_files_hold_the_summary(summary, tmp_path):
    assert read_json(tmp_path / "out/metrics.json") == summary
    rows = {(row["case"], row["label"]): (row["dice"], row["status"]) for row in read_csv(tmp_path)}
    assert (rows["poor", "liver"], rows["poor", "spleen"], len(rows)) == (("0.0", "missed"), ("", "absent"), 9)
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert html.index(">poor<") < html.index(">perfect<") < html.index(">blank<")
    assert '<td class="text fault">liver</td>' in html and "<h1>Scores of abdomen</h1>" in html
    assert read_csv(tmp_path)[0]["source"] == str(tmp_path / "true/blank.nii")
    assert "http" not in html


def test_each_case_is_a_dot_at_its_score(score, tmp_path):
    cases = {"half": ([1, 0, 0], [1, 1, 1]), "most": ([1, 1, 0], [1, 1, 1]), "none": ([0, 0, 0], [1, 1, 1])}
    score(cases)
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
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


def test_names_stay_text(score, tmp_path):
    summary = score({"=1+1 &amp;": ([0, 2], [1, 2])}, labels={1: "<b>[/red]", 2: "-items"})
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;[/red]" in html and "<b>[" not in html and ">=1+1 &amp;amp;<" in html
    assert "<b>[/red] (ml)" in ElementTree.parse(tmp_path / "out/bland_altman.svg").getroot().itertext()
    assert [read_csv(tmp_path)[1][key] for key in ("case", "label")] == ["'=1+1 &amp;", "'-items"]
    console = Console(width=120, record=True)
    console.print(score_table(summary))
    assert "<b>[/red]" in console.export_text()


def test_scoring_starts_without_heavy_libraries():
    code = "import sys, phtrans_monai.evaluation.folders; assert not {'torch', 'monai', 'matplotlib'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
