"""Have nnU-Net verify a data set, plan it, and train models briefly. This runs in nnU-Net's own environment.

python nnunet_training.py DATASET_ID MODELS     MODELS is JSON: the fields of `nnunet_models.Model` by its name
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as api
from nnunetv2.paths import nnUNet_preprocessed
from nnunetv2.run.run_training import get_trainer_from_args
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler

NARROW_STAGES = 4
WORKERS = "nnUNet_n_proc_DA"  # for augmentation; planning needs one, but in training it only competes with the network


def write_plans(dataset: int, name: str, model: dict[str, Any]) -> None:
    """Write the stock planner's plans under `name`, with the model's edits."""
    planner = "nnUNetPlannerResEncM" if model["residual"] else "ExperimentPlanner"
    os.environ[WORKERS] = "1"
    api.plan_experiments([dataset], planner, overwrite_plans_name=name)
    [path] = Path(str(nnUNet_preprocessed)).glob(f"Dataset{dataset:03}_*/{name}.json")
    plans = json.loads(path.read_bytes())
    configuration = plans["configurations"][model["configuration"]]
    configuration |= {"batch_size": 2, "data_identifier": name, **model["edits"]}
    configuration.pop("next_stage", None)
    if model["narrow"]:
        arguments = configuration["architecture"]["arch_kwargs"]
        arguments |= {key: value[:NARROW_STAGES] for key, value in arguments.items() if isinstance(value, list)}
        arguments |= {
            "n_stages": NARROW_STAGES,
            "features_per_stage": [width // 4 for width in arguments["features_per_stage"]],
            "n_conv_per_stage_decoder": arguments["n_conv_per_stage_decoder"][: NARROW_STAGES - 1],
        }
        configuration["patch_size"] = model["patch"]
    order = model["transpose"] or plans["transpose_forward"]
    plans |= {"transpose_forward": order, "transpose_backward": [order.index(axis) for axis in range(3)]}
    path.write_text(json.dumps(plans))


def train(dataset: int, name: str, model: dict[str, Any], fold: int | str) -> None:
    """Train on the model's patch. The results keep the planned one, for which the network is the same."""
    os.environ[WORKERS] = "0"
    torch.manual_seed(0)
    trainer = get_trainer_from_args(
        str(dataset), model["configuration"], fold, "nnUNetTrainer", name, device=torch.device("cpu")
    )
    trainer.configuration_manager.configuration = trainer.configuration_manager.configuration | {
        "patch_size": model["patch"]
    }
    trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, model["steps"], 1
    trainer.initialize()
    trainer.optimizer = torch.optim.Adam(trainer.network.parameters())  # its own SGD finds nothing in so few steps
    trainer.lr_scheduler = PolyLRScheduler(trainer.optimizer, trainer.initial_lr, trainer.num_epochs)
    trainer.run_training()


if __name__ == "__main__":
    number, models = int(sys.argv[1]), json.loads(sys.argv[2])
    api.extract_fingerprints([number], num_processes=1, check_dataset_integrity=True, verbose=False)
    for identifier, fields in models.items():
        write_plans(number, identifier, fields)
        api.preprocess([number], identifier, [fields["configuration"]], [1])
        for each in fields["folds"]:
            train(number, identifier, fields, each)
