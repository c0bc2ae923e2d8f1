"""Every config id, declared once. Flag checks, help, the record, stamps and export all read this table."""

from enum import Flag, auto
from typing import NamedTuple

from ..base.configs import Config, root_id, with_references
from . import rules
from .rules import Rule, optional


class Trait(Flag):
    NONE = 0
    PATH = auto()  # It names a file or folder, which MONAI must not take for a reference or a number.
    IDENTITY = auto()  # The weights are useless with another value, so their record keeps it.
    MASK = auto()  # It changes the masks that given weights make.
    LOCAL = auto()  # It stays on this machine: no record, stamp or export holds it.
    STAGE = auto()  # An earlier stage trains with it too.
    MEMBER = auto()  # The other folds and models of an ensemble predict with it too.
    FOLD = auto()  # Cross-validation gives it to each fold's prediction as well as to its training.


PATH, IDENTITY, MASK, LOCAL = Trait.PATH, Trait.IDENTITY, Trait.MASK, Trait.LOCAL
STAGE, MEMBER, FOLD = Trait.STAGE, Trait.MEMBER, Trait.FOLD


class Setting(NamedTuple):
    help: str
    rule: Rule = rules.ANYTHING
    traits: Trait = Trait.NONE


SETTINGS = {
    # Places
    "bundle_root": Setting("Where models/, cache/, logs/ and eval/ go.", traits=PATH | LOCAL | FOLD),
    "dataset_dir": Setting("The data as downloaded or, for prediction, the scans.", traits=PATH | LOCAL),
    "output_dir": Setting("Where masks and scores go, or training's logs.", traits=PATH | LOCAL),
    "cache_dir": Setting("Where preprocessed scans are kept.", traits=PATH | LOCAL | STAGE),
    "models_dir": Setting("The folder of the weights.", traits=PATH | LOCAL),
    "stages_dir": Setting("The folder that holds the bundles of the earlier stages.", traits=PATH | LOCAL),
    # Hardware
    "device": Setting("cpu, cuda, cuda:N or auto.", traits=LOCAL | STAGE | MEMBER | FOLD),
    "amp": Setting("Use half precision where the hardware has it.", rules.SWITCH, MASK | STAGE | MEMBER | FOLD),
    "compile": Setting("Compile the network.", optional(rules.SWITCH), MEMBER | FOLD),
    # The data and their split
    "layout": Setting("The patterns by which the files are found, and the labels that are chosen.", traits=LOCAL),
    "cases": Setting("The labelled cases, each with its side of the split.", traits=STAGE),
    "val_fraction": Setting("The share of patients to validate on.", rules.SHARE, IDENTITY | STAGE),
    "test_fraction": Setting("The share of patients to keep for testing.", rules.SHARE, IDENTITY | STAGE),
    "fold": Setting("The fold to train or to predict with.", optional(rules.INDEX), LOCAL),
    "split_file": Setting("A split of your own.", traits=PATH | LOCAL),
    "patients": Setting("A pattern or table that tells each case's patient.", traits=LOCAL),
    # The plan
    "labels": Setting("The name of each label value.", rules.LABEL_NAMES, IDENTITY),
    "regions": Setting("The values that each overlapping label covers.", optional(rules.LABEL_GROUPS), IDENTITY),
    "ignore_label": Setting("The value of unlabelled voxels.", optional(rules.LABEL_VALUE), IDENTITY | STAGE),
    "intensity": Setting("How each channel is normalised.", traits=IDENTITY),
    "spacing": Setting("The network's millimetres between slices, rows and columns.", rules.SPACING, IDENTITY),
    "patch_size": Setting("The voxels that the network sees at once.", rules.SHAPE, IDENTITY),
    "mirror_axes": Setting("The axes of the patch that training flips.", rules.AXES, IDENTITY),
    "crop_size": Setting("The side of the crop around what the finder finds.", rules.COUNT, IDENTITY),
    "polar": Setting("Segment the polar form of that crop.", rules.SWITCH, IDENTITY),
    "network_def": Setting("The network.", traits=IDENTITY | MASK),
    "preprocessing": Setting("The steps from a file to the network's grid.", traits=IDENTITY | MASK),
    # Training
    "epochs": Setting("The length of a repeatable run. It replaces `minutes`.", optional(rules.COUNT)),
    "minutes": Setting("The wall time of the whole training.", optional(rules.AMOUNT)),
    "steps_per_epoch": Setting("The batches in an epoch.", rules.COUNT),
    "batch_size": Setting("The patches in a batch, for each process.", rules.COUNT),
    "learning_rate": Setting("The highest learning rate.", rules.AMOUNT),
    "val_interval": Setting("The epochs between validations.", rules.COUNT),
    "checkpoint_seconds": Setting("The longest time between checkpoints.", rules.AMOUNT, STAGE),
    "seed": Setting("The seed of the weights, patches and augmentation.", rules.INDEX, STAGE),
    "init_from": Setting("A trained bundle to fine-tune.", traits=PATH | LOCAL),
    "pretrained": Setting("ImageNet weights to start from.", optional(rules.WEIGHTS)),
    # Prediction
    "fast": Setting("Overlap the windows less.", rules.SWITCH, MASK | MEMBER),
    "overlap": Setting("The least overlap of neighbouring windows.", rules.OVERLAP, MASK | MEMBER),
    "mirror": Setting("Average over the flips that training used.", rules.SWITCH, MASK | MEMBER),
    "skip_air": Setting("Crop the air around a CT where that is safe.", rules.SWITCH, MASK | MEMBER | FOLD),
    "labels_in_body": Setting("Whether the training labels proved that crop safe.", rules.SWITCH, MASK),
    "keep_largest": Setting("Groups of labels that keep one piece.", optional(rules.LABEL_GROUPS), MASK),
    "inferer": Setting("How the network is run over a scan.", traits=MASK | MEMBER),
    "postprocessing": Setting("The steps from logits to files.", traits=MASK),
    "all_folds": Setting("Average the bundle's folds.", rules.SWITCH, LOCAL),
    "ensemble": Setting("Other bundles to average with.", traits=PATH | LOCAL),
    "any_units": Setting("Segment a CT that seems not to be in HU.", rules.SWITCH, LOCAL | STAGE | MEMBER | FOLD),
    "redo": Setting("Segment again where a mask is up to date.", rules.SWITCH),
    "probabilities": Setting("Also write the probabilities.", rules.SWITCH),
    "volumes": Setting("Also write each label's volume.", rules.SWITCH),
    "overlay": Setting("Also draw each mask over its scan.", rules.SWITCH),
    "slicer": Setting("Also write 3D Slicer segmentations.", rules.SWITCH),
    "dicom_seg": Setting("Also write DICOM-SEG files.", rules.SWITCH),
    "rtstruct": Setting("Also write RTSTRUCT files.", rules.SWITCH),
    "cup_to_disc": Setting("Also write the cup-to-disc ratios.", rules.SWITCH),
    # Evaluation
    "convention": Setting("How scores are defined: standard, transunet or nnformer."),
    "groups": Setting("A CSV table of subgroups to score apart.", traits=PATH | LOCAL),
    "tolerance": Setting("The tolerance of surface Dice."),
}


def has_trait(config_id: str, traits: Trait) -> bool:
    """Tell whether an id, or the top-level id that it lies in, has any of `traits`."""
    setting = SETTINGS.get(root_id(config_id))
    return setting is not None and bool(setting.traits & traits)


def ids_with(traits: Trait) -> list[str]:
    return [key for key in SETTINGS if has_trait(key, traits)]


def identity_of(config: Config) -> Config:
    """Return the values on which the weights depend, with any ids of the user's own that they refer to."""
    keys = with_references(config, ids_with(IDENTITY), follow=lambda key: not has_trait(key, LOCAL | MASK))
    return {key: config[key] for key in keys}


def mask_settings_of(config: Config) -> Config:
    """Return the values that decide a mask, beside the scan and the weights."""
    keys = with_references(config, ids_with(MASK), follow=lambda key: key not in SETTINGS or has_trait(key, IDENTITY))
    return {key: config[key] for key in keys}
