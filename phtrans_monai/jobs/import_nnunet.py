"""Turning a model that nnU-Net v2 trained into a bundle."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from ..base.errors import UserError
from ..base.files import read_json, writing
from ..base.progress import listing, say
from ..bundle.nnunet import nnunet_settings
from ..bundle.writer import write_bundle
from ..images.limits import reading
from ..models.folder import models_folder
from ..models.record import WEIGHTS
from ..networks.nnunet import convert_nnunet
from ..networks.weights import load_strictly, read_checkpoint, without_surplus_classifiers
from ..settings.request import Request, read_config
from ..settings.resolve import new_record
from ..settings.workflow import evaluator_of
from ..training.checkpoints import save_weights

PLANS, DESCRIPTION, FINAL = "plans.json", "dataset.json", "checkpoint_final.pth"
FOLD = re.compile(r"fold_(\d+|all)")
STOCK_TRAINER = re.compile(r"nnUNetTrainer(_\d+epochs)?(_?NoMirroring)?")


def import_nnunet(
    model: str | Path, output: str | Path, *, configuration: str | None = None, checkpoint: str = FINAL
) -> Path:
    """Write a bundle that predicts as an nnU-Net v2 model does. It needs neither nnU-Net nor the training data.

    Args:
        model: The model's results folder, which holds plans.json and fold_0, …; a folder above it; or the zip that
            `nnUNetv2_export_model_to_zip` wrote. No code in its checkpoints is run.
        output: The folder for the bundle, which must be new or empty.
        configuration: Which of several models to take: a configuration such as "3d_fullres", or its folder's name.
        checkpoint: The file to take from each fold.

    Returns:
        The bundle's folder.
    """
    bundle = Path(output)
    if bundle.is_file() or any(bundle.glob("*")):
        raise UserError(f"{bundle} is not empty. Choose another output folder.")
    with writing(bundle):
        bundle.resolve().parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".import-", dir=bundle.resolve().parent)
    with scratch:  # The bundle appears only once every fold has been converted.
        folder = _model_folder(Path(model), configuration, checkpoint, Path(scratch.name, "unzipped"))
        checkpoints = _checkpoints(folder, checkpoint, Path(model))
        with _importing(model):
            remarks = _convert(folder, checkpoints, staged := Path(scratch.name, "bundle"))
        with writing(bundle):
            bundle.mkdir(exist_ok=True)
            for path in staged.iterdir():
                path.rename(bundle / path.name)
    say("\n".join([f"Wrote {bundle}, with {listing([path.parent.name for path in checkpoints], most=10)}.", *remarks]))
    return bundle


def _model_folder(place: Path, configuration: str | None, checkpoint: str, scratch: Path) -> Path:
    """Find the model's folder. From a zip, the files that are needed are unpacked under `scratch`."""
    if place.is_dir():
        levels = ([path.parent for path in place.glob("*/" * depth + PLANS)] for depth in range(3))
        return _chosen(next(filter(None, levels), []), configuration, place)
    if not place.exists():
        raise UserError(f"There is no file or folder at {place}.")
    with reading(place, "a zip archive"), ZipFile(place) as archive:
        members = {name: Path(name) for name in archive.namelist()}
        folders = [path.parent for path in members.values() if path.name == PLANS]
        trained = {path.parent.parent for path in members.values() if FOLD.fullmatch(path.parent.name)}
        folder = _chosen([path for path in folders if path in trained], configuration, place)
        for name, path in members.items():
            if path in (folder / PLANS, folder / DESCRIPTION) or path == folder / path.parent.name / checkpoint:
                with writing(scratch):
                    archive.extract(name, scratch)
    return next(scratch.rglob(PLANS)).parent


def _chosen(folders: Sequence[Path], configuration: str | None, place: Path) -> Path:
    if not folders:
        raise UserError(
            f"{place} holds no {PLANS}. Give the results folder of an nnU-Net v2 model, such as "
            "nnUNet_results/Dataset004_Hippocampus/nnUNetTrainer__nnUNetPlans__3d_fullres. nnU-Net v1's are not read."
        )
    matching = [path for path in folders if configuration in (None, path.name, path.name.rpartition("__")[2])]
    if len(matching) != 1:
        names = listing(sorted(f"{path.parent.name}/{path.name}" for path in folders), most=20)
        raise UserError(f"{place} holds {names}. Give the folder of one, or choose it with `--configuration`.")
    return matching[0]


def _checkpoints(folder: Path, name: str, place: Path) -> list[Path]:
    folds = sorted(path for path in folder.iterdir() if FOLD.fullmatch(path.name))
    if not (found := [fold / name for fold in folds if (fold / name).is_file()]):
        raise UserError(
            f"No fold in {place} has a {name}. If its training is unfinished, try `--checkpoint checkpoint_best.pth`."
        )
    if missing := [fold.name for fold in folds if fold / name not in found]:
        say(f"Left out {listing(missing)}, for lack of a {name}.")
    return found


def _convert(folder: Path, checkpoints: Sequence[Path], bundle: Path) -> list[str]:
    """Write the bundle with the weights of each fold, and return what the user should know of it."""
    plans, description = read_json(folder / PLANS), read_json(folder / DESCRIPTION)
    content = read_checkpoint(checkpoints[0])
    trainer, mirror_axes = content["trainer_name"], content.get("inference_allowed_mirroring_axes") or ()
    write_bundle(bundle, nnunet_settings(plans, description, content["init_args"]["configuration"], mirror_axes))

    request = Request.of(read_config(bundle, "train"), {})
    record = replace(new_record(request, request.files), data_terms=_data_terms(description))
    network = evaluator_of(request)("network_def")
    for index, path in enumerate(checkpoints):
        state = convert_nnunet((read_checkpoint(path) if index else content)["network_weights"])
        load_strictly(network, without_surplus_classifiers(state, network), f"{path.parent.name}, by {trainer},")
        fold = path.parent.name.removeprefix("fold_")
        target = models_folder(bundle, int(fold) if fold != "all" and len(checkpoints) > 1 else None)
        record.save(target)
        save_weights(network, target / WEIGHTS)

    remarks = {
        "nnU-Net averages over mirrored scans by default. `predict --mirror` does so here.": mirror_axes,
        "Like nnU-Net, it does not reorient scans, so store them with the axes of its training scans.": (
            plans["image_reader_writer"] in ("SimpleITKIO", "NibabelIO")
        ),
        f"If {trainer} changes what the plans describe, such as an activation, masks will differ from nnU-Net's.": (
            not STOCK_TRAINER.fullmatch(trainer)
        ),
    }
    return [text for text, applies in remarks.items() if applies]


def _data_terms(description: dict[str, Any]) -> list[dict[str, str]]:
    terms = {
        "licence": description.get("licence") or description.get("license"),
        "reference": description.get("reference"),
    }
    stated = {key: str(text) for key, text in terms.items() if text}
    return [stated] if stated else []


@contextmanager
def _importing(model: str | Path) -> Iterator[None]:
    """Name the model in any refusal, and explain files that do not hold what nnU-Net writes."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot import {model}. {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"Cannot import {model}: its {PLANS}, {DESCRIPTION} or checkpoint is not as nnU-Net v2 writes it "
            f"({error!r}). Copy the whole results folder again."
        ) from error
