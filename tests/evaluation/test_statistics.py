"""The numbers for a paper, against SciPy or their literal formulas."""

import csv
import re

import numpy as np
import pytest
from scipy import stats

from phtrans_monai import UserError
from phtrans_monai.evaluation.agreement import agreement
from phtrans_monai.evaluation.charts import bland_altman_chart
from phtrans_monai.evaluation.intervals import mean_interval

HEART = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
MILLILITRE = np.diag([5, 10, 20, 1])


def heart(rv, myocardium, lv):
    return np.repeat([1, 2, 3, 0], [rv, myocardium, lv, 64 - rv - myocardium - lv]).reshape(4, 4, 4)


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.mark.parametrize("frames", [1, 2])
def test_the_interval_of_a_mean_is_students_over_patients(frames):
    scores = np.random.default_rng(0).uniform(0.5, 1, (12, 3))
    patients = scores.reshape(-1, frames * 3).mean(axis=1)
    expected = [patients.mean(), stats.tstd(patients), *stats.ttest_1samp(patients, 0).confidence_interval()]
    spread = mean_interval(scores, np.arange(12) // frames)
    assert list(spread.values()) == pytest.approx([*expected, 12 // frames])


def test_frames_count_once_and_intervals_stay_within_what_a_score_can_be(score, tmp_path):
    truth = [1, 1, 1]
    summary = score({"a_frame01": (truth, truth), "a_frame02": ([1, 0, 0], truth), "b_frame01": (truth, truth)})
    expected = {"mean": 2.5 / 3, "sd": np.std([0.75, 1], ddof=1), "low": 0, "high": 1, "patients": 2}
    assert summary["spread"]["mean"]["dice"] == pytest.approx(expected)
    assert float(read_rows(tmp_path / "out/summary.csv")[0]["sd"]) == pytest.approx(expected["sd"])


def test_agreement_is_bland_and_altmans():
    true, predicted = np.random.default_rng(0).uniform(50, 150, (2, 10))
    errors, found = predicted - true, agreement(list(zip(true, predicted, "abcdefghij", strict=True)))
    limits = errors.mean() + np.array([-1.96, 1.96]) * stats.tstd(errors)
    expected = [errors.mean(), *stats.ttest_rel(predicted, true).confidence_interval(), *limits, abs(errors).mean()]
    keys = "bias", "low", "high", "lower_limit", "upper_limit", "mean_absolute_error"
    assert [found[key] for key in keys] == pytest.approx(expected)
    assert found["correlation"] == pytest.approx(stats.pearsonr(true, predicted).statistic)


def test_each_dot_of_a_bland_altman_plot_lies_at_its_mean_and_error():
    measurements = [(105, 95, "a"), (140, 160, "b"), (200, 200, "c")]
    chart = bland_altman_chart("liver", measurements, agreement(measurements))
    across, down = chart["x_ticks"], chart["y_ticks"]
    dots = np.array(re.findall(r"M(\S+) (\S+?)h0", chart["dots"]), float)
    expected = [
        (across["100"], (down["0"] + down["−20"]) / 2),
        ((across["100"] + across["200"]) / 2, down["20"]),
        (across["200"], down["0"]),
    ]
    np.testing.assert_allclose(dots, expected, atol=0.1)


def test_lesions_are_counted_over_all_cases(score):
    summary = score({"a": ([1, 0, 1, 0, 0, 0, 1], [1, 1, 1, 0, 1, 0, 0]), "b": ([0, 0, 0], [1, 0, 0])})
    counts = {"true_lesions": 3, "detected_lesions": 1, "predicted_lesions": 3, "false_lesions": 1}
    rates = {"sensitivity": 1 / 3, "precision": 2 / 3, "f1": 4 / 9, "false_per_case": 0.5}
    assert summary["lesions"]["label 1"] == pytest.approx(counts | rates)


@pytest.mark.parametrize("as_cine", [False, True])
def test_cardiac_function_and_its_errors(score, tmp_path, as_cine):
    frames = {"p_frame01": (heart(10, 11, 10), heart(8, 11, 8)), "p_frame09": (heart(20, 12, 20), heart(16, 10, 20))}
    if as_cine:  # whose truth has a frame without labels
        frames = {"p": np.stack([*frames.values(), (heart(1, 1, 1), heart(0, 0, 0))], axis=-1)}
    summary = score(frames, MILLILITRE, labels=HEART)
    (found,) = summary["cardiac"]["hearts"].values()
    true = {"lv_edv": 20, "lv_esv": 8, "lv_ef": 60, "rv_edv": 16, "rv_esv": 8, "rv_ef": 50, "mass": 10.5}
    assert found["true"] == pytest.approx(true)
    errors = {index: row["bias"] for index, row in summary["cardiac"]["agreement"].items()}
    assert errors == pytest.approx(dict(zip(true, [0, 2, -10, 4, 2, 0, 2.1], strict=True)))
    assert float(read_rows(tmp_path / "out/cardiac_errors.csv")[2]["error"]) == pytest.approx(-10)
    assert summary["volumes"]["left ventricle"]["bias"] == pytest.approx(1)


def test_subgroups_come_from_a_table_of_cases_or_patients_and_from_acdcs_info(score, tmp_path):
    cases = {"a_frame01": ([1, 0, 0], [1, 1, 1]), "a_frame02": ([1], [1]), "b": ([1], [1]), "c": ([0], [1])}
    (table := tmp_path / "groups.csv").write_text("Patient;Scanner\na;Siemens\nb;SIEMENS\nc;\nd;GE\n")
    (tmp_path / "true").mkdir()
    (tmp_path / "true/Info.cfg").write_text("ED: 1\nGroup: DCM\n")
    subgroups = score(cases, groups=table)["subgroups"]
    found = {
        (value, g["patients"], round(g["mean"]["dice"]["mean"], 3))
        for c in subgroups.values()
        for value, g in c.items()
    }
    assert found == {("DCM", 3, 0.625), ("Siemens", 2, 0.833), ("not stated", 1, 0)}
    table.write_text("case,scanner\nx,GE\n")
    with pytest.raises(UserError, match="no subgroup for the scored cases"):
        score(cases, groups=table)
