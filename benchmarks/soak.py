"""Kill a training at random moments, and compare its end with an unbroken run's, bit for bit.

Each attempt is a forked process that runs the same command and gets SIGKILL. Forking spares it the imports.
"""

import json
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from ignite.engine import Engine, Events

import phtrans_monai as api
from phtrans_monai.base.progress import console
from phtrans_monai.cli import run_script
from phtrans_monai.datasets.phantom import write_phantoms

PHASES = ("start-up", "step", "validation", "checkpoint", "weights")  # the last two are saves
EPOCH = 4  # steps
FORK = multiprocessing.get_context("fork")


def soak(kills: int = 20, seed: int = 0) -> None:
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    console.quiet, rng, places = True, random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_phantoms(folder / "data")
        unbroken = api.plan(folder / "data", folder / "unbroken", minutes=0.1, device="cpu")
        broken = Path(shutil.copytree(unbroken, folder / "broken"))
        settings = {"epochs": 2 * kills, "steps_per_epoch": EPOCH, "device": "cpu", "val_interval": 2}
        settings |= {"patch_size": [16, 32, 32], "spacing": [12, 8, 8], "network_def#dropout": 0.1}
        api.train(unbroken, **settings)
        for kill in range(1, kills + 1):
            gap = rng.choice([600, 0.05])  # the short one gives checkpoints within epochs
            aim = "start-up" if kill == 1 else rng.choices(PHASES, (1, 6, 3, 5, 5))[0]
            place, step = _attempt(broken, settings | {"checkpoint_seconds": gap}, aim, rng)
            checkpoint = broken / "models" / "checkpoint.pt"
            saved = torch.load(checkpoint)["step"] if checkpoint.exists() else 0
            partials = [path.name.split(".", 2)[2] for path in broken.glob("*/**/.????????.*")]
            print(f"kill {kill:2}: in {place:10} at step {max(step, saved):3}, checkpoint at {saved:3}", *partials)
            places[place] += 1
            if step - saved > EPOCH:
                sys.exit("More than one checkpoint interval was lost.")
        api.train(broken, **settings)
        print(", ".join(f"{count} in {place}" for place, count in places.items()))
        if _outcome(broken) != _outcome(unbroken):
            sys.exit("The killed run ended with other files than the unbroken one.")
        print("model.pt, model_best.pt, losses and scores are identical, and no partial file is left.")


def _attempt(bundle: Path, settings: dict[str, Any], aim: str, rng: random.Random) -> tuple[str, int]:
    """Kill the run soon after it enters the phase `aim`. Returns the phase and the step that the kill really met."""
    status, earliest = FORK.RawArray("i", 2), rng.randrange(EPOCH)
    process = FORK.Process(target=_train, args=(bundle, settings, status))
    process.start()
    steps: set[int] = set()
    while process.is_alive() and not (PHASES[status[0]] == aim and (len(steps) > earliest or aim == "start-up")):
        steps |= {status[1]} - {0}
        time.sleep(0.0005)
    time.sleep(rng.uniform(0, 0.5 if aim == "start-up" else 0.005))
    process.kill()
    process.join()
    if process.exitcode != -9:
        sys.exit(f"The run ended by itself, with exit code {process.exitcode}.")
    return PHASES[status[0]], status[1]


def _train(bundle: Path, settings: dict[str, Any], status: Any) -> None:
    """Train, and keep the present phase and step in `status`."""

    def enter(trainer: Engine, phase: str) -> None:
        status[:] = PHASES.index(phase), trainer.state.iteration

    def watch(trainer: Engine) -> None:
        trainer.add_event_handler(Events.ITERATION_STARTED, enter, "step")
        trainer.add_event_handler(Events.EPOCH_COMPLETED(every=settings["val_interval"]), enter, "validation")
        sys.addaudithook(partial(notice_saves, trainer))

    def notice_saves(trainer: Engine, event: str, arguments: tuple) -> None:
        for name, phase in {".checkpoint.pt": "checkpoint", ".model": "weights"}.items():
            if event == "open" and name in str(arguments[0]):
                enter(trainer, phase)

    handlers = json.loads((bundle / "configs" / "train.json").read_bytes())["train"]["handlers"]
    api.train(bundle, **settings, **{"train#handlers": [SimpleNamespace(attach=watch), *handlers]})


def _outcome(bundle: Path) -> list[Any]:
    history = json.loads((bundle / "models" / "history.json").read_bytes())
    weights = [(bundle / "models" / name).read_bytes() for name in ("model.pt", "model_best.pt")]
    return [weights, [row | {"seconds": 0} for row in history], list(bundle.glob("*/**/.????????.*"))]


if __name__ == "__main__":
    run_script(soak)
