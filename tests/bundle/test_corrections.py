"""Work that a user has put into a folder of results survives every further run, and so does a kill."""

import csv
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK

import phtrans_monai as p
from phtrans_monai.inference import results, summaries


def read(path):
    if path.suffix == ".nrrd":
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)).T
    return np.asarray(nibabel.load(path).dataobj)


def table(path):
    return {row["case"]: row for row in csv.DictReader(path.read_text().splitlines())}


def correct(path, *, keep_header=True, value=1):
    """Paint a corner, as an editor would, and return the new labels."""
    labels = read(path).copy()
    labels[:3, :3, :3] = value
    if path.suffix == ".nrrd":  # and renumber the segments, as 3D Slicer may
        old = SimpleITK.ReadImage(path)
        new = SimpleITK.GetImageFromArray(np.uint8([0, 2, 1])[labels.T])
        new.CopyInformation(old)
        fields = {key: old.GetMetaData(key) for key in old.GetMetaDataKeys() if key.startswith(("Segment", "Software"))}
        for key, text in (fields | {"Segment0_LabelValue": "2", "Segment1_LabelValue": "1"}).items():
            new.SetMetaData(key, text)
        SimpleITK.WriteImage(new, path)
    else:
        old = nibabel.load(path)
        nibabel.save(nibabel.Nifti1Image(labels, old.affine, old.header if keep_header else None), path)
    return labels


@pytest.fixture(scope="module")
def plain(trained_once):
    return p.Segmenter(trained_once)


@pytest.fixture(scope="module")
def full(trained_once):
    """Another stamp, too."""
    return p.Segmenter(trained_once, overlap=0.3, volumes=True, slicer=True, probabilities=True)


@pytest.fixture
def scans(balls, tmp_path):
    (tmp_path / "scans").mkdir()
    for index in range(2):
        shutil.copy(balls / f"images/ball{index}.nii.gz", tmp_path / "scans")
    return tmp_path / "scans"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("keep_header", [True, False])
def test_a_corrected_mask_is_kept_and_further_results_follow_it(plain, full, scans, out, keep_header, capsys):
    plain.predict(scans, out)
    labels = correct(mask := out / "ball0.nii.gz", keep_header=keep_header)
    saved = mask.read_bytes()
    for _ in range(2):
        full.predict(scans, out)
        assert mask.read_bytes() == saved and np.array_equal(read(out / "slicer/ball0.seg.nrrd"), labels)
        assert float(table(out / "volumes.csv")["ball0"]["label 1 (ml)"]) == (labels == 1).sum() / 1000
        assert "ball0.nii.gz are kept. Other results follow them, but probabilities cannot" in capsys.readouterr().err
    assert [path.name for path in out.glob("probabilities/*")] == ["ball1.nii.gz"]
    assert [row["corrected"] for row in table(out / "quality.csv").values()] == ["", "ball0.nii.gz"]
    mask.unlink()
    full.predict(scans, out)
    assert not read(mask)[0, 0, 0] and not read(out / "slicer/ball0.seg.nrrd")[0, 0, 0]


def test_the_mask_follows_a_corrected_slicer_file_even_under_redo(trained_once, plain, full, scans, out):
    full.predict(scans, out)
    labels = correct(segments := out / "slicer/ball0.seg.nrrd")
    saved = segments.read_bytes()
    p.predict(trained_once, scans, out, redo=True)
    assert segments.read_bytes() == saved and np.array_equal(read(out / "ball0.nii.gz"), labels)
    assert float(table(out / "volumes.csv")["ball0"]["label 1 (ml)"]) == (labels == 1).sum() / 1000
    segments.unlink()
    plain.predict(scans, out)
    assert np.array_equal(read(out / "ball0.nii.gz"), labels)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda out, scans: correct(out / "ball0.nii.gz", value=9), r"label value\(s\) 9"),
        (lambda out, scans: correct(out / "slicer/ball0.seg.nrrd", value=2), "have both been corrected"),
        (lambda out, scans: shutil.copy(scans / "ball1.nii.gz", scans / "ball0.nii.gz"), "for another scan"),
        (lambda out, scans: (out / results.JOURNAL).unlink(), "may hold corrections"),
    ],
)
def test_corrections_that_nothing_can_follow_are_kept_and_named(full, scans, out, spoil, message):
    full.predict(scans, out)
    correct(out / "ball0.nii.gz")
    spoil(out, scans)
    before = {path: path.read_bytes() for path in out.rglob("ball0*")}
    with pytest.raises(p.UserError, match=rf"(?s)1 of 2 .*{message}"):
        full.predict(scans, out)
    assert before == {path: path.read_bytes() for path in out.rglob("ball0*")}
    assert list(table(out / "volumes.csv")) == ["ball1"]
    assert table(out / "quality.csv")["ball0"]["flags"].startswith("Not segmented")


def test_somebodys_own_file_stops_only_its_scan(plain, scans, out, save):
    own = save(out / "ball0.nii.gz", np.ones((2, 2, 2), np.uint8))
    with pytest.raises(p.UserError, match=r"would overwrite .*ball0"):
        plain.predict(scans, out)
    assert read(own).shape == (2, 2, 2) and (out / "ball1.nii.gz").exists()
    (scans / "ball0.nii.gz").unlink()
    plain.predict(scans, out)
    assert list(table(out / "quality.csv")) == ["ball1"]


def test_notes_in_a_table_are_kept(plain, scans, out):
    plain.predict(scans, out)
    noted = (out / "quality.csv").read_text() + "my notes\n"
    (out / "quality.csv").write_text(noted)
    for _ in range(2):
        plain.predict(scans, out)
    assert [path.read_text() for path in out.glob("quality_kept*")] == [noted] and len(table(out / "quality.csv")) == 2


@pytest.mark.parametrize("moves", range(5))
def test_a_run_that_is_killed_at_any_move_is_finished_by_the_next(plain, full, scans, out, moves, monkeypatch):
    plain.predict(scans, out)
    allowed = iter([results._move] * moves)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(results, "_move", lambda *paths: next(allowed, lambda *_: exit())(*paths))
        patch.setattr("phtrans_monai.inference.predictor.write_summaries", lambda folder: None)
        full.predict(scans, out)
    with (out / results.JOURNAL).open("a") as journal:
        journal.write('\n{"result ball0.nii.gz": {"sou')
    full.predict(scans, out)
    assert list(table(out / "volumes.csv")) == ["ball0", "ball1"] and len(list(out.glob("[ps]*/*"))) == 4
    assert not any(row["corrected"] for row in table(out / "quality.csv").values())


def test_each_process_writes_the_tables_once_with_the_rows_of_all(full, balls, out, monkeypatch):
    written, write_csv = [], summaries.write_csv
    monkeypatch.setattr(summaries, "write_csv", lambda path, rows: (written.append(path.name), write_csv(path, rows)))
    late = results.ResultsFolder(out)  # another process, which began before any result was there
    full.predict(balls / "images", out)
    assert written == ["quality.csv", "volumes.csv"]
    summaries.write_summaries(late)
    sources = [Path(row["source"]) for row in table(out / "volumes.csv").values()]
    assert sources == sorted((balls / "images").iterdir())
