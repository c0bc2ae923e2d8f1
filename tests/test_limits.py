"""Input past each documented limit, given to one process that has too little memory to act on it."""

import json
import re
import struct
import subprocess
import sys
import zlib

import h5py
import nibabel
import numpy as np
import pytest
import tifffile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA caps every allocation only on Linux")

PROGRAM = """
import json, re, resource, sys
from pathlib import Path
import h5py, numpy as np, SimpleITK, skimage.measure
from phtrans_monai import LoadImaged, Resampled, UserError
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.arrays import from_array
from phtrans_monai.images.files import read_image, read_labels

used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**27,) * 2)
jobs = {
    "image": lambda path: read_image([path]),
    "labels": read_labels,
    "array": lambda path: from_array(np.ones((2, 2, 2)), np.loadtxt(path)),
    "resample": lambda path: Resampled([1, 1, 1])(LoadImaged(1, [0])({"image": path})),
    "check": lambda path: validate_dataset(read_dataset(path)),
    "allocate": lambda path: np.ones(2**28, np.uint8),
}
outcomes = {}
for job, name in json.load(sys.stdin):
    try:
        jobs[job](Path(name))
        outcomes[f"{job} {name}"] = "accepted"
    except (UserError, MemoryError) as error:
        outcomes[f"{job} {name}"] = f"{type(error).__name__}: {error}"
print(json.dumps(outcomes))
"""
HEADERS = {  # a side, a spacing, and the refusal
    "voxels": (30000, 1, "claims 30000 × 30000 × 30000 voxels; .* 2,147,483,648"),
    "coarse": (2, 900, "spacing of 900 × 900 × 900 mm; .* 100 mm"),
    "fine": (2, 1e-9, "spacing of 1e-09 .* from 1e-05"),
    "short": (999, 1, "too few for the"),
}
ENDINGS = {".nii": "image", ".nii.gz": "image", ".nrrd": "image", ".mha": "image", ".seg.nrrd": "labels"}
PIXELS = "more than the 150,000,000 pixels"
REFUSALS = [
    *((job, name + ending, text) for name, (*_, text) in HEADERS.items() for ending, job in ENDINGS.items()),
    ("image", "case1.npy.h5", HEADERS["voxels"][2]),
    ("image", "case2.npy.h5", "too few for the"),
    ("image", "coarse.dcm", "spacing of 1 × 1 × 900"),
    ("image", "voxels.dcm", "claims 40000 × 40000 × 2 voxels"),
    ("image", "short.dcm", "too few for the"),
    ("image", "13000.png", PIXELS),
    ("labels", "30000.png", PIXELS),
    ("image", "13000.tif", PIXELS),
    ("resample", "wide.nii", "would grow to 1980 × 1980 × 1980 voxels, past the limit of 2,147,483,648"),
    ("labels", "65536.nii", "whole numbers from 0 to 65535"),
    ("check", "255", "hold 255 values besides 0, but training needs from 1 to 254"),
]
OTHERS = [
    ("array", "affine.txt", "UserError: The array claims a spacing of 900"),
    ("labels", "65535.nii", "accepted"),
    ("check", "254", "accepted"),
    ("allocate", "past the cap", "MemoryError"),
]


def write_header(path, side, spacing):
    if ".nii" in path.suffixes:
        header = nibabel.Nifti1Header()
        header.set_data_shape([side] * 3)
        header.set_zooms([spacing] * 3)
        with nibabel.openers.Opener(path, "wb") as file:
            file.write(header.binaryblock + bytes(100))
        return
    sizes, steps = f"{side} {side} {side}", f"{spacing} {spacing} {spacing}"
    nrrd = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {sizes}\nspacings: {steps}\nencoding: gzip\n\n"
    meta = f"NDims = 3\nDimSize = {sizes}\nElementSpacing = {steps}\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    path.write_text((nrrd if path.suffix == ".nrrd" else meta) + "x" * 100)


def write_png_header(path, side):
    chunks = b"IHDR" + struct.pack(">IIBB3x", side, side, 8, 2), b"IDAT"
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, save, save_dicom):
    folder, small = tmp_path_factory.mktemp("limits"), np.ones((7, 7, 2), np.int16)
    for name, (side, spacing, _) in HEADERS.items():
        for ending in ENDINGS:
            write_header(folder / f"{name}{ending}", side, spacing)
    for name, side in (("case1", 30000), ("case2", 999)):
        with h5py.File(folder / f"{name}.npy.h5", "w") as file:
            file.create_dataset("image", [side] * 3, "f4", chunks=True)
    save_dicom(folder / "coarse", small, np.diag([1, 1, 900, 1]), one_file=True)
    for name, side in (("voxels", 40000), ("short", 20000)):
        path = save_dicom(folder / name, small, np.eye(4), one_file=True)
        path.write_bytes(path.read_bytes().replace(b"US\2\0\7\0", b"US\2\0" + struct.pack("<H", side)))
    for side in (13000, 30000):
        write_png_header(folder / f"{side}.png", side)
    tifffile.imwrite(folder / "13000.tif", small[..., 0])
    with tifffile.TiffFile(folder / "13000.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(13000)
    np.savetxt(folder / "affine.txt", np.diag([900, 900, 900, 1]))
    save(folder / "wide.nii", np.ones((20, 20, 20), np.int16), np.diag([99, 99, 99, 1]))
    for value in (65535, 65536):
        save(folder / f"{value}.nii", small * np.int32(value))
    for count in (254, 255):
        slabs = np.tile(np.arange(count + 1, dtype=np.int16), (8, 8, 1))
        save(folder / f"{count}/a.nii", slabs)
        save(folder / f"{count}/a_seg.nii", slabs)
    jobs = json.dumps([(job, name) for job, name, _ in REFUSALS + OTHERS])
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], input=jobs, text=True, cwd=folder))


def test_each_limit_is_refused_by_name_and_nothing_within_it(outcomes):
    expected = {f"{job} {name}": f"(?s)UserError: .*{re.escape(name)}.*{text}" for job, name, text in REFUSALS}
    expected |= {f"{job} {name}": text for job, name, text in OTHERS}
    assert {case: outcomes[case] for case, pattern in expected.items() if not re.search(pattern, outcomes[case])} == {}
