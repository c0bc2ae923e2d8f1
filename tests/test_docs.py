"""Each page's commands and Python, in order, on a small data set under the names that the pages use."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import phtrans_monai as p
from phtrans_monai.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install, upload, run for many minutes, or need a file or hardware that their own tests stand in for.
NOT_RUN = re.compile(r"^(make|pip|python3|pytest|torchrun|python benchmarks)|phtrans demo|import-|push_to_hf")


@pytest.fixture(scope="module")
def files(tmp_path_factory, make_balls):
    folder = tmp_path_factory.mktemp("docs")
    data = make_balls(folder / "DATA")
    shutil.copytree(data / "images", folder / "SCANS")
    shutil.copy(data / "images/ball0.nii.gz", folder / "scan.nii.gz")
    bundle = p.plan(data, folder / "BUNDLE", minutes=0.1, device="cpu")
    shutil.copytree(bundle, folder / "bundles/phtrans_bcv")
    for place in (folder, folder / "bundles/phtrans_bcv"):
        shutil.copytree(data, place / "RawData")
    shutil.copytree(folder / "SCANS", folder / "bundles/phtrans_bcv/SCANS")
    p.train(bundle, epochs=1, steps_per_epoch=10)
    return folder


def run(line):
    program, *words = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*words)
    elif program == "phtrans":
        brief = ["--epochs", "1", "--set", "steps_per_epoch=2"] * (words[0] in ("train", "cross-validate"))
        result = CliRunner().invoke(app, words + brief, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    else:
        assert program == "python"
        brief = ["--epochs", "1", "--steps_per_epoch", "2"] * ("training" in words)
        done = subprocess.run([sys.executable, *words, *brief], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a bundle adds its folder
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        for step in code.replace("\\\n", "").splitlines() if language == "sh" else [code]:
            if NOT_RUN.search(step):
                continue
            if language == "sh":
                run(step)
            else:
                exec(step.replace(".train(bundle", ".train(bundle, epochs=1, steps_per_epoch=2"), names)
    sys.modules.pop("scripts", None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
