"""python data_prep/plan.py DATA --output BUNDLE: the same as `phtrans plan`."""

from phtrans_monai.cli import run_script
from phtrans_monai.cli.data import plan

if __name__ == "__main__":
    run_script(plan)
