import json
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from PIL import Image

from phtrans_monai import UserError, check
from phtrans_monai.datasets import facts
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.files import write_segmentation

NOISE = np.random.default_rng(0).integers(200, size=(40, 40, 36)).astype(np.int16)


@pytest.fixture
def data(tmp_path, make_balls):
    return make_balls(tmp_path / "data", cases=8, shape=NOISE.shape)


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def test_every_problem_is_listed_in_one_pass(data, save, tmp_path):
    (data / "labels/ball0.nii.gz").rename(data / "labels/other.nii.gz")
    for kind in ("images", "labels"):
        (data / kind / "ball1.nii.gz").write_text("cut")
    save(data / "labels/ball2.nii.gz", voxels(data / "labels/ball2.nii.gz"), np.diag([2, 2, 2, 1]))
    save(data / "labels/ball3.nii.gz", NOISE)
    save(data / "images/ball4.nii.gz", np.stack([NOISE, NOISE], axis=-1))
    (data / "dataset.json").write_text("{")
    with pytest.raises(UserError, match=r"^8 problem") as error:
        check(data, tmp_path / "out")
    problems = str(error.value).replace(str(data), "").replace("\\", "/").split("\n- ")[1:]
    expected = [
        ("without a label", "images/ball0"),
        ("without an image", "labels/other"),
        ("as JSON", "dataset.json"),
        ("Cannot read", "images/ball1"),
        ("Cannot read", "labels/ball1"),
        ("not on the grid", "labels/ball2"),
        ("2 channel(s)", "images/ball4"),
        ("hold images", "labels/ball3"),
    ]
    for problem, (cause, file) in zip(problems, expected, strict=True):
        assert cause in problem and file in problem
    assert (tmp_path / "out/overlays.png").exists()


def test_remarks_do_not_block(data, save, capsys):
    description = {"labels": {"background": 0, "ball": 1, "ghost": 5, "ignore": 9}, "channel_names": {"0": "CT"}}
    (data / "dataset.json").write_text(json.dumps(description))
    save(data / "labels/ball0.nii.gz", np.full_like(NOISE, 9))
    save(data / "images/ball1.nii.gz", NOISE)
    for kind in ("images", "labels"):
        save(data / kind / "ball2.nii.gz", voxels(data / kind / "ball2.nii.gz"), np.diag([9, 9, 9, 1]))
    validate_dataset(read_dataset(data))
    notes = capsys.readouterr().err.split("Note: ")[1:]
    expected = {"no foreground": "ball0", "cannot learn": "ghost", "value(s) 2,": "ball1"}
    expected |= {"Hounsfield": "ball1", "far from the usual": "ball2"}
    for note, (cause, subject) in zip(notes, expected.items(), strict=True):
        assert cause in note and subject in note


def test_a_training_image_among_the_test_cases_is_found_in_any_axis_order(data):
    for kind in ("images", "labels"):
        (data / f"{kind}Ts").mkdir()
        turned = nibabel.load(data / kind / "ball3.nii.gz").as_reoriented([[2, -1], [0, 1], [1, -1]])
        nibabel.save(turned, data / f"{kind}Ts/new.nii")
    with pytest.raises(UserError, match=r"(?s)both sides.*ball3\.nii\.gz \(train\) = .*new\.nii \(test\)"):
        validate_dataset(read_dataset(data))


def test_only_changed_files_are_read_again(data, save, tmp_path, monkeypatch):
    validate_dataset(read_dataset(data), tmp_path / "cache")
    measure, read = facts.measure, []
    monkeypatch.setattr(facts, "measure", lambda case: read.append(case.id) or measure(case))
    validate_dataset(read_dataset(data), tmp_path / "cache")
    save(data / "labels/ball5.nii.gz", NOISE[1:])
    with pytest.raises(UserError, match="not on the grid"):
        validate_dataset(read_dataset(data), tmp_path / "cache")
    assert read == ["ball5"]


def test_instance_masks_are_named_as_such(shared, tmp_path):
    for name, kind in (("img2d", "images"), ("mask2d", "masks")):
        (tmp_path / kind).mkdir()
        shutil.copy(shared / f"data/formats/stardist/{name}.tif", tmp_path / kind / "a.tif")
    with pytest.raises(UserError, match=r"(?s)instance masks.*a\.tif"):
        validate_dataset(read_dataset(tmp_path))


def test_segments_that_were_drawn_in_another_order_are_numbered_by_name(tmp_path, save):
    drawn = np.uint8(NOISE // 70)
    for case, names in (("a", {1: "liver", 2: "spleen"}), ("b", {1: "Spleen", 2: "Liver"})):
        write_segmentation(
            tmp_path / f"{case}.seg.nrrd", drawn, save(tmp_path / f"{case}.nii", NOISE + ord(case)), names
        )
    dataset = validate_dataset(read_dataset(tmp_path))
    assert dataset.label_names == {1: "liver", 2: "spleen"}
    a, b = (case.read()[1].data[0] for case in dataset.cases)
    assert (a == drawn).all() and (b == np.array([0, 2, 1])[drawn]).all()


def test_two_names_for_one_value_are_refused_until_the_user_merges_them(tmp_path, save):
    for case, name in (("a", "liver"), ("b", "Leber")):
        scan = save(tmp_path / f"{case}.nii", NOISE + ord(case))
        write_segmentation(tmp_path / f"{case}.seg.nrrd", np.uint8(NOISE > 99), scan, {1: name})
    with pytest.raises(UserError, match=r"(?s)disagree.*--class.*'liver' is 1 in .*'Leber' is 1 in"):
        validate_dataset(read_dataset(tmp_path))
    merged = validate_dataset(read_dataset(tmp_path, layout={"classes": {"liver": ["liver", "Leber"]}}))
    assert [case.facts.volumes for case in merged.cases] == [{1: (NOISE > 99).sum()}] * 2


def test_segments_take_their_values_from_dataset_json(tmp_path, save):
    write_segmentation(tmp_path / "a.seg.nrrd", np.uint8(NOISE > 99), save(tmp_path / "a.nii", NOISE), {1: "Spleen"})
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "spleen": 2}}))
    assert (read_dataset(tmp_path).cases[0].read()[1].data[0] == 2 * (NOISE > 99)).all()


def test_masks_of_1_and_of_255_are_not_taken_for_two_classes_and_inverted_ones_are_noted(tmp_path, save, capsys):
    inside = np.pad(np.ones((4, 4, 4), np.uint8), 2)
    for index, labels in enumerate([inside, 255 * inside, 1 - inside]):
        save(tmp_path / f"{index}.nii", NOISE[:8, :8, :8] + index)
        save(tmp_path / f"{index}_seg.nii", labels)
    with pytest.raises(UserError, match=r"(?s)different values.*1 in .*255 in .*1_seg"):
        validate_dataset(read_dataset(tmp_path))
    assert capsys.readouterr().err.endswith(f"background, make it 0.\n  {tmp_path / '2_seg.nii'}\n")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "benign": 1, "malignant": 255}}))
    validate_dataset(read_dataset(tmp_path))


def test_masks_of_different_colours_are_not_merged_into_one_class(tmp_path):
    for name, colour in (("a", [255, 0, 0]), ("b", [0, 255, 0])):
        Image.fromarray(np.uint8(NOISE[..., :3] + ord(name) % 2)).save(tmp_path / f"{name}.png")
        Image.fromarray(np.uint8(colour) * (NOISE[..., :1] > 99)).save(tmp_path / f"{name}_mask.png")
    with pytest.raises(UserError, match=r"(?s)disagree.*\(255, 0, 0\).*\(0, 255, 0\)"):
        validate_dataset(read_dataset(tmp_path))


def test_checking_needs_no_torch(tmp_path, make_balls):
    program = "import sys, phtrans_monai; phtrans_monai.check(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, make_balls(tmp_path / "data", cases=2), tmp_path], check=True)
    assert (tmp_path / "overlays.png").exists()
