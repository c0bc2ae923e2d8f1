"""Time phtrans-monai, nnU-Net and stock MONAI side by side, on Linux. `make bench` runs this; see docs/speed.md."""

import math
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
from measuring import HEADER, OURS, PHTRANS, Cost, agreement, print_row, run
from networks import matrix_rate, operations, print_networks

import phtrans_monai as p
from phtrans_monai.base.files import read_json
from phtrans_monai.datasets.convert import write_nnunet
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.images.geometry import Volume

CONTENDERS = Path(__file__).with_name("contenders")
QUICK = ("start", "stages", "folder")
PARTS = (*QUICK, "ct", "large", "fast", "networks", "race", "race_ct")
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
    "MONAI": ["stock"],
    "MONAI with our network": ["stock", "ours"],
}
VARIANTS = {"by default": [], "in float32": ["--set", "amp=False"], "`--fast`": ["--fast"]}
CT_MINUTES, CT_SCANS = 10, 2


@dataclass
class Benchmark:
    data: Path
    bcv: Path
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
        inputs.write_case(large, *self.abdomen, self.paper_model)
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
        scans = self.test_scans(self.hippocampus)
        self.predictions("41 Hippocampus scans", self.hippocampus_model, scans, ["nnU-Net", "MONAI"], self.hippocampus)

    def ct(self) -> None:
        """The peers have no coarse stage, so they run the fine one over the whole scan."""
        peers = ["nnU-Net by torch", "MONAI", "MONAI with our network"]
        scans = self.test_scans(self.bcv, CT_SCANS)
        self.predictions(f"{CT_SCANS} BCV scans", self.ct_model, scans, peers, self.bcv, VARIANTS)

    def large(self) -> None:
        for times in (1, 10):
            scan = self.output / "repeated" / f"ct{times}.nii.gz"
            inputs.write_scan(scan, Volume(np.tile(self.abdomen[0].data, (1, times, 1, 1)), self.abdomen[0].affine))
            cost = run(PHTRANS, "predict", self.ct_model, scan, "-o", self.fresh(OURS), log=self.log)
            print_row(f"A BCV scan, {times} times as long", {OURS: cost}, f"{cost.gigabytes:.2f} GB" if cost else "–")

    def fast(self) -> None:
        acdc = self.data / "ACDC"
        for data, model in {self.bcv: self.ct_model, acdc: self.trained("ACDC", acdc, minutes=3, dims=2)}.items():
            costs, dice = {}, {}
            for name, flags in {"the default": [], OURS: ["--fast"]}.items():
                masks = self.fresh(name)
                costs[name] = run(PHTRANS, "predict", model, self.test_scans(data), "-o", masks, *flags, log=self.log)
                dice[name] = np.array([label["dice"] for label in self.scores(masks, data)["labels"].values()])
            default, fast = dice.values()
            remark = f"Dice {fast.mean():.4f} for {default.mean():.4f}; a label falls by {max(default - fast):.4f}"
            print_row(f"`--fast` on {model.name}", costs, remark)

    def networks(self) -> None:
        print_networks()

    def race(self) -> None:
        """nnU-Net gets ten times our time, for its steps alone."""
        model, masks = self.fresh("race"), self.fresh("race masks")
        run(PHTRANS, "plan", self.hippocampus, "-o", model, "--minutes", self.race_minutes, log=self.log)
        cost = run(PHTRANS, "train", model, log=self.log)
        run(PHTRANS, "predict", model, self.hippocampus / "imagesTs", "-o", masks, log=self.log)
        print_row("Training on Hippocampus", {OURS: cost}, f"Dice {self.mean_dice(masks, self.hippocampus):.4f}")
        masks = self.train_nnunet("Hippocampus", self.hippocampus, 10 * self.race_minutes)
        print(f"nnU-Net on Hippocampus: Dice {self.mean_dice(masks, self.hippocampus):.4f}")

    def race_ct(self) -> None:
        """nnU-Net's side of the ten-minute row of docs/results.md."""
        masks = self.train_nnunet("BCV", self.bcv, CT_MINUTES)
        for convention in ("transunet", "standard"):
            print(f"nnU-Net on BCV, {convention}: {self.scores(masks, self.bcv, '--convention', convention)['mean']}")

    def train_nnunet(self, name: str, data: Path, minutes: float) -> Path:
        """Return the folder of nnU-Net's masks for the test cases."""
        home, masks = self.fresh("nnU-Net"), self.fresh("nnU-Net masks")
        write_nnunet(read_dataset(data), raw := home / "raw" / f"Dataset001_{name}")
        folders = {f"nnUNet_{kind}": home / kind for kind in ("raw", "preprocessed", "results")}
        self.contender("nnunet", "train", raw, masks, minutes, **folders)
        return masks

    def predictions(
        self,
        work: str,
        model: Path,
        scans: Path,
        peers: Sequence[str],
        truth: Path,
        variants: Mapping[str, Sequence[str]] = {"whole command": []},
    ) -> None:
        costs, dice = {}, {}
        for name in peers:
            (script, *options), masks = PREDICTORS[name], self.fresh(name)
            costs[name] = self.contender(script, "predict", model / "peer", scans, masks, 0.5, *options)
            dice[name] = self.mean_dice(masks, truth) if costs[name] else math.nan
        for variant, flags in variants.items():
            cost = run(PHTRANS, "predict", model, scans, "-o", masks := self.fresh(OURS), *flags, log=self.log)
            scores = {"ours": self.mean_dice(masks, truth)} | dice
            remark = "Dice: " + ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
            print_row(f"{work}, {variant}", {OURS: cost, **costs}, remark)

    def contender(self, script: str, *arguments: object, **variables: object) -> Cost | None:
        python = self.peer_python if script == "nnunet" else sys.executable
        return run(python, CONTENDERS / f"{script}.py", *arguments, log=self.log, **variables)

    def trained(self, name: str, data: Path, minutes: float, dims: int = 3) -> Path:
        """A planned bundle, which later runs of the benchmark use again."""
        if not (bundle := self.output / "models" / name).exists():
            p.plan(data, bundle, dims=dims, minutes=minutes, device="cpu")
        p.train(bundle, device="cpu")
        return bundle

    def test_scans(self, data: Path, count: int | None = None) -> Path:
        """A folder with the first test scans of a data set, as they were downloaded."""
        (folder := self.fresh("scans")).mkdir(parents=True)
        for case in read_dataset(data).having("test")[:count]:
            shutil.copy(case.images[0], folder)
        return folder

    def scores(self, masks: Path, data: Path, *flags: str) -> dict:
        run(PHTRANS, "evaluate", masks, data, "-o", masks / "scores", *flags, log=self.log)
        return read_json(masks / "scores" / "metrics.json")

    def mean_dice(self, masks: Path, data: Path) -> float:
        return self.scores(masks, data)["mean"]["dice"]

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
        """The first of BCV's test scans, and its labels."""
        image, labels = read_dataset(self.bcv).having("test")[0].read()
        return image.oriented("SAL"), labels.oriented("SAL")

    @cached_property
    def ct_model(self) -> Path:
        return inputs.with_peer_model(self.trained("BCV", self.bcv, minutes=CT_MINUTES))

    @cached_property
    def paper_model(self) -> Path:
        model = self.output / "models" / "paper"
        return model if model.exists() else inputs.untrained_bcv(model, self.bcv)


def main(
    data: Annotated[Path, typer.Argument(help="A folder with Task04_Hippocampus and ACDC.")],
    bcv: Annotated[Path, typer.Argument(help="The download of BCV.", exists=True)],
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
    benchmark = Benchmark(data, bcv, peer_python.absolute(), output.absolute(), race_minutes)
    print(HEADER)
    for part in only or (QUICK if quick else PARTS):
        getattr(benchmark, part)()


if __name__ == "__main__":
    typer.run(main)
