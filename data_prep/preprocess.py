"""python data_prep/preprocess.py BUNDLE [--data DATA]"""

from pathlib import Path

from phtrans_monai.bundle.jobs import PREPROCESS, train
from phtrans_monai.cli import run_script


def preprocess(bundle: Path, data: Path | None = None) -> None:
    """Fill a bundle's cache ahead of training, which otherwise does it on first use."""
    train(bundle, dataset_dir=data, run=PREPROCESS)


if __name__ == "__main__":
    run_script(preprocess)
