"""The same jobs with MONAI's own components."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import BCV_PATCH, Case, Run, main, scripted
from monai import transforms as t
from monai.data import MetaTensor, decollate_batch
from monai.inferers import SlidingWindowInferer
from monai.losses import DeepSupervisionLoss, DiceCELoss
from monai.metrics import compute_hausdorff_distance

BOTH = ["image", "label"]


def normalisation(plan: dict[str, Any]) -> list[Any]:
    rule = plan["intensity"][0]
    if rule["scheme"] != "ct":
        return [t.NormalizeIntensityd("image")]
    low, high = rule["clip"]
    least, most = ((value - rule["mean"]) / rule["std"] for value in (low, high))
    return [t.ScaleIntensityRanged("image", low, high, least, most, clip=True)]


def augmentation(patch: Any = BCV_PATCH) -> t.Compose:
    """nnU-Net's steps and chances, on a sample of (channels, *source)."""
    planar = {"rotate_range": [np.pi, 0, 0], "scale_range": [0, (-0.3, 0.4), (-0.3, 0.4)], "padding_mode": "zeros"}
    return t.Compose(
        [
            t.RandAffined(BOTH, patch, 0.36, mode=["bilinear", "nearest"], cache_grid=True, **planar),  # type: ignore[arg-type]
            *(t.RandFlipd(BOTH, 0.5, axis) for axis in range(3)),
            t.RandGaussianNoised("image", 0.1),
            t.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.1),
            t.RandScaleIntensityd("image", 0.25, 0.15),
            t.RandScaleIntensityFixedMeand("image", 0.25, preserve_range=True, prob=0.15),
            t.RandSimulateLowResolutiond("image", 0.125),
            t.RandAdjustContrastd("image", 0.1, (0.7, 1.5), invert_image=True, retain_stats=True),
            t.RandAdjustContrastd("image", 0.3, (0.7, 1.5), retain_stats=True),
        ]
    ).set_random_state(0)


def loss_function() -> DeepSupervisionLoss:
    weights = np.array([8, 4, 2, 1]) / 15
    return DeepSupervisionLoss(DiceCELoss(False, True, softmax=True, batch=True), weights=weights.tolist())


def preprocess(case: Case) -> Run:
    affine = torch.diag(torch.tensor([*case.spacing, 1], dtype=torch.float64))
    sample = {key: MetaTensor(torch.from_numpy(case[key][None]), affine) for key in BOTH}
    resample = t.Spacingd(BOTH, case.target, mode=[3, 0], padding_mode="nearest", dtype=np.float32)  # type: ignore[list-item]
    steps = t.Compose([resample, *normalisation(case.plan)])
    return lambda: steps(sample)["label"].numpy()[0]


def restore(case: Case) -> Run:
    logits = torch.from_numpy(case["logits"])
    steps = t.Compose([t.Resize(case["label"].shape, mode="trilinear"), t.AsDiscrete(argmax=True, dtype=torch.uint8)])
    return lambda: steps(logits).numpy()[0]


def hd95(case: Case) -> Run:
    labels = torch.arange(1, case.classes).view(1, -1, 1, 1, 1)
    guess, truth = (torch.from_numpy(case[name]) == labels for name in ("guess", "label"))
    return lambda: compute_hausdorff_distance(guess, truth, True, percentile=95, spacing=case.spacing)[0]


def augment(case: Case) -> Run:
    steps, sample = augmentation(), dict(zip(BOTH, case.patch([48, 320, 320]), strict=True))

    def run() -> None:
        steps(sample)

    return run


def loss(case: Case) -> Run:
    function, (logits, labels) = loss_function(), case.supervised(torch.contiguous_format)
    return lambda: torch.autograd.grad(function(logits, labels), logits)[-1] * 1e6


def window(case: Case) -> Run:
    network, image = scripted(case.folder), case.patch(BCV_PATCH)[0][None]
    return torch.inference_mode()(lambda: network(image)[0, :, ::4])


def predict(model: str, scans: str, output: str, overlap: str, *with_our_network: str) -> None:
    predictor(Path(model), Path(scans), Path(output), float(overlap), "cpu", bool(with_our_network))()


def our_network(bundle: Path) -> torch.nn.Module:
    """The network on our own layers. Only this contender pays for the import."""
    from phtrans_monai import Segmenter

    return Segmenter(bundle, device="cpu").network


def predictor(model: Path, scans: Path, output: Path, overlap: float, device: str, ours: bool = False) -> Run:
    plan = json.loads((model / "plan.json").read_bytes())
    network = our_network(model.parent) if ours else scripted(model).to(device)
    is_half = device == "cuda" or (ours and bool(torch.cpu.get_capabilities().get("avx512_bf16")))
    before = t.Compose(
        [
            t.LoadImaged("image", ensure_channel_first=True),
            t.Orientationd("image", "SAL", labels=None),
            t.Spacingd("image", plan["spacing"], dtype=np.float32),
            *normalisation(plan),
        ]
    )
    after = t.Compose(
        [
            t.Invertd("pred", before, "image", nearest_interp=False),
            t.AsDiscreted("pred", argmax=True),
            t.SaveImaged("pred", output_dir=output, output_postfix="", output_dtype=np.uint8, separate_folder=False),
        ]
    )
    inferer = SlidingWindowInferer(plan["patch_size"], overlap=overlap, mode="gaussian")

    @torch.inference_mode()
    def run() -> None:
        for path in sorted(scans.iterdir()):
            sample: Any = before({"image": path})
            with torch.autocast(device, torch.bfloat16, enabled=is_half):
                logits = inferer(sample["image"][None].to(device), lambda x: network(x.as_subclass(torch.Tensor)))
            after({**sample, "pred": decollate_batch(logits)[0].float()})

    return run


if __name__ == "__main__":
    main(globals())
