import csv

import numpy as np
import pytest
from scipy import stats

from phtrans_monai import UserError, compare
from phtrans_monai.base.files import read_json
from phtrans_monai.evaluation.intervals import paired_difference
from phtrans_monai.evaluation.metrics import METRICS
from phtrans_monai.evaluation.report import summarise, write_scores

SCORES = np.random.default_rng(0).uniform(0.5, 1, (2, 12, 2))  # runs, cases, labels


@pytest.fixture
def write(tmp_path):
    """Write a run whose every metric has the given scores, with `frames` cases for each patient."""

    def write(name, scores, frames=1, labels=("liver", "=[/red]"), **changes):
        def score(value):
            return dict.fromkeys(METRICS, None if np.isnan(value) else value) | {"status": "found"}

        cases = {str(case): dict(zip(labels, map(score, row), strict=True)) for case, row in enumerate(scores)}
        summary = summarise(cases) | {"ignore": None} | changes
        for case, result in summary["cases"].items():
            result["patient"] = str(int(case) // frames)
        write_scores(summary, tmp_path / name)
        return tmp_path / name

    return write


@pytest.mark.parametrize("frames", [1, 3])
def test_intervals_are_scipys_paired_t_test_on_patients(write, frames):
    result = compare(write("a", SCORES[0]), write("b", SCORES[1], frames) / "metrics.json")
    patients = SCORES.reshape(2, -1, frames, 2).mean(axis=2)
    for estimates, (first, second) in (
        (result["labels"]["liver"], patients[..., 0]),
        (result["mean"], patients.mean(2)),
    ):
        test = stats.ttest_rel(second, first)
        expected = [first.mean(), second.mean(), (second - first).mean(), *test.confidence_interval(), test.pvalue]
        assert list(estimates["hd95"].values()) == pytest.approx([*expected, 12 // frames])


def test_intervals_cover_the_truth_when_patients_have_unequal_frames():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(12), np.arange(12) % 6 + 1)
    covered = []
    for _ in range(600):
        scores = rng.normal(size=(2, 12, 1))[:, patients] + rng.normal(0, 0.3, (2, len(patients), 2))
        scores[:, rng.random(scores.shape[1:]) < 0.2] = np.nan
        estimate = paired_difference(scores, patients)
        covered.append(estimate["low"] < 0 < estimate["high"])
    assert 0.92 < np.mean(covered) < 0.98


def test_means_are_the_reports_own_where_scores_are_left_out(write):
    scores = SCORES.copy()
    scores[0, :5, 0] = scores[1, 1:, 1] = np.nan
    runs = write("a", scores[0]), write("b", scores[1])
    result = compare(*runs)
    means = [read_json(run / "metrics.json")["mean"]["dice"] for run in runs]
    assert [result["mean"]["dice"][key] for key in ("first", "second")] == pytest.approx(means)
    assert result["labels"]["=[/red]"]["dice"]["low"] is None


def test_equal_runs_and_single_patients(write):
    run = write("a", SCORES[0])
    assert [compare(run, run)["mean"]["dice"][key] for key in ("low", "high", "p")] == [0, 0, 1]
    assert compare(run, write("b", SCORES[1], frames=12))["mean"]["dice"]["p"] is None


def test_what_only_one_run_has_is_named(write, tmp_path, capsys):
    result = compare(write("a", SCORES[0]), write("b", SCORES[1, :11], labels=("spleen", "=[/red]")), tmp_path)
    assert result["left_out"] == {"cases": ["11"], "labels": ["liver", "spleen"]}
    assert result["mean"]["dice"]["first"] == pytest.approx(SCORES[0, :11, 1].mean())
    assert "these cases: 11." in capsys.readouterr().out
    assert read_json(tmp_path / "comparison.json") == result
    row = next(csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines()))
    assert (row["label"], float(row["low"])) == ("'=[/red]", result["mean"]["dice"]["low"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"convention": "transunet"}, "`convention` is standard in .* and transunet in"),
        ({"tolerance": 2}, "`tolerance` is 1.0"),
        ({"labels": ("x", "y")}, "share no labels"),
    ],
)
def test_runs_that_do_not_compare_are_refused(write, change, message):
    with pytest.raises(UserError, match=message):
        compare(write("a", SCORES[0]), write("b", SCORES[1], **change))


@pytest.mark.parametrize("content", [None, "[]", '{"mean": {"dice": 1}}', "case,label"])
def test_other_files_are_refused(tmp_path, content):
    if content:
        (tmp_path / "metrics.json").write_text(content)
    with pytest.raises(UserError, match=r"metrics\.json"):
        compare(tmp_path, tmp_path)
