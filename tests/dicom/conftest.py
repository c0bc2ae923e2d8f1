"""Small DICOM objects, built attribute by attribute."""

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage, generate_uid


class Dicom:
    """Pixels are 2 mm wide and 1 mm high, and a scan's first voxel is at (10, 20, 0) in LPS."""

    affine = np.array([[-2.0, 0, 0, -10], [0, -1, 0, -20], [0, 0, 3, 0], [0, 0, 0, 1]])
    voxels = np.random.default_rng(0).integers(-1000, 1000, (13, 11, 6), np.int16)

    @staticmethod
    def item(**attributes):
        dataset = Dataset()
        dataset.update(attributes)
        return dataset

    def image(self, pixels, **attributes):
        """`pixels` is (rows, columns) or (frames, rows, columns)."""
        bits = 8 * pixels.itemsize
        plain = self.identity() | {
            "SOPClassUID": CTImageStorage,
            "Modality": "CT",
            "Rows": pixels.shape[-2],
            "Columns": pixels.shape[-1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": bits,
            "BitsStored": bits,
            "HighBit": bits - 1,
            "PixelRepresentation": int(pixels.dtype.kind == "i"),
            "PixelData": pixels.tobytes(),
        }
        dataset = self.item(**plain | attributes)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        return dataset

    @staticmethod
    def identity():
        uids = {"StudyInstanceUID": "1.1", "SeriesInstanceUID": "1.2", "FrameOfReferenceUID": "1.3"}
        return {"PatientID": "p1", "SOPInstanceUID": generate_uid(), **uids}

    def slices(self, voxels=None, heights=None, **attributes):
        voxels = self.voxels if voxels is None else voxels
        plane = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 2], "SliceThickness": 3}
        return [
            self.image(voxels[..., k].T, ImagePositionPatient=[10, 20, z], InstanceNumber=k + 1, **plane | attributes)
            for k, z in enumerate(heights or range(0, 3 * voxels.shape[2], 3))
        ]

    def enhanced(self, voxels, heights):
        """As Philips writes it, with the orientation in each frame's own group."""
        groups = [
            self.item(
                PlanePositionSequence=[self.item(ImagePositionPatient=[10, 20, z])],
                PlaneOrientationSequence=[self.item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
            )
            for z in heights
        ]
        return self.image(
            voxels.T,
            SOPClassUID=f"{CTImageStorage}.1",
            NumberOfFrames=len(groups),
            SharedFunctionalGroupsSequence=[self.item(PixelMeasuresSequence=[self.item(PixelSpacing=[1, 2])])],
            PerFrameFunctionalGroupsSequence=groups,
        )

    def rtstruct(self, boxes, series="1.2", **attributes):
        """`boxes` gives each ROI's contours as (first column, last column, first row, last row, z in mm)."""

        def contour(left, right, top, bottom, z):
            corners = [(left - 0.4, top - 0.4), (right + 0.4, top - 0.4), (right + 0.4, bottom + 0.4)]
            points = [(10 + 2 * x, 20 + y, z) for x, y in [*corners, (left - 0.4, bottom + 0.4)]]
            return self.item(ContourGeometricType="CLOSED_PLANAR", ContourData=np.round(points, 3).ravel().tolist())

        study = self.item(RTReferencedSeriesSequence=[self.item(SeriesInstanceUID=series)])
        plain = self.identity() | {
            "SOPClassUID": RTStructureSetStorage,
            "Modality": "RTSTRUCT",
            "SeriesInstanceUID": generate_uid(),
            "ReferencedFrameOfReferenceSequence": [self.item(RTReferencedStudySequence=[study])],
            "StructureSetROISequence": [self.item(ROINumber=n, ROIName=name) for n, name in enumerate(boxes, 1)],
            "ROIContourSequence": [
                self.item(ReferencedROINumber=n, ContourSequence=[contour(*box) for box in own])
                for n, own in enumerate(boxes.values(), 1)
            ],
        }
        return self.item(**plain | attributes)

    @staticmethod
    def save(dataset, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        implicit = {} if hasattr(dataset, "file_meta") else {"implicit_vr": True}
        dataset.save_as(path, enforce_file_format=True, **implicit)
        return path

    def save_all(self, datasets, folder):
        """The files' names say nothing of their order."""
        for dataset in datasets:
            self.save(dataset, folder / generate_uid()[-12:])
        return folder


@pytest.fixture(scope="session")
def make():
    return Dicom()
