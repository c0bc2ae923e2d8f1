"""Cardiac function from the volumes of a heart's labels in two or more frames."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base.files import write_csv
from ..base.label_names import name_key

MYOCARDIAL_DENSITY = 1.05  # g/ml
INDICES = {
    "lv_edv": "LV end-diastolic volume (ml)",
    "lv_esv": "LV end-systolic volume (ml)",
    "lv_ef": "LV ejection fraction (%)",
    "rv_edv": "RV end-diastolic volume (ml)",
    "rv_esv": "RV end-systolic volume (ml)",
    "rv_ef": "RV ejection fraction (%)",
    "mass": "Myocardial mass (g)",
}
STRUCTURES = {  # by the `name_key` of a label, without the FILLERS
    "left ventricle": "lv",
    "right ventricle": "rv",
    "myocardium": "myocardium",
    "left myocardium ventricle": "myocardium",
}
FILLERS = {"blood", "pool", "bloodpool", "cavity", "heart"}
PHASE = re.compile(r"(^|[ _.-])(frame[ _-]?\d+|ED|ES)(?=$|[ _.-])", re.IGNORECASE)


@dataclass(frozen=True)
class Frame:
    """One mask of a heart: its name, the path of its scan, and each label's volume in ml, by the label's name."""

    name: str
    source: str
    volumes: Mapping[str, float]

    @property
    def structures(self) -> dict[str, float]:
        """The volumes of "lv", "rv" and "myocardium", as far as the labels have them."""
        return {structure: ml for name, ml in self.volumes.items() if (structure := _structure(name))}


def is_cardiac(label_names: Iterable[str]) -> bool:
    """Whether one of the labels is the left ventricle of a heart."""
    return "lv" in map(_structure, label_names)


def find_phases(frames: Iterable[Frame]) -> dict[str, tuple[Frame, Frame]]:
    """For each heart, its frames at end-diastole and end-systole: those of the largest and smallest left ventricle.

    Frames are of one heart if their names differ only in a frame number, or in ED and ES. Frames without a left
    ventricle count as unlabelled, and a heart needs two others.
    """
    hearts = defaultdict(list)
    for frame in frames:
        if frame.structures.get("lv") and PHASE.search(frame.name):
            hearts[PHASE.sub("", frame.name) or "heart"].append(frame)
    by_size = {heart: sorted(series, key=lambda frame: frame.structures["lv"]) for heart, series in hearts.items()}
    return {heart: (series[-1], series[0]) for heart, series in by_size.items() if len(series) > 1}


def cardiac_function(diastole: Frame, systole: Frame) -> dict[str, float | None]:
    """Those of the `INDICES` that the labels allow. An empty ventricle has no ejection fraction."""
    filled, emptied = diastole.structures, systole.structures
    indices: dict[str, float | None] = {}
    for ventricle in ("lv", "rv"):
        if ventricle in filled:
            edv, esv = filled[ventricle], emptied[ventricle]
            fraction = 100 * (edv - esv) / edv if edv else None
            indices |= {f"{ventricle}_edv": edv, f"{ventricle}_esv": esv, f"{ventricle}_ef": fraction}
    if "myocardium" in filled:
        indices["mass"] = MYOCARDIAL_DENSITY * filled["myocardium"]
    return indices


def write_cardiac_function(path: Path, frames: Sequence[Frame]) -> int:
    """Write a CSV table with a row for each heart among `frames`, if there is any, and return their number."""
    rows: list[dict[str, object]] = []
    for heart, (diastole, systole) in sorted(find_phases(frames).items()):
        function = cardiac_function(diastole, systole)
        indices = {INDICES[key]: value and round(value, 2) for key, value in function.items()}
        phases = {"end-diastole": diastole.name, "end-systole": systole.name}
        rows.append({"case": heart, **indices, **phases, "source": diastole.source})
    if rows:
        write_csv(path, [rows[0].keys(), *(row.values() for row in rows)])
    return len(rows)


def _structure(label_name: str) -> str | None:
    return STRUCTURES.get(" ".join(word for word in name_key(label_name).split() if word not in FILLERS))
