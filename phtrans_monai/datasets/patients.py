"""Telling a case's patient from its name, by the conventions of the field."""

import re

FRAME = re.compile(r"[_-](frame|slice)[_-]?\d+", re.IGNORECASE)
SUBJECT = re.compile(
    r"""
      (?<![a-z0-9]) sub-[a-z0-9]+ (?=_|$)  # BIDS: sub-01_ses-2_T1w
    | ^BraTS-[a-z]+-\d+ (?=-\d{3}$)  # BraTS-GLI-00012-001, where the last number is the time point
    """,
    re.IGNORECASE | re.VERBOSE,
)
OCCASION = re.compile(
    r"""
    (
        [ _-] (ses|session|visit|timepoint|tp|phase|follow-?up) [_-]? \d+
      | [ _-] (ED|ES|[234]CH|SAX?|LAX?)  # phases and views of the heart
      | [ _-] (baseline|follow-?up|left|right)
      | (?<=\d) [ _-] (L|R|OD|OS|pre|post|pre-?op|post-?op|pre-?RT|mid-?RT|(day|week|month|scan|study|series)[_-]?\d+)
    )+
    (?=[ _.-]|$)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def patient_in(name: str) -> str:
    """Return a case's name without the parts that tell one patient's frames, visits, views and sides apart."""
    if subject := SUBJECT.search(name):
        return name[: subject.end()]
    return OCCASION.sub("", FRAME.sub("", name))
