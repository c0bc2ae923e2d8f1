"""Settings and data as whole jobs meet them: what was given counts, and nothing changed goes unnoticed."""

import json
import shutil

import monai.bundle
import nibabel
import numpy as np
import pytest
import torch

import phtrans_monai as p
from phtrans_monai.settings.workflow import plain_errors

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def config(bundle, name):
    return str(bundle / "configs" / f"{name}.json")


def edit(bundle, name, **values):
    path = bundle / "configs" / f"{name}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_a_flag_or_an_overlay_counts_even_if_it_equals_the_files_value(planned, trained_once, tmp_path, capsys):
    def rate(*overlays, **flags):
        files = [config(planned, "train"), *map(str, overlays)]
        workflow = monai.bundle.create_workflow(config_file=files, init_from=str(trained_once), **flags)
        workflow.initialize()  # A host may do so twice.
        return workflow.parser["learning_rate"]

    own = json.loads((planned / "configs/train.json").read_text())["learning_rate"]
    (tmp_path / "mine.json").write_text(json.dumps({"learning_rate": own}))
    assert rate(learning_rate=own) == rate(tmp_path / "mine.json") == own > 0.001
    assert "`learning_rate`" not in capsys.readouterr().err
    assert rate() == 0.001 and "Using `learning_rate` = 0.001" in capsys.readouterr().err


def test_a_label_may_be_renamed_and_prediction_needs_no_other_config(trained, balls, tmp_path):
    edit(trained, "inference", labels={"0": "background", "1": "shell", "2": "core"})
    for name in ("train", "evaluate"):
        (trained / f"configs/{name}.json").unlink()
    p.predict(trained, balls / "images/ball0.nii.gz", tmp_path / "out", volumes=True, overlap=[0.5, 0.25, 0.25])
    assert "shell (ml),core (ml)" in (tmp_path / "out/volumes.csv").read_text()


def test_folds_under_another_root_predict_together_and_share_overrides(planned, trained_once, tiny, tmp_path):
    for fold in (0, 1):
        p.train(planned, **tiny | {"epochs": 1}, fold=fold, bundle_root=tmp_path / "root #1")
    model = p.Segmenter(planned, bundle_root=tmp_path / "root #1", ensemble=trained_once, **{"inferer#overlap": 0.1})
    assert [folder.name for folder in model.ensemble.folders] == ["fold_0", "fold_1", "models"]
    assert [member.inferer.overlap for member in (model, *model.ensemble.others)] == [0.1] * 3


@pytest.mark.parametrize("change", ["swapped labels", "other scan"])
def test_a_resume_notices_changed_data_but_not_moved_data(trained, balls, save, tmp_path, change):
    data = shutil.copytree(balls, tmp_path / "moved")
    cached = sorted(trained.glob("cache/*/"))
    p.train(trained, dataset_dir=data, epochs=2, steps_per_epoch=20)
    assert sorted(trained.glob("cache/*/")) == cached
    case = p.load_split(data, 0.1).having("train")[0]
    path = case.label if change == "swapped labels" else case.images[0]
    voxels = np.asarray(nibabel.load(path).dataobj)
    save(path, np.uint16([0, 2, 1])[voxels] if change == "swapped labels" else voxels[::-1].copy())
    with pytest.raises(p.UserError, match=r"other cases.*plan DATA --from"):
        p.train(trained, dataset_dir=data, epochs=3, steps_per_epoch=20)


def test_one_new_scan_adds_one_entry_to_the_cache(planned, balls, save, tiny, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    p.train(planned, **tiny, dataset_dir=data)
    before = set(planned.glob("cache/*/"))
    for kind in ("images", "labels"):
        voxels = np.asarray(nibabel.load(data / kind / "ball0.nii.gz").dataobj)
        save(data / kind / "new.nii.gz", voxels[::-1].copy(), np.diag([1.3, 1.3, 1.3, 1]))
    shutil.rmtree(planned / "models")
    p.train(planned, **tiny, dataset_dir=data)
    assert len(set(planned.glob("cache/*/")) - before) == 1


def test_a_datalist_expression_decides_the_record_and_the_held_out_cases(planned, balls, tiny, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    [usual] = [case.id for case in p.load_split(data, 0.1).having("validation")]
    other, *rest = sorted({f"ball{case}" for case in range(6)} - {usual})
    entries = {name: {kind: f"{kind}s/{name}.nii.gz" for kind in ("image", "label")} for name in (usual, other, *rest)}
    lists = {"training": [entries[name] for name in (usual, *rest)], "validation": [entries[other]]}
    (data / "list.json").write_text(json.dumps(lists))
    flags = {
        f"{section}#dataset#data": f"$monai.data.load_decathlon_datalist({str(data / 'list.json')!r}, True, '{key}')"
        for section, key in {"train": "training", "validate": "validation"}.items()
    }
    p.train(planned, **tiny, **flags)
    files = [config(planned, "train"), config(planned, "evaluate")]
    with pytest.raises(p.UserError, match=f"has trained on {usual}"), plain_errors():
        monai.bundle.run("evaluation", config_file=files)
    monai.bundle.run("evaluation", config_file=files, **flags)
    assert list(json.loads((planned / "eval/held_out/metrics.json").read_text())["cases"]) == [other]


def test_configs_are_ascii_whatever_the_names_and_paths(make_balls, tmp_path):
    data = make_balls(tmp_path / "Müller", cases=2, values=(1,))
    (data / "dataset.json").write_text(json.dumps({"labels": {"0": "background", "1": "Läsion"}}))
    bundle = p.plan(data, tmp_path / "bundle", minutes=0.1)
    configs = {path.name: path.read_bytes().decode("cp1252") for path in bundle.glob("configs/*")}
    train = json.loads(configs["train.json"])
    assert all(map(str.isascii, configs.values()))
    assert (train["dataset_dir"], train["labels"]["1"]) == (
        str(data),
        "Läsion",
    )


def test_paths_are_text_as_in_any_monai_config(trained, balls, tmp_path):
    p.predict(trained, balls / "images/ball0.nii.gz", "unused", output_dir="$@bundle_root + '/mine'")
    assert (trained / "mine/ball0.nii.gz").exists()


def test_a_rule_without_statistics_resumes_with_those_that_were_measured(planned, tiny):
    flags = tiny | {"intensity": [{"scheme": "ct"}], "any_units": True}
    p.train(planned, **flags | {"epochs": 1})
    p.train(planned, **flags)
    assert p.trained_record(planned / "models").steps == 6


def test_folds_divide_a_list_of_cases(planned, balls, tiny):
    cases = [{kind: str(balls / f"{kind}s/ball{case}.nii.gz") for kind in ("image", "label")} for case in range(6)]
    for fold in (0, 1):
        p.train(planned, **tiny | {"epochs": 1, "train#dataset#data": cases}, fold=fold)
    first, second = (p.trained_record(p.models_folder(planned, fold)).trained_on for fold in (0, 1))
    assert first != second


def test_a_renamed_label_keeps_its_output_in_fine_tuning(planned, tiny, tmp_path, capsys):
    new = shutil.copytree(planned, tmp_path / "new")
    edit(planned, "train", labels={"0": "background", "1": "liver", "2": "tumour"})
    edit(planned, "inference", labels={"0": "background", "1": "liver", "2": "tumour"})
    p.train(planned, **tiny | {"epochs": 1})
    for bundle in (planned, new):
        edit(bundle, "train", labels={"0": "background", "1": "Leber", "2": "tumour"})
    p.train(new, epochs=1, steps_per_epoch=1, patch_size=tiny["patch_size"], init_from=planned)
    assert "had no output for" not in capsys.readouterr().err


def test_an_export_mends_damaged_weights(trained, quickly, tmp_path):
    path = trained / "models/model.pt"
    sound = torch.load(path)
    path.write_bytes(path.read_bytes()[:20_000] + bytes(16_384) + path.read_bytes()[36_384:])
    torch.testing.assert_close(torch.load(quickly(trained, tmp_path / "zoo") / "models/model.pt"), sound)


def test_the_users_patients_outrank_what_names_imply(balls, tiny, tmp_path):
    data = shutil.copytree(balls, tmp_path / "data")
    for path in list(data.glob("*/ball*")):
        path.rename(path.with_name(path.name.replace("ball", "img_slice00")))
    bundle = p.plan(data, tmp_path / "bundle", minutes=0.1, patients=r"\d+")
    p.train(bundle, **tiny)
    assert len(p.test(bundle)["cases"]) == 1
