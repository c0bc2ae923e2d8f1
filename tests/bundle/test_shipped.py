import json
import runpy
import shutil

import jsonschema
import monai.bundle
import nibabel
import numpy as np
import pytest
import torch

import phtrans_monai as p
from phtrans_monai.bundle.recipes import recipe_names
from phtrans_monai.bundle.writer import write_shipped_bundles

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
every_bundle = pytest.mark.parametrize("name", recipe_names())


def config(bundle, name):
    return str(bundle / "configs" / f"{name}.json")


def shrunk(name):
    """Overrides for a tiny network on a coarse grid."""
    patch = (
        {"patch_size": [32, 32], "spacing": [None, 10, 10]}
        if "2d" in name
        else {"patch_size": [8, 32, 32], "spacing": [20, 10, 10]}
    )
    widths = {"network_def#embed_dim": 6, "pretrained": False} if "swin" in name else {"network_def#channels": [4] * 6}
    return {**patch, **widths, "network_def#heads": [1] * 4, "batch_size": 2, "epochs": 1, "steps_per_epoch": 2}


def test_the_committed_bundles_are_the_writers_output(shipped, tmp_path):
    write_shipped_bundles(tmp_path)
    written, committed = (
        {path.relative_to(root): path.read_text() for part in ("configs", "docs") for path in root.glob(f"**/{part}/*")}
        for root in (tmp_path, shipped)
    )
    assert len(written) == (11 + 1) * 7  # one holds a finder
    assert written == committed, "run `make bundles`"


@every_bundle
def test_metadata_meets_the_model_zoos_schema(shipped, shared, name):
    schema = json.loads((shared / "data/meta_schema_20240725.json").read_text())
    jsonschema.validate(json.loads((shipped / name / "configs/metadata.json").read_text()), schema)


@pytest.mark.parametrize(
    ("name", "count"),  # These are counts of the authors' code or, without it, of our own reading of the paper.
    [
        ("phtrans_bcv", 36_432_636 - 2 * 4368),  # The two coarsest heads have no weight in the loss.
        ("phtrans_acdc", 35_696_700 - 2 * 1248),
        ("swin_unet2d_bcv", 27_168_900),
        ("biunet_isic2018", 28_101_250),
        ("axial_transunet_kvasir", 15_704_561),
        ("pdau_net_drishti", 9_393_530),
    ],
)
def test_paper_bundles_keep_their_parameter_counts(shipped, name, count):
    parser = monai.bundle.ConfigParser(json.loads((shipped / name / "configs/inference.json").read_text()))
    with torch.device("meta"):
        assert sum(weight.numel() for weight in parser.get_parsed_content("network_def").parameters()) == count


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in recipe_names() if name.endswith(("bcv", "acdc"))])
def test_each_bundle_trains_predicts_and_evaluates(shipped, request, phantoms, tmp_path, name):
    bundle = shutil.copytree(shipped / name / "configs", tmp_path / name / "configs").parent
    data = phantoms if "bcv" in name else request.getfixturevalue("shared") / "data/ACDC"
    scan = next(data.rglob("img0001.nii.gz" if "bcv" in name else "patient002_frame01.nii.gz"))
    monai.bundle.run("training", config_file=config(bundle, "train"), dataset_dir=str(data), **shrunk(name))
    monai.bundle.run("inference", config_file=config(bundle, "inference"), dataset_dir=str(scan))
    monai.bundle.run(
        "evaluation", config_file=[config(bundle, "train"), config(bundle, "evaluate")], dataset_dir=str(data)
    )

    mask, source = nibabel.load(bundle / "eval/predictions" / scan.name), nibabel.load(scan)
    assert (mask.shape, mask.header.get_zooms()) == (source.shape, source.header.get_zooms())
    np.testing.assert_array_equal(mask.affine, source.affine)
    np.testing.assert_array_equal(mask.dataobj, nibabel.load(bundle / "eval/held_out" / scan.name).dataobj)
    scores = json.loads((bundle / "eval/held_out/metrics.json").read_text())
    assert len(scores["cases"]) == (12 if "bcv" in name else 10)


@pytest.mark.slow
def test_monais_own_command(shipped, phantoms, command, tmp_path):
    bundle = shutil.copytree(shipped / "phtrans_bcv/configs", tmp_path / "bundle/configs").parent
    training = "-m", "monai.bundle", "run", "training", "--config_file", config(bundle, "train")
    for flags, words in [([], ["synapse.org", "phtrans demo"]), (["--epoch", 1], ["'epoch'", "'epochs'"])]:
        code, output = command(*training, *flags)
        assert code == 1 and all(word in output for word in words) and "Traceback" not in output, output

    flags = [text for key, value in shrunk("phtrans_bcv").items() for text in (f"--{key}", value)]
    code, output = command(*training, "--dataset_dir", phantoms, "--amp", "false", *flags)
    assert code == 0, output
    assert (bundle / "models/model.pt").exists() and not any((tmp_path / "cwd").iterdir())

    (tmp_path / "broken.nii.gz").write_text("not a scan")
    inference = "-m", "monai.bundle", "run", "--config_file", config(bundle, "inference")
    code, output = command(*inference, "--dataset_dir", tmp_path / "broken.nii.gz")
    assert code == 1 and "broken.nii.gz as NIfTI" in output and "Traceback" not in output, output


@pytest.mark.slow
def test_imported_weights_need_statistics_and_then_predict(shipped, phantoms, tmp_path):
    bundle = shutil.copytree(shipped / "phtrans_bcv/configs", tmp_path / "bundle/configs").parent
    tiny = {"spacing": [20, 10, 10], "patch_size": [8, 32, 32]}
    for name in ("train", "inference"):
        content = json.loads((bundle / f"configs/{name}.json").read_text()) | tiny
        content["network_def"] |= {"channels": [4] * 6, "heads": [1] * 4}
        (bundle / f"configs/{name}.json").write_text(json.dumps(content))
    parser = monai.bundle.ConfigParser(content)
    parser["network_def#input_projection"] = True
    torch.save({"state_dict": parser.get_parsed_content("network_def").state_dict()}, tmp_path / "april.model")
    scan = next(phantoms.rglob("img0001.nii.gz"))

    p.import_weights(tmp_path / "april.model", bundle)
    with pytest.raises(p.UserError, match="--data"):
        p.predict(bundle, scan, tmp_path / "out")
    p.import_weights(tmp_path / "april.model", bundle, phantoms)
    p.predict(bundle, scan, tmp_path / "out")
    assert nibabel.load(tmp_path / "out" / scan.name).shape == nibabel.load(scan).shape
    with pytest.raises(p.UserError, match="would replace"):
        p.train(bundle, dataset_dir=phantoms)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixture", "name"), [("phtrans_bcv_2022_04", "phtrans_bcv"), ("swin_unet_tiny", "swin_unet2d_bcv")]
)
def test_the_authors_checkpoints_fit_their_bundles(shipped, shared, phantoms, tmp_path, fixture, name):
    bundle = shutil.copytree(shipped / name / "configs", tmp_path / "bundle/configs").parent
    state = runpy.run_path(str(shared / "parity/weights.py"))["state_dict"](fixture)
    torch.save({"state_dict": {key: torch.from_numpy(array) for key, array in state.items()}}, tmp_path / "authors.pth")
    p.import_weights(tmp_path / "authors.pth", bundle, phantoms)
    workflow = monai.bundle.ConfigWorkflow(config(bundle, "inference"))
    workflow.initialize()
    classifier = workflow.parser.get_parsed_content("network").classifiers.levels[0]
    np.testing.assert_array_equal(classifier.weight.detach(), list(state.values())[-1])
