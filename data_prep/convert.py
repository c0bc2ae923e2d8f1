"""python data_prep/convert.py DATA OUTPUT"""

from pathlib import Path

from phtrans_monai.cli import run_script
from phtrans_monai.datasets.convert import write_nnunet
from phtrans_monai.datasets.layouts import read_dataset


def convert(data: Path, output: Path) -> None:
    """Write a data set in nnU-Net v2's layout, to share it with other tools. Training does not need this."""
    write_nnunet(read_dataset(data), output)


if __name__ == "__main__":
    run_script(convert)
