"""An export in an application of the real MONAI Deploy App SDK, from DICOM slices to a mask. `make hosts` runs this."""

import nibabel
import numpy as np
import pydicom
import pytest
from monai.deploy.conditions import CountCondition
from monai.deploy.core import AppContext, Application, Image, IOType, Operator
from monai.deploy.operators import (
    DICOMDataLoaderOperator,
    DICOMSeriesSelectorOperator,
    DICOMSeriesToVolumeOperator,
    IOMapping,
    MonaiBundleInferenceOperator,
)
from pydicom.uid import MRImageStorage, generate_uid

import phtrans_monai as p


class Keep(Operator):
    def setup(self, spec):
        spec.input("pred")

    def compute(self, op_input, op_output, context):
        self.mask = op_input.receive("pred").asnumpy()


class Segmentation(Application):
    def compose(self):
        load = DICOMDataLoaderOperator(self, CountCondition(self, 1), input_folder=self.slices, name="load")
        select = DICOMSeriesSelectorOperator(self, name="select")
        stack = DICOMSeriesToVolumeOperator(self, name="stack")
        segment = MonaiBundleInferenceOperator(
            self,
            app_context=AppContext({}),
            bundle_path=self.bundle,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
            name="segment",
        )
        self.keep = Keep(self, name="keep")
        for pair in [(load, select), (select, stack), (stack, segment), (segment, self.keep)]:
            self.add_flow(*pair)


@pytest.fixture
def scan(make_balls, tmp_path):
    """A training set, and its first scan as DICOM slices of 1.1 × 1.1 × 1.25 mm."""
    data = make_balls(tmp_path / "data", values=(2, 255))
    voxels = nibabel.load(data / "images/ball0.nii.gz").get_fdata().astype(np.int16)
    (slices := tmp_path / "slices").mkdir()
    shared = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), "SOPClassUID": MRImageStorage}
    shared |= {"Modality": "MR", "PixelSpacing": [1.1, 1.1], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    for index, pixels in enumerate(voxels.T):
        header = pydicom.Dataset()
        header.update(shared | {"ImagePositionPatient": [0, 0, 1.25 * index], "InstanceNumber": index + 1})
        header.set_pixel_data(pixels.copy(), "MONOCHROME2", 16)
        header.save_as(slices / f"{index}.dcm", enforce_file_format=True)
    return data, slices


def test_a_series_is_segmented_as_by_the_bundle_itself(scan, tmp_path, monkeypatch):
    data, slices = scan
    source = p.plan(data, tmp_path / "source", minutes=0.1, device="cpu")
    for fold in (0, 1):
        p.train(source, fold=fold, epochs=1, steps_per_epoch=15)
    monkeypatch.chdir(tmp_path)  # The SDK would take any `models` in the working folder.
    application = Segmentation()
    application.bundle, application.slices = p.export(source, tmp_path / "out"), slices
    application.run()
    expected = p.Segmenter(source)(slices)
    assert set(np.unique(expected)) == {0, 2, 255}
    np.testing.assert_array_equal(application.keep.mask.T, expected)
