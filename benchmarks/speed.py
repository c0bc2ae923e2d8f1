"""Time phtrans-monai, nnU-Net and stock MONAI side by side, on Linux. `make bench` runs this; see docs/speed.md."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import inputs
import numpy as np
import typer
from measuring import HEADER, OURS, PHTRANS, Cost, agreement, masks_in, print_row, run
from networks import matrix_rate, operations, print_networks

import phtrans_monai as p
from phtrans_monai.base.files import read_json
from phtrans_monai.datasets.convert import write_nnunet
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.datasets.phantom import write_phantoms
from phtrans_monai.images.files import read_image
from phtrans_monai.images.geometry import Volume
from phtrans_monai.models.folder import models_folder
from phtrans_monai.models.record import HISTORY

CONTENDERS = Path(__file__).with_name("contenders")
QUICK = ("start", "stages", "folder")
PARTS = (*QUICK, "agreement", "fast", "large", "networks", "ct", "race")
STAGES = {  # each with the contenders that have it, as "script" or "script:job"
    "preprocess": {"nnU-Net": "nnunet", "MONAI": "stock"},
    "restore": {"nnU-Net": "nnunet", "nnU-Net by torch": "nnunet:restore_by_torch", "MONAI": "stock"},
    "hd95": {"MONAI": "stock"},
    "augment": {"nnU-Net": "nnunet", "MONAI": "stock"},
    "loss": {"nnU-Net": "nnunet", "MONAI": "stock"},
    "window": {"plain PyTorch": "stock"},
    "window_in_float32": {"plain PyTorch": "stock:window"},
}
PREDICTORS = {
    "nnU-Net": ["nnunet"],
    "nnU-Net by torch": ["nnunet", "data", "probabilities"],
    "nnU-Net restoring by torch": ["nnunet", "probabilities"],
    "MONAI": ["stock"],
}
VARIANTS = {
    "the same windows in float32": ["--set", "skip_air=False", "--set", "amp=False"],
    "the same windows": ["--set", "skip_air=False"],
    "by default": [],
}
SHORTCUTS = {"with the air": VARIANTS["the same windows"], "the default": [], OURS: ["--fast"]}
NNUNET_BATCH = 2  # its planned 6 learns far less in minutes


@dataclass
class Benchmark:
    data: Path
    peer_python: Path
    output: Path
    race_minutes: float

    def start(self) -> None:
        for work, arguments in {"`phtrans --help`": ["--help"], "A usage error": ["predict"]}.items():
            cost = run("sh", "-c", '"$@"; [ $? -le 1 ]', "sh", PHTRANS, *arguments, log=self.log)
            print_row(work, {OURS: cost}, "–")

    def stages(self) -> None:
        small, large = self.output / "small", self.output / "large"
        image, labels = (volume.oriented("SAL") for volume in read_dataset(self.hippocampus).cases[0].read())
        inputs.write_case(small, image, labels, self.hippocampus_model, spacing=[0.8] * 3)
        inputs.write_case(large, *self.abdomen, self.bcv_model)
        rows = [*((stage, small) for stage in list(STAGES)[:3]), *((stage, large) for stage in STAGES)]
        entries = [
            {
                name: (*f"{entry}:{stage}".split(":")[:2], folder)
                for name, entry in ({OURS: "ours"} | STAGES[stage]).items()
            }
            for stage, folder in rows
        ]
        for script in ("ours", "stock", "nnunet"):
            jobs = [f"{job}:{folder}" for row in entries for owner, job, folder in row.values() if owner == script]
            self.contender(script, "stages", *dict.fromkeys(jobs))
        for (stage, folder), row in zip(rows, entries, strict=True):
            files = {name: folder / f"{script}.{job}.json" for name, (script, job, _) in row.items()}
            costs = {name: Cost(*read_json(path)) if path.exists() else None for name, path in files.items()}
            remark = agreement(*[np.load(path.with_suffix(".npy")) for name, path in files.items() if costs[name]][:2])
            if stage.startswith("window") and (ours := costs[OURS]):
                rate, limit = operations(inputs.BCV_BUNDLE, training=False) / ours.seconds, matrix_rate()
                remark += f"; {rate / limit:.0%} of the float32 rate of {limit / 1e9:.0f} GFLOP/s"
            print_row(f"{stage}, {'Hippocampus' if folder == small else 'CT'}", costs, remark)

    def folder(self) -> None:
        for case in read_dataset(self.hippocampus).having("test"):
            inputs.write_scan(self.output / "scans" / case.images[0].name, read_image(case.images))
        self.predictions("41 Hippocampus scans", self.hippocampus_model, self.output / "scans", ["nnU-Net", "MONAI"])

    def agreement(self) -> None:
        """A model that has learnt something, whose labels are worth comparing."""
        model = inputs.with_peer_model(self.trained("abdomen", self.ct_data, minutes=1.5))
        self.predictions("CT, small trained network", model, self.ct_data / "images", ["nnU-Net"], VARIANTS)

    def ct(self) -> None:
        """Each peer takes ten minutes or more for this, so only the fastest that resamples as we do runs."""
        variants = VARIANTS | {"`--fast`": ["--fast"]}
        peers = ["nnU-Net restoring by torch"]
        self.predictions("CT, PHTrans for BCV", self.bcv_model, self.ct_data / "images", peers, variants)

    def large(self) -> None:
        model = self.output / "models" / "tiny"
        model = model if model.exists() else inputs.untrained_bcv(model, self.ct_data, **inputs.TINY)
        image = self.abdomen[0]
        inputs.write_scan(
            self.output / "tenfold" / "ct.nii.gz", Volume(np.tile(image.data, (1, 10, 1, 1)), image.affine)
        )
        variants = {"the same windows": ["--set", "skip_air=False", "--set", "overlap=0.2"]}
        for work, scans in {"CT": self.ct_data / "images", "Ten times that CT": self.output / "tenfold"}.items():
            self.predictions(f"{work}, tiny network", model, scans, ["nnU-Net by torch", "MONAI"], variants, 0.2)

    def fast(self) -> None:
        write_phantoms(self.output / "phantoms")
        models: dict[str, tuple[Path, dict]] = {
            "ACDC": (self.data / "ACDC", {"minutes": 3, "dims": 2}),
            "phantoms": (self.output / "phantoms", {"minutes": 1.5, "patch_size": [16, 24, 24], "batch_size": 4}),
        }
        for name, (data, settings) in models.items():
            model, costs, dice = self.trained(name, data, **settings), {}, {}
            scans = [case.images[0] for case in read_dataset(data).having("test")]
            for contender, flags in SHORTCUTS.items():
                masks = self.fresh(f"{name} {contender}")
                costs[contender] = run(PHTRANS, "predict", model, *scans, "-o", masks, *flags, log=self.log)
                dice[contender] = [label["dice"] for label in self.scores(masks, data, model)["labels"].values()]
            means = ", ".join(f"{contender} {np.mean(labels):.4f}" for contender, labels in dice.items())
            fall = max(np.max(list(dice.values()), axis=0) - dice[OURS])
            print_row(f"`--fast` on {name}", costs, f"Dice: {means}; largest fall of a label {fall:.4f}")

    def networks(self) -> None:
        print_networks()

    def race(self) -> None:
        """nnU-Net gets ten times our time, for its steps alone."""
        model, masks = self.fresh("race"), self.fresh("race masks")
        run(PHTRANS, "plan", self.hippocampus, "-o", model, "--minutes", self.race_minutes, log=self.log)
        costs = {OURS: run(PHTRANS, "train", model, log=self.log)}
        run(PHTRANS, "predict", model, self.hippocampus / "imagesTs", "-o", masks, log=self.log)
        ours = self.scores(masks, self.hippocampus, model)["mean"]["dice"]
        home, masks = self.fresh("nnU-Net"), self.fresh("nnU-Net masks")
        write_nnunet(read_dataset(self.hippocampus), raw := home / "raw" / "Dataset001_Hippocampus")
        folders = {f"nnUNet_{name}": home / name for name in ("raw", "preprocessed", "results")}
        cost = self.contender("nnunet", "train", raw, masks, 10 * self.race_minutes, NNUNET_BATCH, **folders)
        theirs = self.scores(masks, self.hippocampus, model)["mean"]["dice"]
        costs["nnU-Net"] = cost and Cost(600 * self.race_minutes, cost.gigabytes)
        print_row("Training on Hippocampus", costs, f"test Dice {ours:.4f}; nnU-Net {theirs:.4f}")

    def predictions(
        self,
        work: str,
        model: Path,
        scans: Path,
        peers: Sequence[str],
        variants: Mapping[str, Sequence[str]] = {"whole command": []},
        overlap: float = 0.5,
    ) -> None:
        masks, costs = {name: self.fresh(name) for name in peers}, {}
        for name in peers:
            script, *options = PREDICTORS[name]
            costs[name] = self.contender(script, "predict", model / "peer", scans, masks[name], overlap, *options)
        for variant, flags in variants.items():
            ours, peer = self.fresh(OURS), next((name for name in peers if costs[name]), None)
            cost = run(PHTRANS, "predict", model, scans, "-o", ours, "--set", "keep_largest=[]", *flags, log=self.log)
            trained = (models_folder(model) / HISTORY).exists()  # initial weights leave most voxels in a tie
            remark = agreement(masks_in(ours), masks_in(masks[peer])) if trained and peer and cost else "–"
            print_row(f"{work}, {variant}", {OURS: cost, **costs}, remark)

    def contender(self, script: str, *arguments: object, **variables: object) -> Cost | None:
        python = self.peer_python if script == "nnunet" else sys.executable
        return run(python, CONTENDERS / f"{script}.py", *arguments, log=self.log, **variables)

    def trained(self, name: str, data: Path, minutes: float, dims: int = 3, **settings: object) -> Path:
        """A planned bundle, which later runs of the benchmark use again."""
        if not (bundle := self.output / "models" / name).exists():
            p.plan(data, bundle, dims=dims, minutes=minutes, device="cpu")
        p.train(bundle, device="cpu", **settings)
        return bundle

    def scores(self, masks: Path, data: Path, model: Path) -> dict:
        run(PHTRANS, "evaluate", masks, data, "-o", masks / "scores", "--bundle", model, log=self.log)
        return read_json(masks / "scores" / "metrics.json")

    def fresh(self, name: str) -> Path:
        shutil.rmtree(folder := self.output / "results" / name, ignore_errors=True)
        return folder

    @property
    def log(self) -> Path:
        return self.output / "log.txt"

    @property
    def hippocampus(self) -> Path:
        return self.data / "Task04_Hippocampus"

    @cached_property
    def hippocampus_model(self) -> Path:
        return inputs.with_peer_model(self.trained("hippocampus", self.hippocampus, minutes=0.7))

    @cached_property
    def abdomen(self) -> tuple[Volume, Volume]:
        return inputs.abdomen(self.data / "abdomen")

    @cached_property
    def ct_data(self) -> Path:
        for name, volume in zip(("images", "labels"), self.abdomen, strict=True):
            if not (path := self.output / "ct" / name / "ct.nii.gz").exists():
                inputs.write_scan(path, volume)
        return self.output / "ct"

    @cached_property
    def bcv_model(self) -> Path:
        model = self.output / "models" / "bcv"
        return model if model.exists() else inputs.untrained_bcv(model, self.ct_data)


def main(
    data: Annotated[Path, typer.Argument(help="A folder with Task04_Hippocampus, ACDC and abdomen.")],
    peer_python: Annotated[Path, typer.Argument(help="The Python of an environment with nnunetv2.")],
    quick: Annotated[bool, typer.Option("--quick", help=f"Only {', '.join(QUICK)}.")] = False,
    only: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(PARTS)}. Repeatable.")] = None,
    output: Path = Path("runs/speed"),
    race_minutes: float = 1,
) -> None:
    """Print one Markdown row for each piece of work."""
    if unknown := set(only or ()) - set(PARTS):
        raise typer.BadParameter(f"There is no part called {', '.join(unknown)}.")
    output.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(data, peer_python.absolute(), output.absolute(), race_minutes)
    print(HEADER)
    for part in only or (QUICK if quick else PARTS):
        getattr(benchmark, part)()


if __name__ == "__main__":
    typer.run(main)
