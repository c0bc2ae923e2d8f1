"""The setting `layout`: what the user, or a plan, says about how a data set is to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ..base.errors import UserError, suggest

LayoutSetting = Mapping[str, Any] | None
Classes = Mapping[str, str | int | Sequence[str | int]] | Sequence[str]


@dataclass(frozen=True)
class Layout:
    """The keys of the setting. All are optional, and whatever is left out is worked out from the files."""

    images: str = ""  # a pattern; see `patterns`
    labels: str = ""
    planned: bool = False  # the patterns and channels are those of the training data, which others need not follow
    channels: Sequence[str] = ()  # the names that {channel} takes, in the network's order
    series: Sequence[str] = ()  # of a DICOM tree: for each channel, a modality or part of a description
    classes: Mapping[str, Sequence[str | int]] = field(default_factory=dict)  # each with the labels that it is made of
    values: Mapping[str, int] = field(default_factory=dict)  # that labels of these names keep, whatever a file says
    ignore: int = 0  # the value of voxels that nobody labelled, which no choice of classes may drop

    @classmethod
    def of(cls, setting: LayoutSetting) -> "Layout":
        """Check the setting, as a config holds it."""
        if not isinstance(setting := setting or {}, Mapping):
            raise UserError(f'`layout` is {setting!r}, but must be a mapping such as {{"images": "{{case}}/ct.nii"}}.')
        kinds = {key.name: type(getattr(cls(), key.name)) for key in fields(cls)}
        for key, value in setting.items():
            if key not in kinds:
                raise UserError(f"`layout` has no key '{key}'. {suggest(key, kinds)}")
            if not isinstance(value, (list, tuple) if kinds[key] is tuple else kinds[key]):
                raise UserError(f"In `layout`, '{key}' is {value!r}, but must be of the type {kinds[key].__name__}.")
        return cls(**{**setting, "classes": _classes(setting.get("classes", {}))})

    def as_setting(self) -> dict[str, Any] | None:
        return {key: value for key, value in asdict(self).items() if value} or None


def given_layout(
    *,
    images: str | None = None,
    labels: str | None = None,
    series: Sequence[str] | None = None,
    channels: Sequence[str] | None = None,
    classes: Classes | None = None,
    base: LayoutSetting = None,
) -> dict[str, Any] | None:
    """Make the setting from a command's flags, which replace what `base`, a bundle's own setting, says on each."""
    given = {"images": images, "labels": labels, "series": series, "channels": channels, "classes": _classes(classes)}
    given |= {key: [value] for key in ("series", "channels") if isinstance(value := given[key], str)}
    setting = dict(base or {}) | ({"planned": False} if images or labels or channels else {})
    return Layout.of(setting | {key: value for key, value in given.items() if value}).as_setting()


def _classes(classes: Classes | None) -> dict[str, list[str | int]]:
    """Bring "liver", "kidney=left kidney,right kidney" and {"tumour": 2} into one form."""
    if isinstance(classes, Mapping):
        return {name: [parts] if isinstance(parts, str | int) else list(parts) for name, parts in classes.items()}
    result: dict[str, list[str | int]] = {}
    for text in [classes] if isinstance(classes, str) else classes or ():
        name, _, parts = map(str.strip, text.partition("="))
        if not name:
            raise UserError(f"The class '{text}' has no name. Write it as in kidney=2,3.")
        result.setdefault(name, []).extend(map(str.strip, parts.split(",") if parts else [name]))
    return result
