"""From a data set to a bundle that is planned for it."""

from pathlib import Path

import numpy as np

from ..base.errors import UserError
from ..base.files import read_json
from ..base.progress import listing, say
from ..datasets.splits import load_split
from ..images.geometry import times
from ..inference.runtime import choose_device
from ..networks import SWIN_TINY
from ..planning.architectures import SWIN_TINY_WIDTH
from ..planning.fingerprint import AXES, Fingerprint, fingerprint
from ..planning.planner import Plan, make_plan, sizes_of
from ..transforms.resample import ANISOTROPIC
from .folder import as_text
from .recipes import Settings, combine
from .writer import write_bundle

MINUTES = {"cpu": 30, "cuda": 240}
VAL_FRACTION = 0.1


def plan(
    data: str | Path,
    output: str | Path,
    network: str = "phtrans",
    dims: int | None = None,
    minutes: float | None = None,
    device: str = "auto",
    pretrained: bool = True,
) -> Path:
    """Write a bundle for the labelled scans in `data`, sized for `minutes` of training on `device`."""
    folder, chosen = Path(output), choose_device(device)
    minutes = MINUTES[chosen.type] if minutes is None else minutes
    if not 0 < minutes < np.inf:
        raise UserError(f"`minutes` is {minutes}, but must be a number above 0.")
    sizes_of(network, 3 if dims is None else dims)
    if any(folder.glob("models/**/*.pt")):
        raise UserError(f"{folder} holds a trained model. Choose another output folder.")
    if any(folder.glob("*")) and not _is_planned(folder):
        raise UserError(f"{folder} is neither empty nor an earlier plan. Choose another output folder.")

    dataset = load_split(data, VAL_FRACTION)
    prints = fingerprint(dataset.having("train", "validation"), dataset.modalities)
    dims = dims or (2 if all(case.shape[0] == 1 for case in prints.cases) else 3)
    result = make_plan(prints, network, dims, minutes, chosen)
    if absent := [name for value, name in dataset.label_names.items() if value not in prints.values]:
        say(f"No training case has {listing(absent)}, so the model will not predict that.")
    settings = _settings(result, prints) | {
        "dataset_dir": as_text(str(Path(data).resolve())),
        "val_fraction": VAL_FRACTION,
        "labels": {value: dataset.label_names.get(value, f"label {value}") for value in prints.values},
        "minutes": minutes,
        "pretrained": SWIN_TINY if pretrained and result.arguments.get("embed_dim") == SWIN_TINY_WIDTH else None,
    }
    write_bundle(folder, combine(["planned"] if result.size.thorough else ["planned", "short"], settings))
    say(
        f"Planned a {dims}D {result.network.__name__} for {minutes:g} minutes on {chosen}: {len(prints.values)} "
        f"label(s), batches of {result.batch}, patches of {times(result.patch)} at {times(result.spacing)} mm."
    )
    if settings["pretrained"]:
        say(f"Training will download {SWIN_TINY} from Hugging Face. `--no-pretrained` starts from scratch instead.")
    return folder


def _is_planned(folder: Path) -> bool:
    metadata = folder / "configs" / "metadata.json"
    return metadata.is_file() and read_json(metadata).get("name") == combine(["planned"], {})["about"]["name"]


def _settings(plan: Plan, prints: Fingerprint) -> Settings:
    dims, intensity = len(plan.patch), prints.intensity()
    flat = dims == 2 or max(plan.patch) > ANISOTROPIC * plan.patch[0] or plan.spacing[0] > 2 * plan.spacing[1]
    # Mirroring left and right would confuse paired organs. That is the last axis, or any in an oblique stack.
    mirror_axes = list(range(dims if len(prints.values) == 1 else 0 if prints.coarsest_first else dims - 1))
    return {
        "about": {"modality": "CT" if intensity[0]["scheme"] == "ct" else "n/a"},
        "intensity": intensity,
        "spacing": [None] * (3 - dims) + plan.spacing,
        "patch_size": plan.patch,
        "batch_size": plan.batch,
        "learning_rate": plan.size.rate,
        "mirror_axes": mirror_axes if plan.size.thorough else [],
        "preprocessing#transforms#1#axes": AXES,
        "preprocessing#transforms#1#coarsest_first": prints.coarsest_first,
        "network_def#_target_": f"phtrans_monai.{plan.network.__name__}",
        **{f"network_def#{name}": value for name, value in plan.arguments.items()},
        "train#spatial#degrees": [30] if flat else [30 if plan.size.thorough else 10] * 3,
        "train#spatial#turn_prob": 0.15 if prints.coarsest_first else 0,  # an oblique slice has no fixed up
    }
