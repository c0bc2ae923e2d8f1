"""What lets exported configs run without this package, both under MONAI and in host applications."""

import re
from typing import Any

from ...base.configs import Config, class_name, copied, references
from ..writer import read_template
from .configs import Configs

SWITCH = re.compile(r"\$(?:not )?@hosted(?: or \((.*)\))?")


def standalone(configs: Configs, *, is_ensemble: bool = False) -> Configs:
    """Return the configs with the additions of `standalone.yaml`, in place of those of any earlier export."""
    added = read_template("standalone")
    configs = copied(configs, _in_own_folder)
    train, inference = configs["train"], configs["inference"]
    for config in configs.values():
        if "initialize" in config:
            own = [step for step in config["initialize"] if not references(step) & added["shared"].keys()]
            config["initialize"] = own
    # monai.bundle.load initialises train.json, and has no data to give it.
    train |= {"initialize": [], "run": train["initialize"] + train["run"]}
    for config in configs.values():
        if "initialize" in config:
            config["initialize"] = added["initialize"] + config["initialize"]
    for config in (train, inference):
        config |= added["shared"] | {"imports": list(dict.fromkeys(added["imports"] + config["imports"]))}
    inference |= added["inference"]
    steps = _for_hosts(inference["postprocessing"]["transforms"], added["further_folds"] if is_ensemble else None)
    inference["postprocessing"]["transforms"] = steps
    return configs


def _in_own_folder(value: Any) -> Any:
    return value.replace("phtrans_monai.bundle_folder()", "@bundle_folder") if isinstance(value, str) else value


def _for_hosts(steps: list[Any], further_folds: Config | None) -> list[Any]:
    """Return post-processing steps of which a host runs none that saves, and one that averages `further_folds`."""
    result = []
    for step in steps:
        name = class_name(step)
        if name == "Restored" and class_name(step.get("ensemble")) == "FurtherFolds":
            continue
        if name == "Restored" and further_folds:
            result += [_disabled(step, "@hosted"), _disabled(step, "not @hosted") | {"ensemble": further_folds}]
        elif name.startswith("Save") and step["_target_"].startswith("phtrans_monai."):
            result.append(_disabled(step, "@hosted"))
        else:
            result.append(_disabled(step, "") if name else step)
    return result


def _disabled(step: Config, condition: str) -> Config:
    """Return a step that is off where the user's own condition or this one holds, whatever an export added before."""
    own = step.get("_disabled_", "")
    if earlier := SWITCH.fullmatch(str(own)):
        own = f"${earlier[1]}" if earlier[1] else ""
    if condition:
        own = f"${condition}" + (f" or ({str(own).removeprefix('$')})" if own else "")
    return {key: value for key, value in step.items() if key != "_disabled_"} | ({"_disabled_": own} if own else {})
