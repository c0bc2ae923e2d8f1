"""python data_prep/plan.py DATA --output BUNDLE: the same as `phtrans plan`."""

from phtrans_monai.cli import plan, run_script

if __name__ == "__main__":
    run_script(plan)
