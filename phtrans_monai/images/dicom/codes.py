"""The standard's codes for the names of labels."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pydicom.sr.coding import Code

SIDES = {"left": "Left", "l": "Left", "right": "Right", "r": "Right"}
SYNONYMS = {
    "tumour": "neoplasm",
    "tumor": "neoplasm",
    "cancer": "neoplasm",
    "gtv": "neoplasm",
    "oesophagus": "esophagus",
    "oedema": "edema",
    "gall bladder": "gallbladder",
    "urinary bladder": "bladder",
    "small bowel": "small intestine",
    "postcava": "inferior vena cava",
}


class Meaning(NamedTuple):
    """What a segment is, in SNOMED CT codes."""

    category: "Code"
    type: "Code"
    side: "Code | None" = None


def meaning_of(name: str) -> Meaning:
    """The codes for a name such as "spleen", "Kidney_L" or "left ventricle". An unknown name is coded as tissue."""
    from pydicom.sr.codedict import codes

    words, known = re.findall(r"[^\W_]+", name.casefold()), _meanings()
    sides = [SIDES[word] for word in words if word in SIDES]
    rest = " ".join(word for word in words if word not in SIDES)
    rest = SYNONYMS.get(rest, rest)
    if len(sides) != 1:
        return known.get(rest, known["tissue"]) if not sides else known["tissue"]
    if whole := known.get(f"{sides[0].lower()} {rest}"):
        return whole
    return known[rest]._replace(side=getattr(codes.SCT, sides[0])) if rest in known else known["tissue"]


@cache
def _meanings() -> dict[str, Meaning]:
    """The standard's lists of tissues, anatomical structures and lesions, by name."""
    from pydicom.sr.codedict import codes

    categories = {
        codes.SCT.AnatomicalStructure: codes.cid7192,
        codes.SCT.MorphologicallyAbnormalStructure: codes.cid7194,
        codes.SCT.Tissue: codes.cid7191,
    }
    return {
        " ".join(re.findall(r"[^\W_]+", code.meaning.casefold())): Meaning(category, code)
        for category, types in categories.items()
        for code in types.concepts.values()
    }
