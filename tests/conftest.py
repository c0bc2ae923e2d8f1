import os
import struct
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import settings

import phtrans_monai
from phtrans_monai.datasets.phantom import write_phantoms

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def unavailable():
    """Skip a test for want of something outside the project, or fail it in CI."""
    return pytest.fail if os.environ.get("PHTRANS_REQUIRE_TEST_DATA") else pytest.skip


@pytest.fixture(scope="session")
def shared(unavailable):
    """The folder with `data/` and `parity/`."""
    folder = Path(os.environ.get("PHTRANS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "parity").is_dir():
        unavailable(f"no test data in {folder}; set PHTRANS_TEST_DATA")
    return folder


@pytest.fixture
def quickly(monkeypatch):
    """Export without TorchScript and ONNX, which take most of its time."""
    monkeypatch.setattr("phtrans_monai.bundle.export.assemble.write_formats", lambda *_: None)
    return phtrans_monai.export


@pytest.fixture(scope="session")
def save():
    """Write an array as NIfTI with nibabel alone."""

    def save(path, data, affine=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(data, np.eye(4) if affine is None else affine), path)
        return path

    return save


@pytest.fixture(scope="session")
def make_balls(save):
    """Write a small data set of bright balls as images/ and labels/."""

    def make_balls(folder, cases=6, values=(1, 2), channels=1, shape=(20, 18, 16)):
        rng = np.random.default_rng(0)
        for case in range(cases):
            centre = np.array(shape) / 2 + rng.uniform(-2, 2, 3)
            distance = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1)
            depth = sum(distance < radius for radius in np.linspace(6, 0, len(values), endpoint=False))
            save(folder / "labels" / f"ball{case}.nii.gz", np.array([0, *values], np.uint16)[depth])
            for channel in range(channels):
                image = (100 * depth + rng.normal(50, 10, shape)).astype(np.float32)
                save(folder / "images" / f"ball{case}{f'_{channel:04}' * (channels > 1)}.nii.gz", image)
        return folder

    return make_balls


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder)
    return folder


@pytest.fixture(scope="session")
def save_dicom():
    """Write an int16 array as DICOM from the standard alone: a folder of slices in `order`, or one file of frames."""

    def element(group, number, kind, value):
        if isinstance(value, list):
            value = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in value)
        elif kind == "US":
            value = struct.pack("<H", value)
        elif not isinstance(value, bytes):
            value = (value if isinstance(value, str) else "\\".join(f"{x:.8g}" for x in np.ravel(value))).encode()
            value += (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        size = struct.pack("<2xI" if kind in ("OW", "SQ") else "<H", len(value))
        return struct.pack("<HH", group, number) + kind.encode() + size + value

    def write(path, data, lps, order, one_file):
        spacing = np.linalg.norm(lps[:3, :2], axis=0)
        kind = "1.2.840.10008.5.1.4.1.1.2" + ".1" * one_file
        meta = element(2, 2, "UI", kind) + element(2, 0x10, "UI", "1.2.840.10008.1.2.1")
        places = [element(0x20, 0x32, "DS", lps[:3, 3] + index * lps[:3, 2]) for index in order]
        turn, steps = element(0x20, 0x37, "DS", (lps[:3, :2] / spacing).T), element(0x28, 0x30, "DS", spacing[::-1])
        scale = element(0x28, 0x1052, "DS", -1024) + element(0x28, 0x1053, "DS", 1)
        shared = b"".join(
            element(*tag, "SQ", [item])
            for tag, item in {(32, 0x9116): turn, (40, 0x9110): steps, (40, 0x9145): scale}.items()
        )
        parts = [
            bytes(128) + b"DICM" + element(2, 0, "UL", struct.pack("<I", len(meta))) + meta,
            element(8, 0x16, "UI", kind) + element(8, 0x60, "CS", "CT") + element(0x20, 0xE, "UI", "1.2.3"),
            b"" if one_file else places[0] + turn,
            element(0x28, 2, "US", 1) + element(0x28, 4, "CS", "MONOCHROME2") + element(0x28, 8, "IS", len(order)),
            element(0x28, 0x10, "US", data.shape[1]) + element(0x28, 0x11, "US", data.shape[0]),
            b"" if one_file else steps,
            *(element(0x28, 0x100 + index, "US", value) for index, value in enumerate([16, 16, 15, 1])),
            element(0x5200, 0x9229, "SQ", [shared]) if one_file else scale,
            element(0x5200, 0x9230, "SQ", [element(0x20, 0x9113, "SQ", [place]) for place in places]) * one_file,
            element(0x7FE0, 0x10, "OW", (data[..., order] + 1024).astype("<i2").tobytes("F")),
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(parts))

    def save_dicom(path, data, affine, order=None, one_file=False):
        lps, order = np.diag([-1, -1, 1, 1]) @ affine, list(order or range(data.shape[2]))
        if one_file:
            write(path := path.with_name(f"{path.name}.dcm"), data, lps, order, True)
        for number, index in enumerate([] if one_file else order):
            write(path / f"IM{number}", data, lps, [index], False)
        return path

    return save_dicom
