import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from ignite.engine import Events
from PIL import Image

import phtrans_monai as p
from phtrans_monai.base.configs import as_text
from phtrans_monai.bundle.export.terms import data_terms, write_terms
from phtrans_monai.models.migrations import NAMES_DIGEST
from phtrans_monai.models.record import Record
from phtrans_monai.settings.workflow import Workflow

from .helpers import config, edit, evaluated, found_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:.*torch.jit")]


def test_names_reach_the_metadata_and_the_card_as_text(trained, quickly, tmp_path):
    names = {"0": "background", "1": as_text("Müller's #1"), "2": as_text("% fat")}
    edit(trained, "inference", labels=names)
    metadata = json.loads(Path(config(trained, "metadata")).read_text())
    metadata["network_data_format"]["inputs"]["image"] |= {"modality": "MRI", "channel_def": {"0": "T2 <b>"}}
    edit(trained, "metadata", **metadata)
    bundle = quickly(trained, tmp_path / "out")

    for path in bundle.rglob("*.json"):  # as the zoo's pretty-format-json hook would leave them
        assert path.read_text("ascii") == json.dumps(json.loads(path.read_text()), indent=4) + "\n"
    tensors = json.loads(Path(config(bundle, "metadata")).read_text())["network_data_format"]
    assert tensors["inputs"]["image"].items() >= {"modality": "MRI", "channel_def": {"0": "T2 <b>"}}.items()
    assert tensors["outputs"]["pred"]["channel_def"]["1"] == "Müller's #1"
    assert p.Segmenter(bundle).labels == {0: "background", 1: "Müller's #1", 2: "% fat"}
    card = (bundle / "docs/README.md").read_text("utf-8")
    assert "| Modality | MRI |" in card and "T2 &lt;b&gt;" in card and "## References" in card


def test_the_card_has_the_scores_of_these_weights(trained, quickly, tmp_path):
    scores = evaluated(trained, fast=True)
    first = quickly(trained, tmp_path / "first")
    assert f"| Mean | {scores['mean']['dice']:.4f} |" in (first / "docs/README.md").read_text()
    assert "made with `fast=True`, `mirror=False`, `overlap=" in (first / "docs/README.md").read_text()
    assert found_in(first / "docs", scores["cases"]) == []
    assert Image.open(first / "docs/curves.png").width > 500

    p.train(trained, epochs=3, steps_per_epoch=20)
    (trained / "eval/held_out/metrics.json").touch()
    dice = json.loads((trained / "models/resolved.json").read_text())["validation_dice"]
    card = (quickly(trained, tmp_path / "second") / "docs/README.md").read_text()
    assert f"was {dice:.4f}" in card and "| Mean |" not in card


def test_an_unfinished_extension_stays_off_the_card(trained, quickly, tmp_path):
    workflow = Workflow(trained, ["train"], {"epochs": 50, "steps_per_epoch": 1})
    workflow.initialize()
    trainer = workflow.trainer
    trainer.add_event_handler(Events.EPOCH_COMPLETED, trainer.terminate)
    trainer.run()
    bundle = quickly(trained, tmp_path / "out")
    last = [json.loads((folder / "models/history.json").read_text())[-1]["step"] for folder in (trained, bundle)]
    assert last == [41, 40] and "trained for 40 steps" in (bundle / "docs/README.md").read_text()


def terms(bundle):
    return (bundle / "docs/data_license.txt").read_text()


def test_the_licence_outlives_the_data_folder(planned, balls, quickly, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    (data / "dataset.json").write_text('{"licence": "CC BY-NC 4.0", "reference": "Ward 7 [x](y)"}')
    p.train(planned, dataset_dir=data, epochs=1, steps_per_epoch=1)
    shutil.rmtree(data)
    bundle = quickly(planned, tmp_path / "first")
    assert "Credit: Ward 7 [x](y)\nLicence: CC BY-NC 4.0\n" in terms(bundle) and "not stated" not in terms(bundle)
    card = (bundle / "docs/README.md").read_text()
    assert "| Licence | CC BY-NC 4.0 |" in card and "- Ward 7 &#91;x](y)" in card
    assert terms(quickly(bundle, tmp_path / "second")) == terms(bundle)
    (planned / "docs/data_license.txt").write_text("Ours.")
    assert terms(quickly(planned, tmp_path / "third")) == "Ours.\n\nCredit: Ward 7 [x](y)\nLicence: CC BY-NC 4.0\n"


def test_the_licence_of_format_1_is_looked_up_in_the_data(trained, tmp_path):
    def written():
        write_terms(tmp_path, trained, data_terms(trained, [record]))
        return terms(tmp_path)

    record, data = Record.load(trained / "models"), tmp_path / "$data #1"
    assert "not stated" in written()
    record = replace(record, cases=NAMES_DIGEST + "0123")
    edit(trained, "train", dataset_dir=as_text(str(data)))
    assert "could not be looked up" in written() and "not stated" not in written()
    data.mkdir()
    for description, words in [("{}", "Licence: not stated"), ('{"license": "CC BY-NC"}', "Licence: CC BY-NC")]:
        (data / "dataset.json").write_text(description)
        assert words in written()
