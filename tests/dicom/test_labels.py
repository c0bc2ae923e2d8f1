import highdicom
import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from pydicom.sr.codedict import codes

from phtrans_monai.base.errors import UserError
from phtrans_monai.images import dicom, files
from phtrans_monai.images.dicom.polygons import fill, trace
from phtrans_monai.images.geometry import Grid


@pytest.fixture
def grid(make):
    return Grid(make.voxels.shape, make.affine)


def test_polygons_are_filled_as_matplotlib_fills_them():
    centres = np.indices((20, 17)).reshape(2, -1).T
    for polygon in np.random.default_rng(0).uniform(-5, 25, (30, 7, 2)):
        np.testing.assert_array_equal(fill([polygon], (20, 17)).ravel(), Polygon(polygon).contains_points(centres))


@pytest.mark.parametrize("density", [0.3, 0.6, 0.85])
def test_contours_hold_exactly_their_mask_whether_a_reader_unites_or_subtracts_them(density):
    centres = np.indices((20, 17)).reshape(2, -1).T + np.array([1e-4, 3e-5])  # off the cuts to the holes
    for mask in np.random.default_rng(1).random((8, 20, 17)) < density:
        polygons = list(trace(mask))
        np.testing.assert_array_equal(fill(polygons, mask.shape), mask)
        np.testing.assert_array_equal(sum(Polygon(one).contains_points(centres) for one in polygons), mask.ravel())


def test_holes_overlaps_and_choosing_by_name(tmp_path, make, grid):
    boxes = {"GTV": [(2, 3, 2, 3, 3)], "Body": [(0, 11, 0, 9, 3), (7, 8, 4, 6, 3), (7, 8, 4, 6, 3)], "empty": []}
    path = make.save(make.rtstruct(boxes), tmp_path / "RS")
    body, tumour = np.zeros((2, *grid.shape), int)
    body[:12, :10, 1], body[7:9, 4:7, 1], tumour[2:4, 2:4, 1] = 1, 0, 1
    assert files.read_names(path) == {1: "GTV", 2: "Body"} and not files.is_scan(path)
    np.testing.assert_array_equal(files.read_labels_on(path, grid, tmp_path).data[0], 2 * body - tumour)
    np.testing.assert_array_equal(dicom.read_labels_on([path], grid, values={"body": 7}).data[0], 7 * body)


def test_contours_on_a_grid_with_other_axes_and_finer_slices(tmp_path, make):
    path = make.save(make.rtstruct({"a": [(2, 5, 1, 3, z) for z in (3, 6, 9)]}), tmp_path / "RS")
    grid = Grid((16, 13, 11), make.affine[:, [2, 0, 1, 3]] * [1 / 3, 1, 1, 1])
    grid.affine[2, 3] = 0.3
    expected = np.zeros(grid.shape)
    expected[2:11, 2:6, 1:4] = 1
    np.testing.assert_array_equal(dicom.read_labels_on([path], grid).data[0], expected)


def test_labels_that_do_not_fit_are_refused(tmp_path, make, grid):
    path = make.save(make.rtstruct({"a": [(2, 9, 1, 8, 90)]}), tmp_path / "RS.dcm")
    with pytest.raises(UserError, match="lies outside"):
        dicom.read_labels_on([path], grid)
    turn = np.array([[1, 0, 0, 0], [0, 0.8, -0.6, 0], [0, 0.6, 0.8, 0], [0, 0, 0, 1]])
    with pytest.raises(UserError, match="not parallel"):
        dicom.read_labels_on([path], Grid(grid.shape, turn @ grid.affine))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"RS\.dcm.*truncated"):
        dicom.read_labels_on([path], grid)


@pytest.mark.parametrize(
    ("scan", "seg", "nrrds"),
    [
        ("ct-3slice", "liver.dcm", ["liver_seg"]),
        ("23x38x3/image", "23x38x3/seg/label.seg", ["23x38x3/nrrd/label"]),
        ("ct-3slice", "partial_overlaps.dcm", [f"partial_overlaps-{number}" for number in (1, 2, 3)]),
    ],
)
def test_dcmqis_segmentations_equal_their_nrrds(shared, scan, seg, nrrds):
    folder = shared / "data/formats/dcmqi"
    grid = files.read_grid(folder / scan)
    maps = [files.read_labels_on(folder / f"{name}.nrrd", grid, folder / scan).data for name in nrrds]
    expected = [labels == value for labels in maps for value in np.unique(labels)[1:]]
    names = files.read_names(folder / seg).values()
    read = [dicom.read_labels_on([folder / seg], grid, folder / scan, {name: 1}).data > 0 for name in names]
    assert sorted(mask.tobytes() for mask in read) == sorted(mask.tobytes() for mask in expected)


@pytest.mark.parametrize("kind", ["FRACTIONAL", "LABELMAP"])
def test_fractions_and_label_maps(tmp_path, make, grid, kind):
    blank = dict.fromkeys(["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"])
    slices = make.slices(StudyDate=None, StudyTime=None, **blank)
    inside = make.voxels > 0
    segment = highdicom.seg.SegmentDescription(1, "liver", codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
    pixels = np.where(inside.T, 0.55, 0.45) if kind == "FRACTIONAL" else np.uint8(inside.T)
    seg = highdicom.seg.Segmentation(slices, pixels, kind, [segment], "1.5", 1, "1.6", 1, "m", "m", "1", "1")
    path = make.save(seg, tmp_path / "seg.dcm")
    assert files.read_names(path) == {1: "liver"}
    np.testing.assert_array_equal(dicom.read_labels_on([path], grid).data[0], inside)
    flipped = Grid((9, 11, 6), grid.affine @ [[-1, 0, 0, 10], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    np.testing.assert_array_equal(dicom.read_labels_on([path], flipped).data[0], inside[10:1:-1])
