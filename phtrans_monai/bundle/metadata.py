"""`metadata.json`, in which a bundle describes itself to the Model Zoo and to host applications."""

from collections.abc import Sequence
from importlib.metadata import version

from ..base.configs import Config, as_text, from_text

DISTRIBUTION = "phtrans-monai"
SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"


def new_metadata(about: Config, train: Config) -> Config:
    """Return the metadata of a new bundle.

    Args:
        about: Its `name`, `task`, `description`, `references` and `modality`, with any `notes` and any `channels`,
            which are the names of the scans' channels.
        train: Its training config.
    """
    return {
        "schema": SCHEMA,
        "version": "0.1.0",
        "changelog": {"0.1.0": "First version"},
        "monai_version": "1.6.2",
        "pytorch_version": "2.15.0",
        "numpy_version": "2.6.0",
        "required_packages_version": {DISTRIBUTION: version(DISTRIBUTION)},
        **{key: about[key] for key in ("name", "task", "description", "references")},
        "notes": about.get("notes", ""),
        "authors": "The phtrans-monai contributors",
        "copyright": "Copyright the phtrans-monai contributors; Apache-2.0",
        "intended_use": "Research only; not for diagnosis or treatment",
        "network_data_format": data_format(train, about["modality"], about.get("channels", ())),
    }


def data_format(train: Config, modality: str, channels: Sequence[str] = ()) -> Config:
    """Describe the network's tensors. Outputs are listed by their positions, which is how MONAI Label numbers masks.

    Args:
        train: The bundle's training config.
        modality: The modality of the scans, or "n/a".
        channels: The name of each of their channels, if those are known.
    """

    def tensor(form: str, names: Sequence[str], first: int = 0) -> Config:
        return {
            "type": "image",
            "format": form,
            "num_channels": len(names),
            "spatial_shape": train["patch_size"],
            "dtype": "float32",
            "value_range": [],
            "is_patch_data": True,
            "channel_def": {str(index): literal_text(name) for index, name in enumerate(names, first)},
        }

    count = len(train["intensity"])
    if len(channels) != count or channels[0] == "channel 0":
        channels = [modality] if count == 1 and modality != "n/a" else [f"channel {index}" for index in range(count)]
    first = 1 if train["regions"] else 0  # Regions have no output for the background.
    labels = [from_text(name) for name in train["labels"].values()][first:]
    return {
        "inputs": {"image": tensor("magnitude", channels) | {"modality": literal_text(modality)}},
        "outputs": {"pred": tensor("segmentation", labels, first)},
    }


def literal_text(text: str) -> str:
    """Return text for the metadata. Hosts read that as it stands, but MONAI would act on a leading $, @ or %."""
    return as_text(text) if text.startswith(("$", "@", "%")) else text
