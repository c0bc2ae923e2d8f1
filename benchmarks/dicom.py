"""Time the reading of a 500-slice CT, and the sorting of trees of up to 50,000 files.

    python benchmarks/dicom.py [--against CHECKOUT] [--files 50000]

Each time is that of a new process, with the import of its DICOM library. The files have the header of a real GE slice.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
from pydicom.data import get_testdata_file
from pydicom.uid import JPEGLSLossless

ROOT = Path(__file__).parents[1]
SLICES, SERIES_LENGTH = 500, 100
# Stand-ins of a fixed length, so that one encoded slice gives all files by replacing bytes.
PATIENT, SERIES, INSTANCE, NUMBER, HEIGHT = "P7777771", "1.2.17777772", "1.3.17777773", "7777774", "7777775"

TIMED = """
import sys, time
from pathlib import Path
{}
path, wall, cpu = Path(sys.argv[1]), time.perf_counter(), time.process_time()
result = {}
print(time.perf_counter() - wall, time.process_time() - cpu, result)
"""
READ = TIMED.format("from phtrans_monai.images.files import read_image", "read_image([path]).data[0, 9, 7].sum()")
SORT = TIMED.format("from phtrans_monai.datasets.dicom_trees import find_series", "len(find_series(path).scans)")


def encoded_slice(side: int, is_compressed: bool = False) -> bytes:
    dataset = pydicom.dcmread(str(get_testdata_file("CT_small.dcm", download=False)))
    pixels = np.tile(dataset.pixel_array, (4, 4))[:side, :side]
    dataset.Rows, dataset.Columns, dataset.PixelData = side, side, pixels.tobytes()
    if is_compressed:
        dataset.compress(JPEGLSLossless)
    dataset.PatientID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID = PATIENT, SERIES, INSTANCE
    dataset.InstanceNumber, dataset.ImagePositionPatient = NUMBER, [0, 0, HEIGHT]
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


def write_series(folder: Path, template: bytes, series: int, length: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(length):
        number = series * length + index
        values = {PATIENT: series // 4, SERIES: series, INSTANCE: number, NUMBER: index, HEIGHT: index}
        content = template
        for mark, value in values.items():
            content = content.replace(mark.encode(), f"{mark[:-7]}{value:07}".encode())
        (folder / f"IM{number:07}").write_bytes(content)


def timed(program: str, path: Path, checkout: Path, repeats: int) -> tuple[float, float, str]:
    """The wall and CPU seconds of the fastest run, and its result."""
    command, environment = [sys.executable, "-c", program, str(path)], os.environ | {"PYTHONPATH": str(checkout)}
    runs = [subprocess.check_output(command, cwd=path, env=environment, text=True).split() for _ in range(repeats)]
    return min((float(wall), float(cpu), result) for wall, cpu, result in runs)


def time_reading(folder: Path, against: Path | None, repeats: int) -> None:
    print("| 500 slices of 512 × 512 | Code | s | CPU s |\n|---|---|---|---|")
    for name, is_compressed in (("Uncompressed", False), ("JPEG-LS", True)):
        write_series(folder / name, encoded_slice(512, is_compressed), 0, SLICES)
        results = set()
        for checkout in filter(None, (ROOT, against)):
            wall, cpu, result = timed(READ, folder / name, checkout.absolute(), repeats)
            results.add(result)
            print(f"| {name} | {'this' if checkout is ROOT else checkout} | {wall:.2f} | {cpu:.2f} |", flush=True)
        assert len(results) == 1, "The two checkouts read different voxels."


def time_sorting(folder: Path, most: int) -> None:
    """Half of the series have a folder of their own, and the others all share one."""
    print("\n| Files | Series | s | CPU s | CPU ms a file |\n|---|---|---|---|---|")
    template, written = encoded_slice(8), 0
    for count in (most // SERIES_LENGTH // 10, most // SERIES_LENGTH // 3, most // SERIES_LENGTH):
        for series in range(written, count):
            place = f"patient{series // 4}/series{series}" if series % 2 else "mixed"
            write_series(folder / place, template, series, SERIES_LENGTH)
        written, files = count, count * SERIES_LENGTH
        wall, cpu, found = timed(SORT, folder, ROOT.absolute(), 1)
        assert int(found) == count, f"Found {found} of {count} series."
        print(f"| {files:,} | {count} | {wall:.1f} | {cpu:.1f} | {1000 * cpu / files:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout of this project, whose reading is timed too")
    parser.add_argument("--files", type=int, default=50_000, help="in the largest tree; at least 1000")
    parser.add_argument("--repeats", type=int, default=3, help="of each reading")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_reading(Path(folder), options.against, options.repeats)
        time_sorting(Path(folder, "tree"), options.files)


if __name__ == "__main__":
    main()
