"""python data_prep/fingerprint.py DATA"""

import json
from pathlib import Path

from phtrans_monai.cli import run_script
from phtrans_monai.datasets.checks import validate_dataset
from phtrans_monai.datasets.layouts import read_dataset
from phtrans_monai.planning.fingerprint import fingerprint


def show(data: Path) -> None:
    """Print, as JSON, what planning measures on the training and validation cases."""
    dataset = validate_dataset(read_dataset(data))
    prints = fingerprint(dataset.having("train", "validation"), dataset.modalities, dataset.ignore)
    print(json.dumps(prints.summary(), indent=2))


if __name__ == "__main__":
    run_script(show)
