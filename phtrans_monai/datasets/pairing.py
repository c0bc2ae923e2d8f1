"""Making cases of the files that a pattern for images and a pattern for labels find."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..base.errors import UserError, suggest
from ..base.progress import listing
from ..images.masks import Mask
from .cases import CHANNEL, Case, DataSet, plain_name
from .patterns import SPLITS, Hit, Pattern
from .trees import Tree

Key = tuple[str, ...]  # the fields that tell one case from another, {case} last

MOST_LISTED = 10  # files in one fault


@dataclass
class Pairing:
    """The cases that two patterns give, and the files that they find but cannot use."""

    images: str
    labels: str
    cases: list[Case] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    label_names: dict[int, str] = field(default_factory=dict)
    lone_images: list[Path] = field(default_factory=list)
    lone_labels: list[Path] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def image_files(self) -> set[Path]:
        return {path for case in self.cases for path in case.images}

    @property
    def files(self) -> set[Path]:
        """Every file that the cases use."""
        masks = {mask.path for case in self.cases for mask in case.masks or ()}
        return masks | self.image_files | {case.label for case in self.cases}

    def as_dataset(self, layout: str) -> DataSet:
        lone = {"An image without a label": self.lone_images, "A label without an image": self.lone_labels}
        faults = [
            f"{kind}: {listing(paths, MOST_LISTED)}. Add the partner of each, or move it away."
            for kind, paths in lone.items()
            if paths
        ]
        return DataSet(layout, self.cases, self.label_names, self.channels, faults=self.faults + faults)


def pair(tree: Tree, images: str, labels: str, channels: Sequence[str] = ()) -> Pairing:
    """Pair the files of two patterns. `channels` chooses and orders the names that {channel} takes."""
    image_pattern, label_pattern = Pattern(images), Pattern(labels)
    if "label" in image_pattern.fields or "channel" in label_pattern.fields:
        raise UserError("{channel} belongs in the pattern for images, and {label} in that for labels.")
    image_hits, label_hits = _hits(tree, image_pattern, label_pattern)
    shared = [name for name in image_pattern.fields if name in label_pattern.fields and name != "case"]
    labels_of = _by_key(label_hits, shared)
    images_of = _by_key(image_hits, shared, labels_of)

    pairing = Pairing(images, labels, channels=channel_names(image_hits, channels))
    if "label" in label_pattern.fields:
        pairing.label_names = dict(enumerate(natural_order({hit.fields["label"] for hit in label_hits}), start=1))
    for key, name in _case_ids({key: images_of[key][0] for key in labels_of if key in images_of}, shared).items():
        _add_case(pairing, name, key[-1], images_of[key], labels_of[key])

    labelled = {_split(hit) for hit in label_hits} | {""}  # a test set often comes without labels
    lone = [hit for key in images_of if key not in labels_of for hit in images_of[key]]
    pairing.lone_images = [hit.path for hit in lone if _split(hit) in labelled or "split" not in shared]
    pairing.lone_labels = [labels_of[key][0].path for key in labels_of if key not in images_of]
    return pairing


def name_scans(hits: list[Hit]) -> dict[Path, str]:
    """Return the name of each image's case, as `pair` would give it."""
    shared = [name for name in (hits[0].fields if hits else ()) if name not in ("case", "channel")]
    files = _by_key(hits, shared)
    names = _case_ids({key: same[0] for key, same in files.items()}, shared)
    return {hit.path: names[key] for key, same in files.items() for hit in same}


def channel_names(hits: Sequence[Hit], chosen: Sequence[str] = ()) -> list[str]:
    """Return the names that {channel} takes in `hits`, or those `chosen` among them."""
    found = natural_order({hit.fields["channel"] for hit in hits if "channel" in hit.fields})
    spelling = {name.casefold(): name for name in found}
    for name in chosen if found else ():
        if name.casefold() not in spelling:
            raise UserError(f"No image is of the channel '{name}'. {suggest(name, found)}")
    return [spelling[name.casefold()] for name in chosen] if found and chosen else found


def natural_order(names: set[str]) -> list[str]:
    """Sort names as people do, with rib_2 before rib_10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()), name))


def _hits(tree: Tree, images: Pattern, labels: Pattern) -> tuple[list[Hit], list[Hit]]:
    """A file that matches both patterns is a label, unless they are one pattern, for files that hold both."""
    image_hits = images.hits(tree.files)
    names = {hit.fields["case"] for hit in image_hits}
    label_hits = _without_screenshots(tree, labels.hits(tree.files, names))
    folders = labels.hits(tree.picture_folders, names)
    label_hits += [hit for hit in folders if not label_hits or hit.fields["case"] in names]
    if images != labels:
        taken, names = {hit.path for hit in label_hits}, {hit.fields["case"] for hit in label_hits}
        image_hits = images.hits([file for file in tree.files if not {file.path, file.path.parent} & taken], names)
    return _without_screenshots(tree, image_hits), label_hits


def _without_screenshots(tree: Tree, hits: list[Hit]) -> list[Hit]:
    return [hit for hit in hits if hit.path not in tree.pictures] or hits


def _split(hit: Hit) -> str:
    return SPLITS.get(hit.fields.get("split", "").lower(), "")


def _by_key(hits: list[Hit], shared: list[str], labels: dict[Key, list[Hit]] | None = None) -> dict[Key, list[Hit]]:
    """Gather the files of each case. An image NAME_0001 is a channel of NAME, unless it has one of the `labels`."""
    gathered = defaultdict(list)
    for hit in hits:
        within = [_split(hit) if name == "split" else hit.fields[name] for name in shared]
        name = plain_name(hit.fields["case"])
        is_whole = labels is None or (*within, name) in labels
        gathered[*within, name if is_whole else CHANNEL.sub("", name)].append(hit)
    return gathered


def _case_ids(hits: dict[Key, Hit], shared: list[str]) -> dict[Key, str]:
    """Name cases by {case} and, if some share that, by the other fields that differ too, as they stand in the path."""
    if len({key[-1] for key in hits}) == len(hits):
        return {key: key[-1] for key in hits}
    varying = {name for name in shared if len({hit.fields[name] for hit in hits.values()}) > 1}
    if not all(key[-1].isdecimal() for key in hits):  # only numbers may start anew on each side of the split
        varying.discard("split")
    return {
        key: "_".join(
            key[-1] if name == "case" else hit.fields[name] for name in hit.fields if name in {"case", *varying}
        )
        for key, hit in hits.items()
    }


def _add_case(pairing: Pairing, name: str, stem: str, images: list[Hit], labels: list[Hit]) -> None:
    fields = images[0].fields | labels[0].fields
    role = SPLITS.get(fields.get("split", "").lower(), "train")
    case = Case(name, _channel_files(pairing, name, stem, images), labels[0].path, role, fields.get("patient", ""))
    if pairing.label_names:
        values = {label: value for value, label in pairing.label_names.items()}
        case = replace(case, masks=tuple(Mask(hit.path, values[hit.fields["label"]]) for hit in labels))
    elif len(labels) > 1 and "part" in fields:
        case = replace(case, masks=tuple(Mask(hit.path) for hit in labels))
    elif len(labels) > 1:
        pairing.faults.append(_twice(name, labels))
    pairing.cases.append(case)


def _channel_files(pairing: Pairing, name: str, stem: str, hits: list[Hit]) -> tuple[Path, ...]:
    if pairing.channels:
        files = {channel: [hit for hit in hits if hit.fields["channel"] == channel] for channel in pairing.channels}
        pairing.faults += [_twice(name, same) for same in files.values() if len(same) > 1]
        if missing := [channel for channel, same in files.items() if not same]:
            pairing.faults.append(
                f"The case {name} lacks the channel(s) {listing(missing)}. Add them, or choose others with `--channel`."
            )
        return tuple(same[0].path for same in files.values() if same) or (hits[0].path,)
    names = [plain_name(hit.fields["case"]) for hit in hits]
    if len(set(names)) < len(names):
        pairing.faults.append(_twice(name, hits))
    elif names not in ([stem], [f"{stem}_{index:04}" for index in range(len(names))]):
        paths = listing([hit.path for hit in hits])
        pairing.faults.append(f"The images of {name} are {paths}. Number channels _0000, _0001, … without gaps.")
    return tuple(hit.path for hit in hits)


def _twice(name: str, hits: list[Hit]) -> str:
    return f"{hits[0].path} and {hits[1].path} are the same case, '{name}'. Rename or remove one."
