"""nnU-Net's own models, run by `nnUNetv2_predict` and by `phtrans predict`, on Linux. See docs/nnunet.md."""

import json
import shutil
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from measuring import HEADER, OURS, PHTRANS, Cost, masks_in, print_row, run

from phtrans_monai.base.files import read_json, write_json
from phtrans_monai.datasets.cases import Case
from phtrans_monai.datasets.convert import write_nnunet
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.evaluation.metrics import dice_scores
from phtrans_monai.images.files import read_grid
from phtrans_monai.inference.runtime import half_precision

TRAINING = Path(__file__).with_name("contenders") / "nnunet_training.py"
TRAINING_CASES = 6


@dataclass(frozen=True)
class Model:
    """A stock configuration, trained for a few steps. A `narrow` one has four stages of a quarter of the width."""

    data: str
    configuration: str
    patch: list[int]
    steps: int
    residual: bool = False
    narrow: bool = True
    mirror: bool = False
    scans: int = 3
    folds: list[int | str] = field(default_factory=lambda: ["all"])
    transpose: list[int] | None = None
    edits: dict[str, Any] = field(default_factory=dict)


MODELS = {
    "hippocampus": Model("hippocampus", "3d_fullres", [24, 32, 24], 100, mirror=True, folds=[0, 1]),
    "regions": Model("regions", "3d_fullres", [32, 24, 24], 70, residual=True, transpose=[1, 2, 0]),
    "acdc": Model("acdc", "2d", [96, 96], 250, mirror=True, edits={"use_mask_for_norm": [True]}),
    "sarcoma": Model("sarcoma", "3d_fullres", [16, 32, 32], 80, residual=True, scans=2),
    "bcv": Model("bcv", "3d_lowres", [16, 32, 32], 200, scans=1, edits={"spacing": [8.0, 6.0, 6.0]}),
    "timed": Model("bcv", "3d_lowres", [32, 64, 64], 6, narrow=False, scans=1),
}
DATASETS = list(dict.fromkeys(model.data for model in MODELS.values()))
REGIONS: dict[str, Any] = {"label_names": {1: "whole", 2: "posterior"}, "regions": [[1, 2], [2]]}


@dataclass
class Benchmark:
    folders: dict[str, Path]
    peer_python: Path
    output: Path

    def agreement(self, name: str) -> None:
        """Print the Dice between the two programs' masks for each label that either has, in float32."""
        theirs, ours = self.output / name / "nnU-Net", self.output / name / "ours"
        if not (self.predict_with_nnunet(name, name, theirs) and self.predict(name, ours, "--set", "amp=False")):
            raise SystemExit(f"{name}: a prediction failed; see {self.output / 'log.txt'}.")
        ours_flat, theirs_flat = masks_in(ours), masks_in(theirs)
        scores = dice_scores(ours_flat, theirs_flat, int(max(ours_flat.max(), theirs_flat.max())) + 1)
        listed = ", ".join(f"{score:.4f}" for score in scores if not np.isnan(score))
        differing = f"{np.count_nonzero(ours_flat != theirs_flat):,} of {np.count_nonzero(theirs_flat):,}"
        print(f"| {name} | {listed} | {differing} |", flush=True)

    def speed(self, name: str) -> None:
        """Time both programs from file to file, with the same windows and without mirroring."""
        folder, by_torch = self.output / name, self.with_torch_resampling(name)
        peers = {
            "nnU-Net": self.predict_with_nnunet(name, name, folder / "nnU-Net"),
            "nnU-Net by torch": self.predict_with_nnunet(name, by_torch, folder / "by torch"),
        }
        variants = {"in float32": ["--set", "amp=False"]}
        if half_precision(torch.device("cpu")):
            variants["by default"] = []
        for variant, flags in variants.items():
            ours = self.predict(name, folder / "ours", *flags)
            share = np.mean(masks_in(folder / "ours") == masks_in(folder / "nnU-Net"))
            print_row(f"A BCV scan, {variant}", {OURS: ours, **peers}, f"{share:.4%} of the voxels agree")

    def predict_with_nnunet(self, name: str, plans: str, output: Path) -> Cost | None:
        """Run it without worker processes, which on few cores take more time and memory."""
        model = MODELS[name]
        self.trained(name)
        flags: list[object] = [
            "-d",
            DATASETS.index(model.data) + 1,
            "-c",
            model.configuration,
            "-p",
            plans,
            "-f",
            *model.folds,
        ]
        flags += ["-device", "cpu", "-npp", 0, "-nps", 0, "--disable_progress_bar"] + ["--disable_tta"] * (
            not model.mirror
        )
        return self.run(self.peer_python.with_name("nnUNetv2_predict"), "-i", self.scans(name), "-o", output, *flags)

    def predict(self, name: str, output: Path, *flags: str) -> Cost | None:
        bundle = self.output / name / "bundle"
        for folder in (bundle, output):
            shutil.rmtree(folder, ignore_errors=True)
        self.run(PHTRANS, "import-nnunet", self.trained(name), "--output", bundle)
        mirror = ["--mirror"] * MODELS[name].mirror
        return self.run(
            PHTRANS, "predict", bundle, self.scans(name), "--output", output, "--device", "cpu", *mirror, *flags
        )

    def trained(self, name: str) -> Path:
        """Return the model's results folder. On first use, nnU-Net trains all the like models of its data."""
        model = MODELS[name]
        number = DATASETS.index(model.data) + 1
        title = f"Dataset{number:03}_{model.data}"
        folder = self.output / "results" / title / f"nnUNetTrainer__{name}__{model.configuration}"
        if not (folder / f"fold_{model.folds[-1]}" / "checkpoint_final.pth").exists():
            dataset = read_dataset(self.folders[model.data])
            dataset = replace(dataset, cases=dataset.having("train")[:TRAINING_CASES])
            shutil.rmtree(raw := self.output / "raw" / title, ignore_errors=True)
            write_nnunet(replace(dataset, **REGIONS) if model.data == "regions" else dataset, raw)
            models = {key: asdict(other) for key, other in MODELS.items() if _is_like(other, model)}
            if not self.run(self.peer_python, TRAINING, number, json.dumps(models)):
                raise SystemExit(f"{name}: nnU-Net's training failed; see {self.output / 'log.txt'}.")
        return folder

    def with_torch_resampling(self, name: str) -> str:
        """Copy a model with nnU-Net's faster resampling in its plans, and return the name of those plans."""
        source, plans_name = self.trained(name), f"{name}ByTorch"
        folder = source.with_name(source.name.replace(name, plans_name))
        plans = read_json(shutil.copytree(source, folder, dirs_exist_ok=True) / "plans.json")
        for kind in ("data", "seg", "probabilities"):
            plans["configurations"][MODELS[name].configuration] |= {
                f"resampling_fn_{kind}": "resample_torch_fornnunet",
                f"resampling_fn_{kind}_kwargs": {
                    "is_seg": kind == "seg",
                    "force_separate_z": None,
                    "num_threads": torch.get_num_threads(),
                },
            }
        write_json(folder / "plans.json", plans)
        return plans_name

    def scans(self, name: str) -> Path:
        """Return a folder with the smallest test scans, as they were downloaded but under nnU-Net's names."""
        model, folder = MODELS[name], self.output / name / "scans"
        if not folder.exists():
            folder.mkdir(parents=True)
            for case in sorted(read_dataset(self.folders[model.data]).having("test"), key=_extent)[: model.scans]:
                for index, path in enumerate(case.images):
                    shutil.copyfile(path, folder / f"{case.id}_{index:04}.nii.gz")
        return folder

    def run(self, *command: object) -> Cost | None:
        folders = {f"nnUNet_{kind}": self.output / kind for kind in ("raw", "preprocessed", "results")}
        return run(*command, log=self.output / "log.txt", **folders)


def _is_like(one: Model, other: Model) -> bool:
    return (one.data, one.narrow) == (other.data, other.narrow)


def _extent(case: Case) -> float:
    grid = read_grid(case.images[0])
    return float(np.prod(grid.shape * grid.spacing))


def main(
    peer_python: Annotated[Path, typer.Argument(help="The Python of an environment with nnunetv2.")],
    hippocampus: Annotated[Path | None, typer.Option(help="The Decathlon's task, with labelsTs.")] = None,
    acdc: Path | None = None,
    sarcoma: Annotated[Path | None, typer.Option(help="CT and PET in nnU-Net's layout, with labelsTs.")] = None,
    bcv: Path | None = None,
    speed: Annotated[bool, typer.Option("--speed", help="Time a full-size model on BCV instead.")] = False,
    output: Path = Path("runs/nnunet"),
) -> None:
    """Print a Markdown row for each model of the data sets given. Trained models are kept in `output`."""
    given = {"hippocampus": hippocampus, "regions": hippocampus, "acdc": acdc, "sarcoma": sarcoma, "bcv": bcv}
    output.mkdir(parents=True, exist_ok=True)
    folders = {data: folder for data, folder in given.items() if folder}
    benchmark = Benchmark(folders, peer_python.absolute(), output.absolute())
    print(HEADER if speed else "| Model | Dice of each label | Differing voxels, of the foreground |\n|---|---|---|")
    for name, model in MODELS.items():
        if model.data in folders and model.narrow != speed:
            (benchmark.speed if speed else benchmark.agreement)(name)


if __name__ == "__main__":
    typer.run(main)
