import json
from collections import Counter

import pytest

from phtrans_monai import UserError, find_scans, load_split
from phtrans_monai.datasets.layouts import read_dataset


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def roles(dataset):
    return Counter(case.role for case in dataset.cases)


@pytest.mark.parametrize("level", ["", "RawData", "RawData/Training", "RawData/Training/img", "RawData/Training/label"])
def test_bcv_from_any_level(phantoms, level):
    dataset = load_split(phantoms / level, val_fraction=0)
    assert roles(dataset) == {"train": 18, "test": 12}
    assert [int(case.id) for case in dataset.having("test")] == [1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38]


def test_real_acdc_and_decathlon(shared):
    assert roles(load_split(shared / "data/ACDC", 0.1)) == {"train": 30, "validation": 4, "test": 10}
    hippocampus = load_split(shared / "data/Task04_Hippocampus", 0.1)
    assert roles(hippocampus) == {"train": 150, "validation": 17, "test": 41}
    assert hippocampus.label_names == {1: "Anterior", 2: "Posterior"}


def test_pictures_and_masks_side_by_side(tmp_path):
    [case] = read_dataset(touch(tmp_path, "a.jpg", "a_segmentation.png", "a_superpixels.png")).cases
    assert (case.images[0].name, case.label.name) == ("a.jpg", "a_segmentation.png")


def test_the_data_science_bowl_and_isic_as_downloaded(tmp_path):
    [case] = read_dataset(touch(tmp_path / "bowl", "stage1_train/f/images/f.png", "stage1_train/f/masks/1.png")).cases
    assert (case.id, case.label) == ("f", tmp_path / "bowl/stage1_train/f/masks")
    for index, part in enumerate(["Training", "Validation", "Test"]):
        image, mask = f"-2_{part}_Input/ISIC_{index}.jpg", f"_{part}_GroundTruth/ISIC_{index}_segmentation.png"
        touch(tmp_path / "isic", f"ISIC2018_Task1{image}", f"ISIC2018_Task1{mask}")
    assert [case.role for case in read_dataset(tmp_path / "isic").cases] == ["train", "validation", "test"]


def test_acdc_as_downloaded(tmp_path):
    for part, patient in (("training", "patient001"), ("testing", "patient101")):
        names = ["_4d", "_frame04", "_frame04_gt", "_frame11", "_frame11_gt"]
        touch(tmp_path / "database" / part / patient, "Info.cfg", *(f"{patient}{name}.nii.gz" for name in names))
    touch(tmp_path, "database/testing/patient102/patient102_frame01.nii.gz", "__MACOSX/database/._training")
    dataset = read_dataset(tmp_path)
    assert [case.id for case in dataset.having("train")] == ["patient001_frame04", "patient001_frame11"]
    assert roles(dataset)["unused"] == 2


def test_folds_part_the_patients_and_spare_the_test_cases(shared):
    folds = [load_split(shared / "data/ACDC", 0.1, fold) for fold in range(5)]
    held = [case.id for fold in folds for case in fold.having("validation")]
    assert len(held) == len(set(held)) == 34
    for fold in folds:
        patients = [{case.id[:10] for case in fold.having(role)} for role in ("train", "validation", "test")]
        assert sum(map(len, patients)) == len(set.union(*patients)) == 22


def test_nnunet_channels_numbered_cases_and_litter(tmp_path):
    images = [f"imagesTr/amos_000{case}_000{channel}.NII.GZ" for case in (1, 2) for channel in (1, 0)]
    touch(
        tmp_path,
        *images,
        "imagesTr/._amos.nii.gz",
        "imagesTr/.DS_Store",
        "labelsTr/amos_0001.nii",
        "labelsTr/amos_0002.nii",
    )
    description = {"labels": {"background": 0, "liver": 1}, "channel_names": {"1": "PET", "0": " CT "}}
    (tmp_path / "dataset.json").write_text(json.dumps(description), encoding="utf-8-sig")
    dataset = read_dataset(tmp_path)
    assert [path.name for path in dataset.cases[1].images] == ["amos_0002_0000.NII.GZ", "amos_0002_0001.NII.GZ"]
    assert (dataset.label_names, dataset.modalities) == ({1: "liver"}, ["CT", "PET"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["notes.txt"], "(?s)holds notes.txt.*imagesTr.*phtrans demo"),
        (["images/a.nii", "masks/b.nii"], r"(?s)without a label: .*a\.nii.*without an image: .*b\.nii"),
        (["images/c_0001.nii", "images/c_0002.nii", "masks/b.nii"], r"(?s)c_0001\.nii.*c_0002\.nii"),
        (["images/a_0000.nii", "images/a_0002.nii", "masks/a.nii"], "without gaps"),
        (["images/a.nii", "images/a_0000.nii", "masks/a.nii"], "without gaps"),
        ([f"patient00{n}/patient00{n}_frame01{end}.nii" for n, end in ((1, ""), (1, "_gt"), (5, ""))], "patient005"),
        (["images/a.nii", "images/a.nii.gz", "masks/a.nii"], "the same case"),
        (["imagesTr/a.nii", "labelsTr/a.nii", "imagesTs/a.nii", "labelsTs/a.nii"], "the same case"),
    ],
)
def test_faulty_folders_say_what_is_wrong(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_dataset(touch(tmp_path, *files))


@pytest.mark.parametrize(
    ("files", "channels", "masks"),
    [
        (["a_0000.nii.gz", "b.nii", "__MACOSX/c.nii"], 1, ["a.nii.gz", "b.nii"]),
        (["a_0000.nii", "a_0001.nii"], 2, ["a.nii"]),
        (["a_0000.nii", "a_0001.nii"], 1, ["a_0000.nii", "a_0001.nii"]),
        (["p/p_frame01.nii", "p/p_frame01_gt.nii", "p/p_4d.nii", "out/old.nii"], 1, ["p_frame01.nii"]),
        (["img/img0001.nii", "label/label0001.nii"], 1, ["img0001.nii"]),
    ],
)
def test_masks_are_named_after_their_scans(tmp_path, files, channels, masks):
    scans = find_scans(touch(tmp_path, *files), tmp_path / "out", channels)
    assert [scan["output"] for scan in scans] == [str(tmp_path / "out" / mask) for mask in masks]


def test_an_input_is_never_overwritten(tmp_path):
    with pytest.raises(UserError, match="overwrite"):
        find_scans(touch(tmp_path, "a.nii"), tmp_path, 1)


def test_clinicdbs_frames_stay_with_their_video(tmp_path):
    touch(
        tmp_path / "CVC-ClinicDB", *(f"{kind}/{n}.tif" for kind in ("Original", "Ground Truth") for n in range(1, 613))
    )
    dataset = load_split(tmp_path, 0.1, test_fraction=0.2)
    role = {int(case.id): case.role for case in dataset.cases}
    assert len({case.patient for case in dataset.having("test")}) == 6
    assert all(len({role[n] for n in frames}) == 1 for frames in (range(1, 26), range(26, 51), range(592, 613)))
