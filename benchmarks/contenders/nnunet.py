"""The same jobs with nnU-Net v2, which has an environment of its own."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import BCV_PATCH, BCV_SCALES, Case, Run, main, scripted
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape as export
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

CPU, THREADS = torch.device("cpu"), torch.get_num_threads()
FOR_MINUTES: dict[str, tuple[str, dict[str, Any]]] = {  # A trainer, and options that shrink the planned patch.
    "Hippocampus": ("nnUNetTrainer", {}),
    "BCV": (
        "nnUNetTrainerNoMirroring",
        {
            "experiment_planner_class_name": "nnUNetPlanner_torchres",
            "overwrite_target_spacing": (8, 6, 6),
            "gpu_memory_target_in_gb": 0.3,
        },
    ),
}


def managers(plan: dict[str, Any], by_torch: Sequence[str] = ()) -> tuple[Any, Any, dict[str, Any]]:
    """nnU-Net's form of our plan. What is named in `by_torch` takes its faster, linear resampling."""
    rule = plan["intensity"][0]
    configuration = {
        "architecture": {},
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": plan["patch_size"],
        "spacing": plan["spacing"],
        "normalization_schemes": ["CTNormalization" if rule["scheme"] == "ct" else "ZScoreNormalization"],
        "use_mask_for_norm": [False],
    }
    for kind, order in {"data": 3, "seg": 1, "probabilities": 1}.items():
        fast = kind in by_torch
        configuration[f"resampling_fn_{kind}"] = "resample_torch_fornnunet" if fast else "resample_data_or_seg_to_shape"
        options = {"num_threads": THREADS} if fast else {"order": order, "order_z": 0}
        configuration[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "force_separate_z": None, **options}
    statistics = dict(zip(("percentile_00_5", "percentile_99_5"), rule.get("clip", ()), strict=False)) | rule
    plans = PlansManager(
        {
            "transpose_forward": [0, 1, 2],
            "transpose_backward": [0, 1, 2],
            "image_reader_writer": "SimpleITKIO",
            "label_manager": "LabelManager",
            "foreground_intensity_properties_per_channel": {"0": statistics},
            "configurations": {"3d": configuration},
        }
    )
    labels = {"background": 0} | {str(label): label for label in range(1, plan["classes"])}
    return plans, plans.get_configuration("3d"), {"labels": labels, "file_ending": ".nii.gz", "channel_names": {0: ""}}


def preprocess(case: Case) -> Run:
    plans, configuration, dataset = managers(case.plan)
    preprocessor, arrays = (
        configuration.preprocessor_class(False),
        (case["image"][None], case["label"][None].astype("i1")),
    )
    preprocessor._sample_foreground_locations = lambda *_, **__: {}  # no part of this row
    return lambda: preprocessor.run_case_npy(*arrays, {"spacing": case.spacing}, plans, configuration, dataset)[1][
        0
    ].clip(0)


def restore(case: Case, by_torch: Sequence[str] = ()) -> Run:
    (plans, configuration, dataset), logits, shape = managers(case.plan, by_torch), case["logits"], case["label"].shape
    properties = {
        "spacing": case.spacing,
        "shape_before_cropping": shape,
        "shape_after_cropping_and_before_resampling": shape,
        "bbox_used_for_cropping": [[0, length] for length in shape],
    }
    labels = plans.get_label_manager(dataset)
    return lambda: export(torch.from_numpy(logits), plans, configuration, labels, properties, False, THREADS)


def restore_by_torch(case: Case) -> Run:
    return restore(case, ["probabilities"])


def augment(case: Case) -> Run:
    from nnunetv2.training.data_augmentation.compute_initial_patch_size import get_patch_size
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    turn = (-np.pi, np.pi)
    steps = nnUNetTrainer.get_training_transforms(BCV_PATCH, turn, None, (0, 1, 2), do_dummy_2d_data_aug=True)
    image, label = case.patch([BCV_PATCH[0], *get_patch_size(BCV_PATCH, turn, turn, turn, (0.85, 1.25))[1:]])
    label = label.short()
    np.random.seed(0)
    torch.manual_seed(0)

    def run() -> None:
        steps(image=image, segmentation=label)

    return run


def loss(case: Case) -> Run:
    from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
    from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
    from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss

    dice = {"batch_dice": True, "smooth": 1e-5, "do_bg": False, "ddp": False}
    weights = 0.5 ** np.arange(len(BCV_SCALES))
    one_level = DC_and_CE_loss(dice, {}, dice_class=MemoryEfficientSoftDiceLoss)
    function, (logits, labels) = (
        DeepSupervisionWrapper(one_level, weights / weights.sum()),
        case.supervised(torch.contiguous_format),
    )
    targets = [
        torch.nn.functional.interpolate(labels, level.shape[2:], mode="nearest-exact").short() for level in logits
    ]
    return lambda: torch.autograd.grad(function(logits, targets), logits)[-1] * 1e6


def predict(model: str, scans: str, output: str, overlap: str, *by_torch: str) -> None:
    network, (plans, configuration, dataset) = (
        scripted(Path(model)),
        managers(json.loads(Path(model, "plan.json").read_bytes()), by_torch),
    )
    predictor = nnUNetPredictor(1 - float(overlap), use_mirroring=False, device=CPU, allow_tqdm=False)
    predictor.manual_initialization(network, plans, configuration, [network.state_dict()], dataset, "", None)
    predictor.predict_from_files_sequential(
        [[str(path)] for path in sorted(Path(scans).iterdir())], _masks(scans, output)
    )


def train(dataset: str, output: str, minutes: str) -> None:
    """Its own plan and network, on all training cases, with its rate's decay fitted to `minutes` of steps alone."""
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api
    from nnunetv2.run.run_training import get_trainer_from_args

    api.extract_fingerprints([1], num_processes=THREADS, verbose=False)
    name, options = FOR_MINUTES[Path(dataset).name.partition("_")[2]]
    api.preprocess([1], plans := api.plan_experiments([1], **options), ["3d_fullres"], [THREADS])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112 (on a few cores, workers only compete with the network)
    trainer = get_trainer_from_args("1", "3d_fullres", "all", name, plans, device=CPU)
    trainer.configuration_manager.configuration["batch_size"] = 2  # a larger batch learns less in minutes
    trainer.on_train_start()
    trainer.network.train()
    torch.set_num_threads(THREADS)
    start, steps = time.perf_counter(), 0
    while (progress := (time.perf_counter() - start) / (60 * float(minutes))) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    print(f"nnU-Net took {steps} steps on patches of {trainer.configuration_manager.patch_size}.")
    trainer.set_deep_supervision_enabled(False)
    predictor = nnUNetPredictor(use_mirroring=False, device=CPU, allow_tqdm=False)
    managed = trainer.plans_manager, trainer.configuration_manager
    predictor.manual_initialization(
        trainer.network, *managed, [trainer.network.state_dict()], trainer.dataset_json, "", None
    )
    scans = Path(dataset, "imagesTs")
    predictor.predict_from_files_sequential([[str(path)] for path in sorted(scans.iterdir())], _masks(scans, output))


def _masks(scans: str | Path, output: str) -> list[str]:
    Path(output).mkdir(parents=True, exist_ok=True)
    return [str(Path(output, path.name.removesuffix(".nii.gz"))) for path in sorted(Path(scans).iterdir())]


if __name__ == "__main__":
    main(globals())
