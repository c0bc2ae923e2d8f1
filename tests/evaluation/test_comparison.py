import csv

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from scipy import stats

from phtrans_monai import UserError, compare, score_folder
from phtrans_monai.base.files import read_json, write_json
from phtrans_monai.evaluation.intervals import paired_difference
from phtrans_monai.evaluation.summary import summarise

SCORES = np.random.default_rng(0).uniform(0.5, 1, (2, 12, 2))  # runs, cases, labels


@pytest.fixture
def write(tmp_path):
    """Write a run as version 0.1 did. Every metric has the given scores, with `frames` cases for each patient."""

    def write(name, scores, frames=1, labels=("liver", "=[/red]"), **changes):
        def score(value):
            return dict.fromkeys(("dice", "iou", "hd95", "surface_dice"), None if np.isnan(value) else value) | {
                "status": "found"
            }

        cases = {str(case): dict(zip(labels, map(score, row), strict=True)) for case, row in enumerate(scores)}
        summary = summarise(cases) | {"ignore": None} | changes
        del summary["spread"]
        for case, result in summary["cases"].items():
            result["patient"] = str(int(case) // frames)
        write_json(tmp_path / name / "metrics.json", summary)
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


def test_any_number_of_named_runs_give_tables_and_a_figure(write, tmp_path):
    names = ["U-Net", "_50% & <b>$|", "[1]"]
    runs = {name: write(str(i), SCORES[0] - 0.1 * (i != 1), labels=("a", "$b^$")) for i, name in enumerate(names)}
    result = compare(runs, output=tmp_path)
    assert [run["mean"]["dice"]["difference"] for run in result["differences"].values()] == pytest.approx([0.1, 0])
    best = f"{100 * SCORES[0].mean():.2f} ± {100 * SCORES[0].mean(1).std(ddof=1):.2f}"
    html = MarkdownIt().enable("table").render((tmp_path / "comparison.md").read_text("utf-8"))
    assert f'<td>_50% &amp; &lt;b&gt;$|</td>\n<td style="text-align:right"><strong>{best}</strong>' in html
    latex = (tmp_path / "comparison.tex").read_text("ascii")
    assert r"\_50\% \& $<$b$>$\$$|$ & \textbf{" + best.replace("±", r"$\pm$") + "} & " in latex
    assert "\n{[}1{]} & " in latex
    assert Image.open(tmp_path / "comparison.png").width == 1500
    assert (tmp_path / "comparison.pdf").read_bytes().startswith(b"%PDF")


def test_runs_are_named_by_what_tells_their_paths_apart(write, tmp_path):
    runs = [write(f"{name}/eval/held_out", SCORES[0]) for name in ("unet", "old/swin", "new/swin")]
    assert list(compare([tmp_path / "unet", tmp_path / "old/swin"])["runs"]) == ["unet", "swin"]
    assert list(compare(runs[:2])["runs"]) == ["unet", "swin"]
    assert list(compare(runs[1], runs[2])["runs"]) == ["old", "new"]
    with pytest.raises(UserError, match="two runs or more, not 1"):
        compare(runs[0])


def test_runs_against_different_truths_are_refused_but_not_against_a_copy_stored_otherwise(tmp_path, save):
    truth = np.zeros((6, 7, 8), np.uint8)
    truth[1:3, 2:5, 1:4], truth[4, 1, 5:7] = 1, 2
    turned = np.array([[0, 0, -1, 5], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    save(tmp_path / "true/a.nii", truth)
    save(tmp_path / "copy/a.nii.gz", truth[::-1].T.astype(np.int16), turned)
    save(tmp_path / "moved/a.nii", np.where(truth == 2, 0, truth) + 2 * np.roll(truth == 2, 1, 1).astype(np.uint8))
    save(tmp_path / "masks/a.nii", np.roll(truth, 1, 0))
    for name in ("true", "copy", "moved"):
        score_folder(tmp_path / "masks", tmp_path / name, tmp_path / "scores" / name)
    result = compare(tmp_path / "scores/true", tmp_path / "scores/copy")
    assert (result["mean"]["dice"]["difference"], result["truth_unchecked"]) == (0, [])
    with pytest.raises(UserError, match=r"different truths, which disagree on label 2 in a\."):
        compare([tmp_path / "scores" / name for name in ("true", "copy", "moved")])


def test_scores_without_digests_compare_with_todays_unless_the_truths_plainly_differ(write, score, tmp_path):
    labels = ("label 1", "label 2")
    score({"0": ([1, 2], [1, 2]), "1": ([1, 2], [1, 0])})
    result = compare(write("old", SCORES[0, :1], labels=labels), tmp_path / "out")
    assert (result["mean"]["dice"]["second"], result["truth_unchecked"]) == (1, ["old"])
    with pytest.raises(UserError, match="disagree on label 2 in 1"):
        compare(write("old", SCORES[0, :2], labels=labels), tmp_path / "out")
