"""python data_prep/preprocess.py BUNDLE [--data DATA]"""

from pathlib import Path

from phtrans_monai.cli import run_script
from phtrans_monai.jobs.train import preprocess


def fill_cache(bundle: Path, data: Path | None = None) -> None:
    """Fill a bundle's cache ahead of training, which otherwise does it on first use."""
    preprocess(bundle, dataset_dir=data)


if __name__ == "__main__":
    run_script(fill_cache)
