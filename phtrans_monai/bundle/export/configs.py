"""The configs of an exported bundle: with the settings of its weights, and without anything of this machine."""

import re
from pathlib import Path

from monai.bundle import ReferenceResolver

from ...base.configs import Config, from_text, references
from ...base.errors import UserError
from ...models.record import Record
from ...networks import SWIN_TINY
from ...settings.request import Request, config_path, read_config
from ...settings.resolve import take_up_record
from ...settings.table import LOCAL, ids_with
from ...settings.workflow import BUNDLE_FOLDER
from ...transforms.normalise import needs_statistics
from ..metadata import data_format
from ..writer import CONFIGS, read_template

Configs = dict[str, Config]

LOCAL_KEYS = [key for key in ids_with(LOCAL) if key != "layout"]  # Prediction needs its channels and series.
ABSOLUTE_PATH = re.compile(r"""(^|(?<!\+ )(?<!\+)['"])(~?/\w|[A-Za-z]:[\\/]|\\\\\w)""")  # but not `@root + '/logs'`


def baked_configs(bundle: Path, record: Record) -> Configs:
    """Return a bundle's configs as prediction would resolve them, with defaults in place of local values."""
    if any(map(needs_statistics, record.model["intensity"])):
        raise UserError(
            f"The weights of {bundle} lack intensity statistics. Run `phtrans import-weights` again with `--data`."
        )
    configs = {name: read_config(bundle, name) for name in (*CONFIGS, "metadata")}
    train, inference, model = configs["train"], configs["inference"], public(record.model)
    training_only = train.keys() - inference.keys() - references(model)
    model["labels"] = take_up_record(Request.of(inference, {}), record)["labels"]  # They may have new names.
    train |= model
    inference |= {key: value for key, value in model.items() if key not in training_only}
    if train["pretrained"] != SWIN_TINY:
        train["pretrained"] = None
    for name in CONFIGS:
        defaults = read_template("model") | read_template(name) | {"dataset_dir": "data", "stages_dir": BUNDLE_FOLDER}
        configs[name] |= {key: defaults.get(key) for key in LOCAL_KEYS if key in configs[name]}
        _refuse_paths(configs[name], config_path(bundle, name))
    image = configs["metadata"]["network_data_format"]["inputs"]["image"]
    modality, *channels = map(from_text, (image["modality"], *image["channel_def"].values()))
    configs["metadata"]["network_data_format"] = data_format(train, modality, channels)
    return configs


def public(model: Config) -> Config:
    """Return the settings of a record without those that stay on this machine."""
    return {key: value for key, value in model.items() if key not in LOCAL_KEYS}


def _refuse_paths(config: object, file: Path, key: str = "") -> None:
    if isinstance(config, dict | list):
        for _, child_key, child in ReferenceResolver.iter_subconfigs(key, config):
            _refuse_paths(child, file, child_key)
    elif isinstance(config, str) and ABSOLUTE_PATH.search(config):
        raise UserError(
            f"`{key.replace('::', '#')}` in {file} is '{config}', and an export may hold no path of this machine. "
            "Remove it, or make it relative to `@bundle_root`."
        )
