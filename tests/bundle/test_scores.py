"""The commands that score a bundle."""

import re

import pytest
from typer.testing import CliRunner

from phtrans_monai import test  # pytest must not take this for one of its own
from phtrans_monai.base.files import read_json
from phtrans_monai.cli import app


def phtrans(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_held_out_cases_are_scored_and_compared_under_the_users_names(trained, balls, tmp_path):
    (table := tmp_path / "sites.csv").write_text("case,site\n" + "".join(f"ball{n},north\n" for n in range(6)))
    phtrans("test", trained, "--groups", table)
    summary = read_json(trained / "eval/held_out/metrics.json")
    (case,) = summary["subgroups"]["site"]["north"]["cases"]
    assert (summary["model"], summary["trained_on"]) == ("trained", []) and summary["mean"]["dice"] > 0.5
    assert summary["cases"][case]["source"] == str(balls / f"images/{case}.nii.gz")
    assert test(trained)["mean"] == summary["mean"]

    phtrans("evaluate", balls / "labels", balls, "--output", tmp_path / "lr=1", "--bundle", trained)
    phtrans("compare", f"Our model={trained}", tmp_path / "lr=1", "--output", tmp_path)
    differences = read_json(tmp_path / "comparison.json")["differences"]
    assert differences["lr=1"]["mean"]["dice"]["difference"] == pytest.approx(1 - summary["mean"]["dice"])
    assert "| Our model |" in (tmp_path / "comparison.md").read_text("utf-8")


def test_help_shows_no_raw_types():
    commands = re.findall(r"^  ([a-z-]+)  ", phtrans("--help").partition("Commands:")[2], re.MULTILINE)
    assert {"test", "evaluate", "compare", "predict"} < set(commands)
    for command in commands:
        assert not re.search(r"<\w+[\[>]|list\[", phtrans(command, "--help"))
    assert "compare RUNS... [OPTIONS]" in phtrans("compare", "--help")
