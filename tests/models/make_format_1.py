"""Run with the code of format 1's commit: make bundles of every kind in the working folder, and their masks."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from ignite.engine import Events
from monai.bundle import ConfigWorkflow

import phtrans_monai as p
from phtrans_monai.bundle.export import assemble

assert Path(p.__file__).is_relative_to(sys.argv[1])
assemble.write_formats = lambda *_: None  # TorchScript and ONNX are slow to write, and no later version reads them.
SHORT = {"epochs": 1, "steps_per_epoch": 12}

p.plan("scans", "trained", minutes=0.1, device="cpu")
for name in ("stopped", "folds"):
    shutil.copytree("trained", name)
p.train("trained", **SHORT, spacing=[1.2, 1.2, 1.2])
for fold in (0, 1):
    p.train("folds", **SHORT, fold=fold)
p.train(p.plan("scans", "unet", "unet", minutes=0.1, device="cpu"), **SHORT)
p.export("trained", ".", name="exported")

workflow = ConfigWorkflow("stopped/configs/train.json", epochs=2, steps_per_epoch=12)
workflow.initialize()
workflow.trainer.add_event_handler(Events.ITERATION_COMPLETED(once=13), sys.exit)
with suppress(SystemExit):
    workflow.trainer.run()

shutil.copytree(Path(sys.argv[1], "bundles/pdau_net_drishti"), "two_stage")
small = {"network_def#channels": [4, 8], "patch_size": [32, 32], "crop_size": 96, "batch_size": 2}
p.train("two_stage", dataset_dir="pictures", epochs=1, steps_per_epoch=8, **small)

for name in ("trained", "stopped", "folds", "unet", "exported", "two_stage"):
    inputs = "pictures/Test/Images" if name == "two_stage" else "scans/images/patient0_ED.nii.gz"
    p.predict(name, inputs, f"masks/{name}", amp=False)
