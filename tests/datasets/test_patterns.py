import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from phtrans_monai import UserError, find_scans, load_split
from phtrans_monai.datasets.layout import given_layout
from phtrans_monai.datasets.layouts import read_dataset, remembered_layout
from phtrans_monai.datasets.lists import from_lists
from phtrans_monai.images.masks import read_sample_labels

SCAN = np.random.default_rng(0).integers(900, size=(8, 8, 6)).astype(np.int16)
NAMES = ("anna", "bert", "cleo")


def box(start, stop):
    mask = np.zeros(SCAN.shape, np.uint8)
    mask[start:stop, start:stop, 1:5] = 1
    return mask


@pytest.fixture
def make(tmp_path, save):
    def make(scans, masks, cases=NAMES):
        """Each path has {} for the case. `masks` is a list of paths, or maps them to their voxels."""
        masks = masks if isinstance(masks, dict) else dict.fromkeys(masks, box(2, 5))
        for case in cases:
            for path, voxels in ({path: SCAN + index for index, path in enumerate(scans)} | masks).items():
                save(tmp_path / "data" / path.replace("{}", str(case)), voxels)
        return tmp_path / "data"

    return make


def files(dataset, root):
    return {c.id: [path.relative_to(root).as_posix() for path in (*c.images, c.label)] for c in dataset.cases}


@pytest.mark.parametrize(
    ("scans", "mask", "cases"),
    [
        (["volume-{}.nii"], "segmentation-{}.nii", (1, 2, 10)),
        (["scans/ct_{}.nii.gz"], "truth/gt_{}.nii", NAMES),
        (["images/{}_img.nii"], "masks/{}_lesion.nii", NAMES),
        (["{}/ct.nii"], "{}/liver.nii", NAMES),
        (["{}_flair.nii", "{}_t1.nii", "{}_t1ce.nii"], "{}_seg.nii", ("p_1", "p_2", "p_3")),
        (["t1/{}.nii", "t2/{}.nii"], "labels/{}.nii", NAMES),
        (["liver_seg/{}/t1.nii"], "liver_seg/{}/t1_seg.nii", (1, 2, 3)),
    ],
)
def test_the_printed_patterns_are_worked_out_from_the_files(make, capsys, scans, mask, cases):
    data = make(scans, [mask], cases)
    expected = {str(case): [path.replace("{}", str(case)) for path in (*scans, mask)] for case in cases}
    assert sorted(files(read_dataset(data), data).values()) == sorted(expected.values())
    _, images, _, labels = shlex.split(capsys.readouterr().err.rpartition(": ")[2])
    assert files(read_dataset(data, layout={"images": images, "labels": labels}), data) == expected


def test_numbers_may_start_anew_in_each_folder(make):
    for side in ("train", "val", "test"):
        data = make([f"images/{side}/{{}}.nii"], [f"labels/{side}/{{}}.nii"], (1, 2))
    assert {case.id: case.role for case in read_dataset(data).cases} == {
        f"{side}_{number}": role
        for side, role in {"train": "train", "val": "validation", "test": "test"}.items()
        for number in (1, 2)
    }


def test_a_patients_folder_keeps_its_cases_together(make):
    for patient in ("P01", "P02", "P03"):
        data = make([f"{patient}/{{}}/ct.nii"], [f"{patient}/{{}}/seg.nii"], ("spring", "autumn"))
    assert sorted((case.id, case.patient) for case in read_dataset(data).cases)[:3] == [
        ("P01_autumn", "P01"),
        ("P01_spring", "P01"),
        ("P02_autumn", "P02"),
    ]


def test_two_raters_are_not_merged_but_offered_as_commands(make):
    data = make(["{}/ct.nii"], {"{}/seg_ann.nii": box(2, 6), "{}/seg_bob.nii": box(2, 7)})
    with pytest.raises(UserError, match="more than one way") as error:
        read_dataset(data)
    offered = {shlex.split(line)[-1] for line in str(error.value).splitlines()[1:]}
    assert offered == {"{case}/seg_ann.nii", "{case}/seg_bob.nii", "{case}/seg_{label}.nii"}


def test_a_failure_tells_of_many_files_once(tmp_path):
    for number in range(380):
        (tmp_path / f"scan{number}.nii").touch()
    with pytest.raises(UserError, match=r"(?s)380 like scan0\.nii.*--images") as error:
        read_dataset(tmp_path)
    assert len(str(error.value)) < 800


def test_cases_without_labels_are_passed_over_with_a_note(make, save):
    data = make(["{}/imaging.nii"], ["{}/segmentation.nii"], ("case_0", "case_1"))
    save(data / "case_2/imaging.nii", SCAN)
    dataset = read_dataset(data)
    assert len(dataset.cases) == 2 and "case_2/imaging.nii" in dataset.notes[0]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"images": "{case}/ct.nii"}, "Give both"),
        ({"images": "ct.nii", "labels": "{case}/seg.nii"}, "needs {case}"),
        ({"images": "{case}/{chanel}.nii", "labels": "{case}/seg.nii"}, "Did you mean 'channel'"),
        ({"images": "{case}/mr.nii", "labels": "{case}/seg.nii"}, "0 image.* and 3 label"),
        ({"images": "../{case}", "labels": "{case}"}, "leads out"),
        ({"image": "{case}"}, "Did you mean 'images'"),
        ({"classes": {"liver": ["liver"]}}, "no names"),
        ({"classes": {"a": [1], "b": [1]}}, "both take"),
        ({"channels": ["PET"]}, "Cannot choose PET"),
    ],
)
def test_slips_in_a_layout_are_named(make, layout, message):
    with pytest.raises(UserError, match=message):
        read_dataset(make(["{}/ct.nii"], ["{}/seg.nii"]), layout=layout)


def test_mask_files_are_chosen_merged_and_renamed_and_keep_their_values(make, save):
    organs = {"liver": box(0, 5), "cyst": box(1, 3), "rib_1": box(5, 6), "rib_2": box(6, 7), "skin": box(7, 8)}
    data = make(["{}/ct.nii"], {f"{{}}/masks/{name}.nii": mask for name, mask in organs.items()})
    whole = read_dataset(data)
    layout = given_layout(classes=["lesion=cyst", "Liver", "ribs=rib_*"])
    chosen = read_dataset(data, layout=layout)
    image, labels = chosen.cases[0].read()
    assert chosen.label_names == {1: "lesion", 2: "Liver", 3: "ribs"}
    assert (labels.data[0] == 2 * box(0, 5) - box(1, 3) + 3 * (box(5, 6) + box(6, 7))).all()
    sample = json.loads(json.dumps(chosen.cases[0].as_sample()))
    assert (read_sample_labels(sample, image.grid, Path()).data == labels.data).all()

    save(data / "anna/masks/aorta.nii", box(0, 1))
    later = read_dataset(data, layout=remembered_layout(whole, None))
    assert later.label_names == whole.label_names | {6: "aorta"}


def test_values_of_one_file_are_merged_and_the_ignore_label_survives(make):
    data = make(["images/{}.nii"], {"labels/{}.nii": box(0, 2) + 2 * box(2, 4) + 3 * box(4, 6) + 9 * box(6, 8)})
    (data / "dataset.json").write_text(json.dumps({"labels": {"a": 1, "b": 2, "c": 3, "ignore": 9}}))
    dataset = read_dataset(data, layout=given_layout(classes={"both": ["C", 2]}))
    assert (dataset.cases[0].read()[1].data[0] == box(2, 4) + box(4, 6) + 9 * box(6, 8)).all()


def test_the_channel_on_the_labels_grid_comes_first_and_prediction_follows(save, tmp_path):
    data, coarse = tmp_path / "data", np.diag([4, 4, 4, 1])
    for name in NAMES:
        save(data / name / f"{name}_ct.nii", np.tile(SCAN, (2, 2, 2)) - 999, np.diag([2, 2, 2, 1]))
        save(data / name / f"{name}_pet.nii", SCAN, coarse)
        save(data / name / f"{name}_seg.nii", box(2, 5), coarse)
    dataset = read_dataset(data)
    assert dataset.modalities == ["pet", "ct"] and dataset.cases[0].read()[0].data.shape == (2, *SCAN.shape)
    [scan] = find_scans(data / "bert", tmp_path / "out", 2, layout=remembered_layout(dataset, None))
    assert [Path(path).name for path in (*scan["image"], scan["output"])] == ["bert_pet.nii", "bert_ct.nii", "bert.nii"]


def test_a_table_gives_channels_labels_patients_and_sides(make):
    data = make(["{}/a.nii", "{}/b.nii"], {"{}/x.nii": box(0, 2), "{}/y.nii": box(4, 6)})
    rows = [
        f"{n}\\a.nii;{n}/b.nii;{n}/x.nii;{n}/y.nii;{side};{n}"
        for n, side in zip(NAMES, ["train", "val", "Test"], strict=True)
    ]
    (data / "t.csv").write_text(
        "\r\n".join(["image_T1;Image T2;label_eye;label_ear;Split;Patient ID", *rows]), "utf-8-sig"
    )
    dataset = load_split(data / "t.csv", 0.1)
    assert [(case.id, case.role) for case in dataset.cases] == [
        ("anna", "train"),
        ("bert", "validation"),
        ("cleo", "test"),
    ]
    assert (dataset.modalities, dataset.label_names) == (["T1", "T2"], {1: "eye", 2: "ear"})
    assert (dataset.cases[0].read()[1].data[0] == box(0, 2) + 2 * box(4, 6)).all()


def test_a_decathlon_datalist_is_a_data_set_and_a_list_of_scans(make, tmp_path):
    data = make(["i/{}.nii"], ["l/{}.nii"])
    anna, bert = ({"image": f"./i/{name}.nii", "label": f"./l/{name}.nii"} for name in NAMES[:2])
    content = {"training": [anna], "validation": [bert], "test": ["i/cleo.nii"], "labels": {"0": "bg", "1": "eye"}}
    (data / "list.json").write_text(json.dumps(content | {"licence": "CC BY-NC 4.0"}))
    dataset = read_dataset(data / "list.json")
    assert [(case.id, case.role) for case in dataset.cases] == [("anna", "train"), ("bert", "validation")]
    assert (dataset.label_names, dataset.licence) == ({1: "eye"}, "CC BY-NC 4.0")
    assert [Path(scan["output"]).stem for scan in find_scans(data / "list.json", tmp_path / "out", 1)] == list(NAMES)
    with pytest.raises(UserError, match="same case"):
        from_lists({"train": [anna], "test": [anna]}, data)


def test_masks_are_told_from_scans_by_content_and_what_is_left_out_is_named(tmp_path, save, capsys):
    scans = ["a.nii", "open_label.nii", "segmentation/b.nii", "t1_4d.nii", "with_mask.nii"]
    for name in scans:
        save(tmp_path / "in" / name, SCAN)
    save(tmp_path / "in/a_mask.nii", box(2, 5))
    Image.new("L", (4, 4)).save(tmp_path / "in/screenshot.png")
    found = find_scans(tmp_path / "in", tmp_path / "out", 1)
    assert [Path(scan["image"][0]).relative_to(tmp_path / "in").as_posix() for scan in found] == scans
    told = capsys.readouterr().err
    assert "a_mask.nii" in told and "screenshot.png" in told


@pytest.mark.parametrize(("scan", "mask"), [("{}/ct.nii", "{}/liver.nii"), ("volume-{}.nii", "segmentation-{}.nii")])
def test_each_prediction_of_a_labelled_folder_finds_its_case(make, tmp_path, scan, mask):
    data = make([scan], [mask])
    cases = read_dataset(data).by_name()
    assert [cases[Path(found["output"]).stem].id for found in find_scans(data, tmp_path / "out", 1)] == list(NAMES)
