"""The running bundle and its flags. MONAI accepts any flag, and takes `false` for a string; this does neither."""

import inspect
import re
import sys
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from pydoc import locate
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from ..base.errors import UserError, print_user_errors_plainly, suggest
from ..base.files import read_json
from ..datasets.scans import EXTRAS
from ..images.files import LARGEST_LABEL
from ..inference.runtime import choose_device

PATHS = ("bundle_root", "dataset_dir", "output_dir", "cache_dir", "init_from", "split_file")
FOLDERS = ("bundle_root", "finder_bundle")  # these can be worked out only while the workflow is running
WORDS = {"true": True, "false": False, "null": None, "none": None}
Rule = tuple[str, Callable[[Any], bool]]
COUNT: Rule = ("a whole number from 1", lambda value: type(value) is int and value > 0)
INDEX: Rule = ("a whole number from 0", lambda value: type(value) is int and 0 <= value < 2**32)
AMOUNT: Rule = ("a number above 0", lambda value: type(value) in (int, float) and value > 0)
SHARE: Rule = ("a number from 0 to below 1", lambda value: type(value) in (int, float) and 0 <= value < 1)
SWITCH: Rule = ("True or False", lambda value: value in (True, False))
MILLIMETRES: Rule = ("a spacing", lambda value: value is None or AMOUNT[1](value))
VALUE: Rule = (f"a label value from 1 to {LARGEST_LABEL}", lambda value: COUNT[1](value) and value <= LARGEST_LABEL)
VALUES: Rule = ("label values", lambda value: _is_list(value, range(256), VALUE))
NAMES: Rule = (
    'names by label value, as in {"0":"background","1":"liver"}',
    lambda value: isinstance(value, dict) and len(value) > 1 and all(str(key).isdecimal() for key in value),
)
AXES: Rule = ("a list of axes, as in [0,1]", lambda value: _is_list(value, range(4), INDEX))
SOURCE: Rule = (
    "a file, a name on Hugging Face, or False",
    lambda value: value is False or isinstance(value, str | Path),
)
SIZES: Rule = ("two or three whole numbers, as in [64,64,64]", lambda value: _is_list(value, (2, 3), COUNT))
LENGTHS: Rule = ("three numbers, as in [3,1,1]", lambda value: _is_list(value, (3,), MILLIMETRES))
GROUPS: Rule = ("lists of label values, as in [[1],[2,3]]", lambda value: _is_list(value, range(256), VALUES))
RULES = {
    **dict.fromkeys(("epochs", "steps_per_epoch", "batch_size", "val_interval", "crop_size"), COUNT),
    **dict.fromkeys(("seed", "fold"), INDEX),
    **dict.fromkeys(("minutes", "checkpoint_seconds", "learning_rate"), AMOUNT),
    **dict.fromkeys(("overlap", "val_fraction", "test_fraction"), SHARE),
    **dict.fromkeys(("amp", "compile", "mirror", "polar", "fast", "skip_air", "redo", "all_folds", *EXTRAS), SWITCH),
    "patch_size": SIZES,
    "spacing": LENGTHS,
    "mirror_axes": AXES,
    "labels": NAMES,
    "ignore_label": VALUE,
    **dict.fromkeys(("keep_largest", "regions"), GROUPS),
    "pretrained": SOURCE,
}
OPTIONAL = ("epochs", "minutes", "fold", "ignore_label", "keep_largest", "regions", "pretrained", "compile")


def running_workflow() -> ConfigWorkflow:
    """The workflow whose config is being evaluated. MONAI gives a config no other way to learn where it lies."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), ConfigWorkflow):
        frame = frame.f_back
    if frame is None:
        raise UserError("This config is not being run by `monai.bundle run`. Set `bundle_root` to the bundle's folder.")
    return frame.f_locals["self"]


def bundle_folder() -> Path:
    """The default `bundle_root`: the bundle's own folder, wherever the command is typed."""
    return running_workflow().config_root_path.resolve().parent


def is_monai_command() -> bool:
    return getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__"


def config_file(name: str) -> dict[str, Any]:
    """One of the running bundle's configs as it stands on disk, without flags."""
    return read_json(running_workflow().config_root_path / f"{name}.json")


def references(value: Any) -> set[str]:
    """The top-level ids that a part of a config refers to."""
    return set(re.findall(r"@(\w+)", repr(value)))


def checked_parser() -> ConfigParser:
    """The running config, once its flags are known to mean something."""
    if is_monai_command():
        print_user_errors_plainly()
    workflow = running_workflow()
    parser, known = workflow.parser, config_file("train") | config_file("inference") | config_file("evaluate")
    config = parser.get()
    if config.keys() & {"help", "h"}:
        flags = [key for key in (*PATHS, "device", *RULES, "convention", "tolerance") if key in config]
        print(
            f"Flags: {' '.join(f'--{key}' for key in flags)}\nAny config id is a flag too, such as --loss#loss#batch."
        )
        sys.exit(0)
    used = {*known, *references(config), "_meta_", "save_execute_config", workflow.run_id, workflow.final_id}
    for key, value in config.items():
        if key not in used:
            raise UserError(f"This bundle has no setting '{key}'. {suggest(key, known)}")
        config[key] = _cleaned(key, value)
    for section in ("train", "validate"):
        for key in config.get(section, {}).keys() - known[section].keys():
            if not re.search(rf"@{section}(#|::){re.escape(key)}\b", repr(config)):
                raise UserError(f"This bundle has no setting '{section}#{key}'. {suggest(key, known[section])}")
    for component in _components(config):
        _check_arguments(component)
    config["device"] = choose_device(config["device"]) if config["device"] == "auto" else config["device"]
    parser.parse(reset=True)
    _check_axes(*map(parser.get_parsed_content, ("mirror_axes", "patch_size")))
    parser.update({key: Path(parser.get_parsed_content(key)) for key in FOLDERS if key in config})
    return parser


def as_path(value: Any) -> Path:
    """MONAI rewrites # in text, but not in a Path."""
    return Path(str(value).replace("::", "#")).expanduser()


def _is_list(value: Any, lengths: Container[int], rule: Rule) -> bool:
    return isinstance(value, list | tuple) and len(value) in lengths and all(map(rule[1], value))


def _cleaned(key: str, value: Any) -> Any:
    if isinstance(value, str):
        if value.startswith(("$", "@")):
            return value
        value = WORDS.get(value.lower(), value)
    if key in PATHS and type(value) in (str, int, float):
        return as_path(value)
    if key in RULES and not (value is None and key in OPTIONAL) and not RULES[key][1](value):
        raise UserError(f"`{key}` is {value!r}, but must be {RULES[key][0]}.")
    return value


def _check_axes(axes: list[int], patch: list[int]) -> None:
    if len(set(axes) & set(range(len(patch)))) < len(axes):
        raise UserError(f"`mirror_axes` is {axes}, but must list axes of the patch, 0 to {len(patch) - 1}, once each.")


def _components(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict) and "_target_" in config:
        yield config
    for child in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _components(child)


def _check_arguments(component: dict[str, Any]) -> None:
    target = locate(str(component["_target_"]))
    if not callable(target):  # one of MONAI's short names
        return
    parameters = inspect.signature(target).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for key, value in component.items():
        if key not in parameters and not key.startswith("_"):
            raise UserError(f"{component['_target_']} has no argument '{key}'. {suggest(key, parameters)}")
        if value in ("true", "false"):
            component[key] = WORDS[value]
