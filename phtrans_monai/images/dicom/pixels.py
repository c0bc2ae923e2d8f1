"""Decoding the pixels of one file."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from ..limits import reading, require_bytes
from .attributes import ENCODING
from .headers import SECONDARY_CAPTURE, Header, read_dataset

if TYPE_CHECKING:
    from pydicom import Dataset


def read_pixels(header: Header) -> np.ndarray:
    """The values before rescaling, as (frames, rows, columns, 1 or 3). Colour is RGB, and grey has black lowest."""
    require_stored_pixels(header)
    interpretation = header.encoding["photometric_interpretation"]
    with reading(header.path, "DICOM"):
        pixels = _stored(header)
        if interpretation == "PALETTE COLOR":
            from pydicom.pixels import apply_color_lut

            pixels = apply_color_lut(pixels, read_dataset(header, pixels=False))[..., :3]
        if interpretation == "MONOCHROME1":
            pixels = ~pixels if pixels.dtype.kind == "i" else (2 ** header.encoding["bits_stored"] - 1) - pixels
        return pixels.reshape(len(header.frames), *header.size[::-1], 3 if header.is_coloured else 1)


def iter_pixels(header: Header) -> Iterator[np.ndarray]:
    """The stored values of a segmentation, one frame at a time: all its frames together can fill the memory."""
    from pydicom.pixels import get_decoder

    require_stored_pixels(header)
    dataset, decoder = read_dataset(header), get_decoder(header.syntax)
    if header.encoding["bits_allocated"] == 1 and not header.syntax.is_compressed:
        # Frames need not start on a byte, and pydicom 3.0 loses the last bits of such a frame.
        packed, count = np.frombuffer(dataset.PixelData, np.uint8), math.prod(header.size)
        for start in range(0, count * len(header.frames), count):
            bits = np.unpackbits(packed[start // 8 : (start + count + 7) // 8], bitorder="little")
            yield bits[start % 8 :][:count].reshape(header.size[::-1])
    else:
        yield from (frame for frame, _ in decoder.iter_array(dataset))


def require_stored_pixels(header: Header) -> None:
    """Refuse a file that is too short for the pixels that it claims, before any memory is set aside for them."""
    encoding = header.encoding
    samples = 2 if encoding["photometric_interpretation"] == "YBR_FULL_422" else encoding["samples_per_pixel"]
    claimed = math.prod(header.size) * len(header.frames) * samples * encoding["bits_allocated"] // 8
    require_bytes(header.path, header.pixel_offset + claimed, not header.pixel_offset)


def _stored(header: Header) -> np.ndarray:
    from pydicom.pixels import get_decoder

    if header.pixel_offset:  # spares parsing the header again
        with header.path.open("rb") as file:
            file.seek(header.pixel_offset)
            options = {**header.encoding, "number_of_frames": len(header.frames), "pixel_keyword": "PixelData"}
            return get_decoder(header.syntax).as_array(file, **options)[0]
    dataset = read_dataset(header)
    if not header.syntax.is_compressed:
        return dataset.pixel_array
    # GDCM has the lossless and 12-bit JPEG that pydicom lacks, but misreads some colour.
    if header.encoding["samples_per_pixel"] == 3:
        with suppress(RuntimeError):
            return dataset.pixel_array
    return _decoded_by_gdcm(dataset)


def _decoded_by_gdcm(dataset: "Dataset") -> np.ndarray:
    """SimpleITK would give all frames the first one's slope, so it gets a file with nothing but the pixels."""
    import SimpleITK as sitk
    from pydicom import Dataset

    bare = Dataset()
    bare.file_meta = dataset.file_meta
    bare.SOPClassUID, bare.SOPInstanceUID = f"{SECONDARY_CAPTURE}.3", "1"  # of many frames and no geometry
    for keyword in (*ENCODING, "HighBit", "NumberOfFrames", "PixelData"):
        if keyword in dataset:
            bare.add(dataset[keyword])
    if bare.get("SamplesPerPixel", 1) == 1:
        bare.PhotometricInterpretation = "MONOCHROME2"
    with TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
