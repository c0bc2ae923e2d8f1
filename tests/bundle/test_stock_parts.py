"""MONAI's own transforms, losses, handlers, inferers and networks in a bundle, each with its effect."""

import json
import sqlite3
from contextlib import closing
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import monai.bundle
import monai.losses
import pytest
import torch
from monai.engines import IterationEvents
from monai.inferers import sliding_window_inference
from torch.utils.data import DataLoader

import phtrans_monai as p
from phtrans_monai.base.errors import user_error_in
from phtrans_monai.models.record import Record

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")

BOTH = {"keys": ["image", "label"], "prob": 1}
MODES = {"mode": ["bilinear", "nearest"]}
IMAGE = {"keys": "image", "prob": 1}
SIZES = {"spatial_dims": 3, "in_channels": 1, "out_channels": 3}
LOSS_OF = "$monai.handlers.from_engine(['loss'], first=True)"


def part(target, **arguments):
    return {"_target_": target, **arguments}


def augmented_by(*transforms):
    return {"train#augmentation#transforms": list(transforms), "train#dataloader#source_size": [16] * 3}


def watch(trainer, steps):
    """Keep what each step saw and did."""
    outputs = []
    trainer.network.register_forward_hook(lambda _, __, logits: outputs.append(logits))

    @trainer.on(IterationEvents.MODEL_COMPLETED)
    def note():
        samples, rate = trainer.state.output, trainer.optimizer.param_groups[0]["lr"]
        batch = {key: torch.stack([sample[key] for sample in samples]) for key in ("image", "label")}
        results = {"logits": outputs[-1], "loss": samples[0]["loss"], "rate": rate}
        steps.append(SimpleNamespace(source=trainer.state.batch, **batch, **results))


@pytest.fixture
def train(planned, tiny, capfd, monkeypatch):
    """Do `monai.bundle run`, with `handlers` after the bundle's own, and return what happened."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    config, attach = planned / "configs/train.json", p.Validation.attach

    def train(handlers=(), **overrides):
        run = SimpleNamespace(steps=[], bundle=planned)

        def attach_and_watch(validation, trainer):
            run.network, run.validation_cases = trainer.network, validation.dataset
            watch(trainer, run.steps)
            attach(validation, trainer)

        monkeypatch.setattr(p.Validation, "attach", attach_and_watch)
        own = json.loads(config.read_text())["train"]["handlers"]
        settings = tiny | {"epochs": 1, "batch_size": 2, "amp": False, "train#handlers": [*own, *handlers]}
        monai.bundle.run(config_file=str(config), logging_file=False, **deepcopy(settings | overrides))
        run.said, run.record = "".join(capfd.readouterr()), Record.load(planned / "models")
        run.history = run.record.history(planned / "models")
        return run

    return train


def flips_the_first_spatial_axis(run):
    assert all(torch.equal(step.image, step.source["image"].flip(2)) for step in run.steps)
    assert all(torch.equal(step.label, step.source["label"].flip(2)) for step in run.steps)


def moves_image_and_label_together(run):
    for step in run.steps:
        assert step.label.dtype == torch.uint8 and not torch.equal(step.label, step.source["label"])
        assert torch.corrcoef(torch.stack([step.image.flatten(), step.label.flatten()]))[0, 1] > 0.85


def changes_only_the_image(run):
    for step in run.steps:
        assert torch.equal(step.label, step.source["label"]) and not torch.allclose(step.image, step.source["image"])


def mixes_with_ours(run):
    assert all(torch.equal(step.image, 2 * step.source["image"].flip(2) + 1) for step in run.steps)


def leaves_patches_of_the_planned_size(run):
    assert all(step.image.shape[2:] == (16, 16, 16) != step.source["image"].shape[2:] for step in run.steps)


def has_the_loss(oracle, run):
    """With deep supervision, each coarser output weighs half as much."""
    for step in run.steps:
        stacked = isinstance(step.logits, torch.Tensor) and step.logits.ndim == 6
        levels = step.logits.unbind(1) if stacked else [step.logits]
        terms = [oracle(logits, step.label) / 2**level for level, logits in enumerate(levels)]
        torch.testing.assert_close(step.loss, sum(terms) / (2 - 2 / 2 ** len(levels)))


def learns_with(kind, run):
    assert type(run.network).__name__ == kind and run.history[-1]["loss"] < run.steps[0].loss
    has_the_loss(p.DiceCELoss(batch=True), run)


def supervises_each_output(run):
    assert run.steps[0].logits.shape[1] == 2
    has_the_loss(monai.losses.DiceCELoss(softmax=True, to_onehot_y=True), run)


def halves_the_rate_in_each_epoch(run):
    assert [step.rate for step in run.steps] == pytest.approx([0.01] * 3 + [0.005] * 3 + [0.0025] * 3)


def finishes_after(steps, run):
    assert run.record.finished and run.record.steps == len(run.steps) == steps and "Finished after" in run.said
    assert run.record.validation_dice == run.history[-1]["val_dice"] is not None


def scores_with_windows(overlap, name, run):
    [case], network = DataLoader(run.validation_cases), run.network.eval()
    with torch.no_grad():
        found = sliding_window_inference(case["image"], [16] * 3, 1, network, overlap).argmax(dim=1)
    masks = [(found == index, case["label"][:, 0] == index) for index in (1, 2)]
    dice = sum(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks).item() / 2
    assert run.history[-1][name] == pytest.approx(dice, abs=1e-4) and f"{run.history[-1][name]:.4f}" in run.said
    assert (run.bundle / "models/model_best.pt").exists()


def prints_each_loss(run):
    assert all(f"Iter: {number}/3 -- Loss: {step.loss:.4f}" in run.said for number, step in enumerate(run.steps, 1))


def tracks_in(folder, run):
    with closing(sqlite3.connect(run.bundle / folder / "mlruns.db")) as store:
        losses = store.execute("select value from metrics where key = 'train_loss' order by step").fetchall()
        [dice] = {value for [value] in store.execute("select value from metrics where key = 'val_dice'")}
    assert [loss for [loss] in losses] == pytest.approx([step.loss.item() for step in run.steps])
    assert dice == run.record.validation_dice


FLIP = part("RandFlipd", **BOTH, spatial_axis=0)
DOUBLE = part("phtrans_monai.RandBrightnessd", prob=1, between=[2, 2])
DYNUNET = part(
    "DynUNet",
    **SIZES,
    kernel_size=[3] * 3,
    strides=[1, 2, 2],
    upsample_kernel_size=[2, 2],
    filters=[4, 8, 8],
    deep_supervision=True,
)
STOCK_LOSS = part("DiceCELoss", softmax=True, to_onehot_y=True)
SCHEDULED = {
    "learning_rate": 0.01,
    "handlers": [
        part(
            "LrScheduleHandler",
            lr_scheduler=part("torch.optim.lr_scheduler.StepLR", optimizer="@optimizer", step_size=1, gamma=0.5),
        )
    ],
}
NO_GAIN = part("EarlyStopHandler", patience=1, score_function="$lambda engine: 0")
STOCK_WINDOWS = {
    "validate#inferer": part("SlidingWindowInferer", roi_size="@patch_size", overlap=0.25),
    "steps_per_epoch": 12,
    "learning_rate": 0.03,
}
MEAN_DICE = {
    "validate#postprocessing": part("AsDiscreted", keys=["pred", "label"], argmax=[True, False], to_onehot=3),
    "validate#key_metric": {
        "mean_dice": part(
            "MeanDice", include_background=False, output_transform="$monai.handlers.from_engine(['pred', 'label'])"
        )
    },
    "validate#handlers": [part("phtrans_monai.TensorBoard", log_dir="@output_dir", labels="@labels")],
}
PARTS = {
    "RandFlipd": (augmented_by(FLIP), flips_the_first_spatial_axis),
    "RandAffined": (
        {"train#spatial": part("RandAffined", **BOTH, **MODES, translate_range=[[1, 2]] * 3, padding_mode="border")},
        moves_image_and_label_together,
    ),
    "Rand3DElasticd": (
        augmented_by(part("Rand3DElasticd", **BOTH, **MODES, sigma_range=[2, 3], magnitude_range=[40, 50])),
        moves_image_and_label_together,
    ),
    "RandZoomd": (
        augmented_by(part("RandZoomd", **BOTH, min_zoom=1.2, max_zoom=1.3, mode=["trilinear", "nearest-exact"])),
        moves_image_and_label_together,
    ),
    "RandRotate90d": (augmented_by(part("RandRotate90d", **BOTH)), moves_image_and_label_together),
    "RandBiasFieldd": (augmented_by(part("RandBiasFieldd", **IMAGE)), changes_only_the_image),
    "RandGaussianSmoothd": (augmented_by(part("RandGaussianSmoothd", **IMAGE)), changes_only_the_image),
    "OneOf": (
        augmented_by(FLIP, part("OneOf", transforms=[DOUBLE]), part("ShiftIntensityd", keys="image", offset=1)),
        mixes_with_ours,
    ),
    "no crop": ({"train#augmentation": FLIP}, leaves_patches_of_the_planned_size),
    "DiceFocalLoss": (
        {"loss": part("DiceFocalLoss", softmax=True, to_onehot_y=True)},
        partial(has_the_loss, monai.losses.DiceFocalLoss(softmax=True, to_onehot_y=True)),
    ),
    "DynUNet": ({"network_def": DYNUNET}, partial(learns_with, "DynUNet")),
    "DynUNet with DiceCELoss": ({"network_def": DYNUNET, "loss": STOCK_LOSS}, supervises_each_output),
    "DeepSupervisionLoss": (
        {"network_def": DYNUNET, "loss": part("DeepSupervisionLoss", loss=STOCK_LOSS, weights=[2 / 3, 1 / 3])},
        supervises_each_output,
    ),
    "SegResNet": (
        {"network_def": part("SegResNet", **SIZES, blocks_down=[1, 1], blocks_up=[1])},
        partial(learns_with, "SegResNet"),
    ),
    "LrScheduleHandler": (SCHEDULED | {"epochs": 3}, halves_the_rate_in_each_epoch),
    "EarlyStopHandler": ({"epochs": 9, "validate#handlers": [NO_GAIN]}, partial(finishes_after, 6)),
    "EarlyStopHandler by step": ({"handlers": [NO_GAIN | {"epoch_level": False}]}, partial(finishes_after, 2)),
    "StatsHandler": ({"handlers": [part("StatsHandler", output_transform=LOSS_OF, name="stats")]}, prints_each_loss),
    "SlidingWindowInferer": (STOCK_WINDOWS, partial(scores_with_windows, 0.25, "val_dice")),
    "MeanDice": (STOCK_WINDOWS | MEAN_DICE, partial(scores_with_windows, 0.25, "mean_dice")),
    "mlflow": ({"tracking": "mlflow"}, partial(tracks_in, "logs/models")),
    "mlflow with output_dir": ({"tracking": "mlflow", "output_dir": "tracked"}, partial(tracks_in, "tracked")),
}


@pytest.mark.parametrize("name", PARTS)
def test_a_stock_part_has_its_effect(train, planned, monkeypatch, name):
    monkeypatch.chdir(planned)
    overrides, check = PARTS[name]
    run = train(**overrides)
    assert run.steps
    check(run)


def test_a_stock_schedule_goes_on_across_a_resume(train):
    first, second = train(**SCHEDULED, epochs=1), train(**SCHEDULED, epochs=3)
    halves_the_rate_in_each_epoch(SimpleNamespace(steps=first.steps + second.steps))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (part("RandAffined", **BOTH, rotate_range=[1]), "interpolates between label values"),
        (part("RandSpatialCropd", keys="image", roi_size=8), "must have one size"),
    ],
)
def test_a_stock_transform_that_would_spoil_the_labels_is_refused(train, transform, message):
    with pytest.raises(Exception) as refusal:
        train(**augmented_by(transform))
    assert message in str(user_error_in(refusal.value))
