"""The kinds of value that a setting may take."""

from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

from ..images.files import LARGEST_LABEL


class Rule(NamedTuple):
    """A test of a value, and the words that complete "It must be" when the test fails."""

    description: str
    accepts: Callable[[Any], bool]


def optional(rule: Rule) -> Rule:
    return Rule(rule.description, lambda value: value is None or rule.accepts(value))


def list_of(rule: Rule, lengths: Container[int], description: str) -> Rule:
    def accepts(value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) in lengths and all(map(rule.accepts, value))

    return Rule(description, accepts)


def either(first: Rule, second: Rule) -> Rule:
    description = f"{first.description}, or {second.description}"
    return Rule(description, lambda value: first.accepts(value) or second.accepts(value))


ANYTHING = Rule("anything", lambda _: True)
COUNT = Rule("a whole number from 1", lambda value: type(value) is int and value > 0)
INDEX = Rule("a whole number from 0", lambda value: type(value) is int and 0 <= value < 2**32)
AMOUNT = Rule("a number above 0", lambda value: type(value) in (int, float) and value > 0)
SHARE = Rule("a number from 0 to below 1", lambda value: type(value) in (int, float) and 0 <= value < 1)
SWITCH = Rule("True or False", lambda value: value in (True, False))
LABEL_VALUE = Rule(f"a label value from 1 to {LARGEST_LABEL}", lambda v: COUNT.accepts(v) and v <= LARGEST_LABEL)
LABEL_NAMES = Rule(
    'names by label value, as in {"0":"background","1":"liver"}',
    lambda value: isinstance(value, dict) and len(value) > 1 and all(str(key).isdecimal() for key in value),
)
WEIGHTS = Rule("a file, a name on Hugging Face, or False", lambda v: v is False or isinstance(v, str | Path))
AXES = list_of(INDEX, range(4), "a list of axes, as in [0,1]")
SHAPE = list_of(COUNT, (2, 3), "two or three whole numbers, as in [64,64,64]")
SPACING = list_of(optional(AMOUNT), (3,), "three numbers, as in [3,1,1]")
OVERLAP = either(SHARE, list_of(SHARE, (2, 3), "a list with one for each axis"))
LABEL_GROUPS = list_of(list_of(LABEL_VALUE, range(256), ""), range(256), "lists of label values, as in [[1],[2,3]]")
