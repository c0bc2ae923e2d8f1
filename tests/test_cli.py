import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from phtrans_monai.cli import main
from phtrans_monai.datasets.layouts import read_dataset


@pytest.fixture
def run(monkeypatch):
    """Run `phtrans`, or a script of data_prep, and return what it gave to `sys.exit`."""

    def run(first, *arguments):
        script = Path(__file__).parents[1] / "data_prep" / first
        monkeypatch.setattr(sys, "argv", ["phtrans", *([] if script.is_file() else [first]), *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(script), run_name="__main__") if script.is_file() else main()
        return stop.value.code

    return run


def test_plan_train_predict_evaluate(run, make_balls, tmp_path):
    data, bundle, masks = make_balls(tmp_path / "data"), tmp_path / "bundle", tmp_path / "masks"
    assert run("plan", data, "--output", bundle, "--minutes", 0.1) == 0
    assert run("train", bundle, "--epochs", 1, "--set", "steps_per_epoch=30", "--set", "learning_rate=5e-3") == 0
    assert run("predict", bundle, data / "images", "--output", masks) == 0
    assert run("evaluate", masks, data, "--output", tmp_path, "--bundle", bundle) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["mean"]["dice"] > 0.8


def test_mistakes_exit_with_1(run, tmp_path):
    assert run("train", tmp_path, "--epoch", 1) == 1
    assert "is not a bundle" in run("train", tmp_path)
    assert "Did you mean 'swin_unet'" in run("plan", tmp_path, "--output", tmp_path / "b", "--network", "swinunet")


def test_help_and_scoring_do_not_wait_for_torch():
    program = "import sys, phtrans_monai.cli, phtrans_monai as p; p.evaluate; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_the_data_prep_scripts(run, make_balls, tmp_path, capsys):
    data, converted, bundle = make_balls(tmp_path / "data", channels=2), tmp_path / "nnunet", tmp_path / "bundle"
    assert run("convert.py", data, converted) == 0
    assert [path.name for path in read_dataset(converted).cases[0].images] == ["ball0_0000.nii.gz", "ball0_0001.nii.gz"]
    assert run("fingerprint.py", converted) == 0
    assert json.loads(capsys.readouterr().out)["median_shape"] == [16, 18, 20]
    assert run("plan.py", converted, "--output", bundle, "--minutes", 0.1) == 0
    assert run("preprocess.py", bundle) == 0
    assert len(list(bundle.glob("cache/*/image.npy"))) == 6 and not (bundle / "models").exists()


@pytest.mark.slow
def test_the_demo(run, tmp_path, capsys):
    assert run("demo", "--output", tmp_path) == 0
    assert "synthetic" in capsys.readouterr().err
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["mean"]["dice"] >= 0.85
    assert (tmp_path / "overlay.png").read_bytes().startswith(b"\x89PNG")
