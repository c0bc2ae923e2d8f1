"""Labels and splits of the public benchmarks, as their papers use them."""

import re
from bisect import bisect_left

from ..images.synapse import ORGANS
from .cases import Role

BCV_LABELS = {
    1: "spleen",
    2: "right kidney",
    3: "left kidney",
    4: "gallbladder",
    5: "oesophagus",
    6: "liver",
    7: "stomach",
    8: "aorta",
    9: "inferior vena cava",
    10: "portal and splenic veins",
    11: "pancreas",
    12: "right adrenal gland",
    13: "left adrenal gland",
}
BCV_SCORED = ORGANS  # the eight organs of the papers' tables, in their order
BCV_TRAIN = (5, 6, 7, 9, 10, 21, 23, 24, 26, 27, 28, 30, 31, 33, 34, 37, 39, 40)
BCV_TEST = (1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38)

ACDC_LABELS = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
ACDC_VALIDATION = (89, 90, 91, 93, 94, 96, 97, 98, 99, 100)
ACDC_TEST = (2, 3, 8, 9, 12, 14, 17, 24, 42, 48, 49, 53, 55, 64, 67, 79, 81, 88, 92, 95)

FUNDUS_LABELS = {128: "optic disc", 255: "optic cup"}
FUNDUS_REGIONS = [[128, 255], [255]]

# The last frame of each of CVC-ClinicDB's 29 videos. Frames of one video are near copies.
_LAST_FRAMES = (25, 50, 67, 78, 103, 126, 151, 177, 199, 205, 227, 252, 277, 297, 317,
                342, 363, 383, 408, 428, 447, 466, 478, 503, 528, 546, 571, 591, 612)  # fmt: skip
CLINIC_DB_VIDEOS = {str(frame): f"video {bisect_left(_LAST_FRAMES, frame) + 1}" for frame in range(1, 613)}


def bcv_role(case: str) -> Role:
    return "test" if _number(case) in BCV_TEST else "train"


def acdc_role(case: str) -> Role:
    patient = _number(case)
    if patient > 100:  # the challenge's own test set, which the papers do not use
        return "unused"
    return "test" if patient in ACDC_TEST else "validation" if patient in ACDC_VALIDATION else "train"


def _number(case: str) -> int:
    return int(re.findall(r"\d+", case)[0])
