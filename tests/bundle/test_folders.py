"""Segmenting a folder: what is done again, what is kept, and what is written on request."""

import csv
import os
import shutil
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import SimpleITK
import torch
from ignite.engine import Events
from PIL import Image
from torch.nn import functional

import phtrans_monai as p


def read(path):
    return np.asarray(nibabel.load(path).dataobj)


def written(folder):
    return {path.name: path.stat().st_ino for path in folder.glob("*.nii.gz")}


@pytest.fixture
def scans(balls, tmp_path):
    return shutil.copytree(balls / "images", tmp_path / "scans")


@pytest.fixture(scope="module")
def model(trained_once):
    return p.Segmenter(trained_once)


def test_a_second_run_does_only_what_is_missing_or_stale(trained, scans, tmp_path):
    def redone(**settings):
        before = {path: path.stat().st_mtime_ns for path in out.glob("*.nii.gz")}
        p.predict(trained, scans, out, **settings)
        return "".join(sorted(m.name[4] for m in out.glob("*.nii.gz") if before.get(m) != m.stat().st_mtime_ns))

    out = tmp_path / "out"
    assert redone() == "012345"
    (out / "ball1.nii.gz").unlink()
    shutil.copy(scans / "ball0.nii.gz", scans / "ball3.nii.gz")
    os.utime(scans / "ball4.nii.gz")
    assert redone() == "13"
    scans = scans.rename(tmp_path / "moved")
    assert redone() == ""
    assert redone(fast=True) == redone(fast=True, redo=True) == "012345"
    p.train(trained, epochs=3, steps_per_epoch=20)
    assert redone(fast=True) == "012345"


def test_namesakes_both_get_a_mask_and_never_replace_each_other(model, scans, tmp_path):
    for index, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        shutil.copy(scans / f"ball{index}.nii.gz", tmp_path / folder / "ct.nii.gz")
    model.predict([tmp_path / "a", tmp_path / "b"], tmp_path / "both")
    for index, folder in enumerate("ab"):
        assert np.array_equal(read(tmp_path / f"both/{folder}_ct.nii.gz"), model(scans / f"ball{index}.nii.gz"))
    model.predict(tmp_path / "a", tmp_path / "out")
    with pytest.raises(p.UserError, match="mask of another scan"):
        model.predict(tmp_path / "b", tmp_path / "out")
    assert np.array_equal(read(tmp_path / "out/ct.nii.gz"), model(scans / "ball0.nii.gz"))


def test_a_loaded_model_runs_the_configs_handlers_and_reads_its_weights_once(trained, scans, tmp_path):
    seen = []
    handler = SimpleNamespace(attach=lambda engine: engine.on(Events.ITERATION_COMPLETED)(lambda: seen.append(1)))
    model = p.Segmenter(trained, handlers=[handler])
    (trained / "models/model.pt").unlink()
    for index in range(2):
        model.predict(scans / f"ball{index}.nii.gz", tmp_path / str(index))
        assert (len(seen), list(written(tmp_path / str(index)))) == (index + 1, [f"ball{index}.nii.gz"])


def test_ranks_share_the_scans(model, scans, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    for rank, expected in enumerate(["04", "0145", "01245", "012345"]):
        monkeypatch.setenv("RANK", str(rank))
        model.predict(scans, tmp_path / "out")
        assert "".join(sorted(name[4] for name in written(tmp_path / "out"))) == expected


def test_each_frame_of_a_series_is_segmented(trained, model, scans, save, tmp_path):
    frames = [read(scans / f"ball{index}.nii.gz") * (index + 1) for index in range(3)]
    series = save(tmp_path / "cine.nii.gz", np.stack(frames, -1))
    p.predict(trained, series, tmp_path / "out", volumes=True)
    expected = np.stack([model(frame, np.eye(4)) for frame in frames], -1)
    assert (read(tmp_path / "out/cine.nii.gz") != expected).mean() < 1e-4 < expected.mean()
    assert "cine_frame03" in (tmp_path / "out/volumes.csv").read_text()
    own = save(tmp_path / "out/probabilities/cine_frame02.nii.gz", frames[0])
    with pytest.raises(p.UserError, match="would overwrite"):
        p.predict(trained, series, tmp_path / "out", probabilities=True)
    assert np.array_equal(read(own), frames[0])


def test_probabilities_volumes_overlay_and_slicer_file(trained, scans, save, tmp_path):
    affine = np.array([[0, -1.5, 0, 9], [1.2, 0, 0, -4], [0, 0, 0.8, 2], [0, 0, 0, 1]])
    scan, out = save(tmp_path / "=x.nii.gz", np.pad(read(scans / "ball0.nii.gz"), 2), affine), tmp_path / "out"
    p.predict(trained, scan, tmp_path / "plain")
    p.predict(trained, scan, out, probabilities=True, volumes=True, overlay=True, slicer=True)
    mask, maps = read(out / "=x.nii.gz"), nibabel.load(out / "probabilities/=x.nii.gz")
    assert np.array_equal(mask, read(tmp_path / "plain/=x.nii.gz")) and mask.any()
    np.testing.assert_allclose(maps.affine, affine, atol=1e-6)
    np.testing.assert_allclose(maps.get_fdata().sum(-1), 1, atol=1e-5)
    assert (maps.get_fdata().argmax(-1) != mask).mean() < 1e-3
    header, row = csv.reader((out / "volumes.csv").read_text().splitlines())
    assert header == ["case", "label 1 (ml)", "label 2 (ml)", "source"] and (row[0], row[3]) == ("'=x", str(scan))
    assert list(map(float, row[1:3])) == pytest.approx([(mask == v).sum() * 1.44e-3 for v in (1, 2)], abs=1e-4)
    assert np.array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(out / "slicer/=x.seg.nrrd")).T, mask)
    (out / "overlays/=x.png").unlink()
    p.predict(trained, scan, out, probabilities=True, volumes=True, overlay=True, slicer=True)
    assert (out / "overlays/=x.png").exists() and len((out / "volumes.csv").read_text().splitlines()) == 2


def test_missing_rows_come_back_and_dropping_a_flag_redoes_nothing(trained, scans, tmp_path):
    out, table = tmp_path / "out", tmp_path / "out/volumes.csv"
    p.predict(trained, scans, out, volumes=True, probabilities=True)
    whole = table.read_text()
    table.unlink()
    p.predict(trained, scans, out, volumes=True)
    assert table.read_text() == whole and len(whole.splitlines()) == 7
    before = written(out)
    p.predict(trained, scans, out)
    assert written(out) == before and len(written(out / "probabilities")) == 6
    with pytest.raises(p.UserError, match="is a file"):
        p.predict(trained, scans, table, volumes=True)


def test_a_new_mask_takes_our_old_extras_away_and_nobody_elses(trained, scans, save, tmp_path):
    out, changed, kept = tmp_path / "out", scans / "ball0.nii.gz", scans / "ball1.nii.gz"
    save(changed, np.stack([read(changed)] * 2, -1))
    p.predict(trained, [changed, kept], out, probabilities=True, volumes=True, overlay=True, slicer=True)
    Image.new("L", (2, 2)).save(out / "overlays/ball0.png")
    (out / "cup_to_disc.csv").write_text("case,my grade\nball0,3\n")
    shutil.copy(scans / "ball2.nii.gz", changed)
    p.predict(trained, [changed, kept], out)
    assert sorted(path.name for path in out.glob("*/*")) == ["ball0.png", "ball1.nii.gz", "ball1.png", "ball1.seg.nrrd"]
    assert [row[:5] for row in (out / "volumes.csv").read_text().splitlines()] == ["case,", "ball1"]
    assert (out / "cup_to_disc.csv").read_text() == "case,my grade\nball0,3\n"
    with pytest.raises(p.UserError, match=r"would overwrite .*ball0\.png"):
        p.predict(trained, changed, out, overlay=True)


def test_an_ensemble_is_the_mean_of_its_models(trained, planned, scans, tmp_path):
    def probabilities(bundle, **settings):
        p.predict(bundle, scans / "ball0.nii.gz", tmp_path / "out", probabilities=True, **settings)
        return read(tmp_path / "out/probabilities/ball0.nii.gz")

    for fold in (0, 3):
        p.train(planned, epochs=1, steps_per_epoch=2, fold=fold, spacing=[1 + fold / 3] * 3)
    singles = [probabilities(planned, fold=0), probabilities(planned, fold=3), probabilities(trained)]
    np.testing.assert_allclose(probabilities(planned), np.mean(singles[:2], 0), atol=1e-5)
    np.testing.assert_allclose(probabilities(trained, ensemble=[planned]), np.mean(singles, 0), atol=1e-5)
    with pytest.raises(p.UserError, match="holds no folds"):
        probabilities(trained, all_folds=True)


def test_the_api_gives_the_plain_networks_labels_for_files_and_arrays(model, scans):
    image = nibabel.load(scans / "ball0.nii.gz")
    x = torch.from_numpy(image.get_fdata(dtype="f4")).flip(0).permute(2, 1, 0)[None, None]
    assert list(x.shape[2:]) <= model.setting("patch_size")
    before = [(want - have) // 2 for have, want in zip(x.shape[2:], model.setting("patch_size"), strict=True)]
    logits = model.network(functional.pad((x - x.mean()) / x.std(), [n for n in before[::-1] for _ in "ab"]))
    inner = [slice(n, n + have) for n, have in zip(before, x.shape[2:], strict=True)]
    expected = logits[0, :, *inner].argmax(0).permute(2, 1, 0).flip(0).numpy()
    assert (model(scans / "ball0.nii.gz") != expected).mean() < 5e-3
    assert np.array_equal(model(image.get_fdata(), image.affine), model(scans / "ball0.nii.gz"))
    with pytest.raises(p.UserError, match="affine"):
        model(image.get_fdata())


def test_an_unfamiliar_spacing_is_said(model, scans, capsys):
    model(read(scans / "ball0.nii.gz"), np.diag([1.2, 1.2, 1.2, 1]))
    assert not capsys.readouterr().err
    model(read(scans / "ball0.nii.gz"), np.diag([0.1, 0.1, 0.1, 1]))
    assert "far from the training scans' 1 × 1 × 1" in capsys.readouterr().err
