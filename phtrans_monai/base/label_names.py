"""Telling which values of two numberings stand for the same structure."""

import re
from collections import Counter
from collections.abc import Mapping
from unicodedata import normalize

SPELLINGS = {  # of single words, as public data sets have them
    **dict.fromkeys(["lv", "lvc", "lvbp"], "left ventricle"),
    **dict.fromkeys(["rv", "rvc", "rvbp"], "right ventricle"),
    **dict.fromkeys(["myo", "mlv", "lvm"], "myocardium"),
    "ventricular": "ventricle",
    "l": "left",
    "r": "right",
    "edema": "oedema",
    "esophagus": "oesophagus",
    "tumor": "tumour",
}


def name_key(name: str) -> str:
    """A label's name without its case, punctuation, word order and `SPELLINGS`: `Kidney_L` equals `left kidney`."""
    words = re.findall(r"[^\W_]+|\+", normalize("NFKC", name).casefold())
    parts = [part for word in words for part in SPELLINGS.get(word, word).split()]
    return " ".join(sorted(parts, key=lambda part: "" if part.isdigit() else part))  # Numbers keep their order.


def match_by_name(source: Mapping[int, str], target: Mapping[int, str]) -> dict[int, int]:
    """For each value in `source` whose name `target` has too, the value that it has there.

    A name that occurs twice in either tells nothing, and is left out.
    """
    target_values = _values_by_name(target)
    return {value: target_values[key] for key, value in _values_by_name(source).items() if key in target_values}


def _values_by_name(names: Mapping[int, str]) -> dict[str, int]:
    keys = {value: name_key(name) for value, name in names.items()}
    counts = Counter(keys.values())
    return {key: value for value, key in keys.items() if counts[key] == 1}
