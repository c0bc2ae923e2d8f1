"""The stages of phtrans-monai, as its configs put them together."""

from pathlib import Path

import numpy as np
import torch
from harness import BCV_PATCH, Case, Run, main
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from monai.transforms import Compose

import phtrans_monai as p
from phtrans_monai.base.files import read_json
from phtrans_monai.evaluation.metrics import score_case
from phtrans_monai.images.geometry import Grid
from phtrans_monai.inference.runtime import autocast, channels_last
from phtrans_monai.transforms.restore import restore as restore_labels

BCV = ConfigParser(read_json(Path(__file__).parents[2] / "bundles/phtrans_bcv/configs/train.json"))


def preprocess(case: Case) -> Run:
    affine = torch.diag(torch.tensor([*case.spacing, 1], dtype=torch.float64))
    sample = {key: MetaTensor(torch.from_numpy(case[key][None]), affine) for key in ("image", "label")}
    steps = Compose([p.CropNonzerod(), p.Resampled(case.target), p.Normalised(case.plan["intensity"])])
    return lambda: steps(sample)["label"].numpy()[0]


def restore(case: Case) -> Run:
    logits = channels_last(torch.from_numpy(case["logits"])[None])[0]  # as the sliding window leaves them
    scan = Grid(case["label"].shape[::-1], np.diag([*case.spacing, 1])[:, [2, 1, 0, 3]])
    affine = Grid(case["label"].shape, np.diag([*case.spacing, 1])).resized(tuple(logits.shape[1:])).affine
    return lambda: restore_labels(logits, affine, scan, range(case.classes)).T


def hd95(case: Case) -> Run:
    masks, names = (case["guess"], case["label"]), {label: str(label) for label in range(1, case.classes)}
    return lambda: [scores["hd95"] for scores in score_case(*masks, case.spacing, names).values()]


def augment(case: Case) -> Run:
    steps = BCV.get_parsed_content("train#augmentation")
    image, label = case.patch(steps.transforms[0].source_size)
    torch.manual_seed(0)

    def run() -> None:
        steps({"image": image[None], "label": label[None]})

    return run


def loss(case: Case) -> Run:
    function, (logits, labels) = BCV.get_parsed_content("loss"), case.supervised(torch.channels_last_3d)
    return lambda: torch.autograd.grad(function(logits, labels), logits)[-1] * 1e6


def window(case: Case, amp: bool = True) -> Run:
    network = p.load_network(BCV.get_parsed_content("network_def"), case.folder / "model.pt", "cpu")
    image = channels_last(case.patch(BCV_PATCH)[0][None])
    return torch.inference_mode()(autocast(image.device, amp)(lambda: network(image)[0, :, ::4].float()))


def window_in_float32(case: Case) -> Run:
    return window(case, amp=False)


if __name__ == "__main__":
    main(globals())
