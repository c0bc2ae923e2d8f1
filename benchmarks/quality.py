"""How well quality.csv tells wrong masks from sound ones, among a bundle's cases and spoilt and foreign scans.

python benchmarks/quality.py BUNDLE --foreign OTHER_SCANS --cases test
"""

import csv
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from unittest.mock import patch

import nibabel
import numpy as np
import typer
from scipy import ndimage, stats

import phtrans_monai
from phtrans_monai.base.files import write_csv
from phtrans_monai.base.progress import console
from phtrans_monai.datasets.cases import Case
from phtrans_monai.images.files import read_image
from phtrans_monai.images.geometry import Volume
from phtrans_monai.inference.measuring import Measurer
from phtrans_monai.inference.profile import make_profile
from phtrans_monai.models.record import Record
from phtrans_monai.settings.workflow import Workflow

WRONG = 0.5  # A mask of a lower mean Dice should be flagged.
SPOILERS = ("foreign", "inverted", "axes", "noise", "blur")

Trial = tuple[str, str, Volume, np.ndarray]  # the case, how it was spoilt, the scan, and its true labels


def trials(cases: Sequence[Case], foreign: Sequence[Path], spoilt: int) -> Iterator[Trial]:
    """Yield each case as it is, and spoilt in `spoilt` ways, which take turns."""
    rng, kinds, strangers = np.random.default_rng(0), cycle(SPOILERS), cycle(foreign)
    for case in cases:
        image, labels = case.read()
        yield case.id, "none", image, labels.data[0]
        for kind in islice(kinds, spoilt):
            if kind == "foreign":
                other = _middle(read_image([next(strangers)]), image.grid.spacing * image.grid.shape)
                yield case.id, kind, other, np.zeros(other.grid.shape, np.uint8)
            elif kind == "axes":
                turn = _wrong_axes(image, rng)
                yield case.id, kind, Volume(turn(image.data[0])[None], image.affine), turn(labels.data[0])
            else:
                yield case.id, kind, Volume(_wrong_values(image, kind, rng)[None], image.affine), labels.data[0]


def _middle(image: Volume, millimetres: np.ndarray) -> Volume:
    """Crop a foreign scan to the field of view that the model knows, so that its size alone does not give it away."""
    size = np.minimum(np.ceil(millimetres / image.grid.spacing).astype(int), image.grid.shape)
    return image.cut((image.grid.shape - size) // 2, size.tolist())


def _wrong_axes(image: Volume, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Return a change of the voxels that the header does not follow: two axes swapped, or one reversed."""
    first, second = rng.permutation(3)[:2].tolist()
    is_swap = rng.random() < 0.5 and np.ptp(np.log(image.grid.spacing[[first, second]])) < 0.1
    return lambda array: array.swapaxes(first, second) if is_swap else np.flip(array, first)


def _wrong_values(image: Volume, kind: str, rng: np.random.Generator) -> np.ndarray:
    voxels = image.data[0]
    if kind == "inverted":
        return voxels.max() + voxels.min() - voxels
    if kind == "noise":
        return voxels + np.float32(rng.uniform(1, 4) * voxels.std()) * rng.standard_normal(voxels.shape[::-1], "f4").T
    width = rng.uniform(0.08, 0.2) * np.median(image.grid.spacing * voxels.shape)  # in mm
    return ndimage.uniform_filter(voxels.T, np.ceil(width / image.grid.spacing[::-1]).astype(int)).T


def mean_dice(mask: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean over the labels that the truth has. Any mask of a foreign scan, even an empty one, scores 0."""
    true, found = truth[truth > 0], mask[mask > 0]
    hits = true[mask[truth > 0] == true]
    scores = [2 * np.sum(hits == value) / (np.sum(true == value) + np.sum(found == value)) for value in np.unique(true)]
    return float(np.mean(scores or [0]))


def run_trial(model: phtrans_monai.Segmenter, trial: Trial) -> dict[str, Any]:
    """Segment a scan from its file, and read its row of quality.csv. A scan that is refused has no mask, and a flag."""
    case, kind, image, truth = trial
    with TemporaryDirectory() as name:
        scan, output = Path(name, "scan.nii"), Path(name, "masks")
        nibabel.save(nibabel.Nifti1Image(image.data[0], image.affine), scan)
        with suppress(phtrans_monai.UserError):
            model.predict(scan, output)
        [row] = csv.DictReader((output / "quality.csv").read_text("utf-8").splitlines())
        dice = mean_dice(np.asarray(nibabel.load(output / scan.name).dataobj), truth) if row["score"] else 0  # type: ignore[attr-defined]
    return {"case": case, "spoilt": kind, "dice": dice, "score": float(row["score"] or 0), "flags": row["flags"]}


@contextmanager
def timing(owner: type, method: str) -> Iterator[list[float]]:
    """Collect the CPU seconds of each call of a method."""
    seconds, original = [], getattr(owner, method)

    def timed(*arguments: Any) -> Any:
        start = time.process_time()
        try:
            return original(*arguments)
        finally:
            seconds.append(time.process_time() - start)

    with patch.object(owner, method, timed):
        yield seconds


def summarise(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    groups = {
        "wrong": [row for row in rows if row["dice"] < WRONG],
        "sound": [row for row in rows if row["dice"] >= WRONG and row["spoilt"] == "none"],
        "spoilt but right": [row for row in rows if row["dice"] >= WRONG and row["spoilt"] != "none"],
    }
    summary = {
        name: f"{sum(bool(row['flags']) for row in group)} of {len(group)} flagged" for name, group in groups.items()
    }
    for name, group in {"all": rows, "sound": groups["sound"]}.items():
        places = [row["score"] + (not row["flags"]) for row in group]  # as quality.csv orders its rows
        summary[f"Spearman, {name}"] = f"{stats.spearmanr(places, [row['dice'] for row in group]).statistic:.2f}"
    return summary


def main(
    bundle: Path,
    foreign: Annotated[list[Path], typer.Option(help="Scans of other anatomy. Repeatable.")],
    cases: Annotated[str, typer.Option(help="validation to choose thresholds, or test for the record.")] = "test",
    spoilt: Annotated[int, typer.Option(help="Spoilt scans for each case.")] = 2,
    fast: bool = False,
    output: Annotated[Path | None, typer.Option(help="A CSV file for the result of every scan.")] = None,
) -> None:
    """Score the flags of a trained bundle of one channel. If its record has no profile, one is made from its cases."""
    workflow = Workflow(bundle, ["train", "evaluate"], {})
    workflow.initialize()
    dataset = workflow.parser["cases"]
    profile = make_profile(dataset.having("train")) | Record.load(bundle / "models").profile
    model = phtrans_monai.Segmenter(bundle, fast=fast, **{"evaluator#profile": profile})
    console.quiet = True
    with timing(Measurer, "measure_prediction") as judging, timing(phtrans_monai.Predictor, "run") as predicting:
        rows = [run_trial(model, trial) for trial in trials(dataset.having(cases), foreign, spoilt)]
    share = f"{sum(judging) / sum(predicting):.1%}"
    if output:
        write_csv(output, [rows[0].keys(), *(row.values() for row in rows)])
    print(json.dumps({"bundle": bundle.name, "cases": cases, **summarise(rows), "share of CPU time": share}))


if __name__ == "__main__":
    typer.run(main)
