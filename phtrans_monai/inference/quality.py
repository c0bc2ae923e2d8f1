"""Judging a mask without its truth. The limits were chosen on validation cases with benchmarks/quality.py."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..base.progress import listing
from ..images.geometry import Grid, format_shape
from ..images.intensity import Units, judge_units, units_mismatch
from .confidence import mean_confidence
from .profile import Profile, histogram_shape

LEAST_CONFIDENCE = 0.87
MORE_DOUBT = 1.5  # A model that is seldom that sure is flagged when it lacks this many times what it usually lacks.
LEAST_AGREEMENT = 0.8
EXPECTED_SHARE = 0.95  # of the training cases that have a label, from which on a mask must have it too
USUAL_VOLUME, FAR_VOLUME = (
    2.0,
    4.0,
)  # standard deviations of the logarithm, beyond which a score sinks, or a flag is set
LEAST_VOLUME_SPREAD = 0.1
MOST_STRAY = 0.25  # of a label's volume, in more pieces than the training labels have
MAJOR = 0.05  # of the largest label's usual volume. Smaller labels are flagged only if a third of all are at fault.
FAR_HISTOGRAM = 6.0  # standard deviations, as the root mean square over the percentiles
LEAST_HISTOGRAM_SPREAD = 0.03
FAR_SPACING = 2.0  # times finer or coarser than any training scan


@dataclass(frozen=True)
class Evidence:
    """What is known of one frame's mask and scan.

    Args:
        pieces: By label value, the size of each connected piece in mm³ or pixels, largest first.
        confidences: By label value, the Dice that the network expects, or NaN.
        agreement: The Dice between the models of an ensemble.
        percentiles: Those of each of the scan's channels.
        is_picture: Whether sizes are in pixels.
    """

    pieces: Mapping[int, Sequence[float]]
    confidences: Mapping[int, float]
    agreement: float | None = None
    percentiles: Sequence[Sequence[float]] = ()
    is_picture: bool = False


@dataclass(frozen=True)
class Assessment:
    """A mask's row of quality.csv. A corrected mask has no score.

    Args:
        flags: A sentence for each reason to doubt the mask.
        score: From 0 to 1, higher for masks that are likelier to be right.
        confidence: The network's own, as a mean over the labels in which the larger weigh more.
        agreement: The Dice between the models of an ensemble.
        frame: The name of the frame that was judged, which of a series is the worst.
    """

    flags: list[str] = field(default_factory=list)
    score: float | None = None
    confidence: float | None = None
    agreement: float | None = None
    frame: str = ""

    def order(self) -> tuple[bool, float]:
        """Return the key that sorts the worst first."""
        return not self.flags, math.inf if self.score is None else self.score


class Verdict(NamedTuple):
    """How plausible one label is, from 0 to 1, and what is wrong with it if anything."""

    plausibility: float
    fault: str = ""


def assess(evidence: Evidence, names: Mapping[int, str], profile: Profile) -> Assessment:
    """Judge one frame's mask. With an empty profile, only its confidence, agreement and emptiness count."""
    usual = {int(value): label for value, label in profile.get("labels", {}).items() if int(value) in names}
    judged = [value for value in names if value in evidence.pieces or _is_expected(usual.get(value))]
    verdicts = {value: _judge_label(value, names[value], evidence, usual.get(value)) for value in judged}
    volumes = [sum(evidence.pieces.get(value, ())) for value in names]
    confidence = mean_confidence([evidence.confidences[value] for value in names], volumes)

    if evidence.pieces:
        flags = _label_flags(verdicts, usual) + _model_flags(confidence, evidence.agreement, profile)
    else:
        flags = ["The mask is empty."] if verdicts or not usual else []
    flags += _intensity_flags(evidence.percentiles, profile.get("channels", ()))

    scores = [verdicts[value].plausibility * np.nan_to_num(evidence.confidences[value]) for value in judged]
    score = float(np.mean(scores)) if scores else float(not flags)
    rounded = (None if number is None else round(number, 3) for number in (score, confidence, evidence.agreement))
    return Assessment(flags, *rounded)  # type: ignore[arg-type]


def spacing_flags(grid: Grid, profile: Profile) -> list[str]:
    """Flag a scan whose voxels are far finer or coarser than those of any training scan."""
    if "spacing" not in profile:
        return []
    (finest, coarsest), spacing = np.array(profile["spacing"], float), np.sort(grid.spacing)
    if (spacing >= finest / FAR_SPACING).all() and (spacing <= coarsest * FAR_SPACING).all():
        return []
    return [
        f"The spacing of {format_shape(spacing)} mm is far from the training scans' {format_shape(finest)} to "
        f"{format_shape(coarsest)}. Check the header."
    ]


def _is_expected(usual: Mapping[str, Any] | None) -> bool:
    return usual is not None and usual["share"] >= EXPECTED_SHARE


def _judge_label(value: int, name: str, evidence: Evidence, usual: Mapping[str, Any] | None) -> Verdict:
    """The plausibility is the best Dice that the label could reach against one of usual volume and pieces."""
    pieces = evidence.pieces.get(value, ())
    if not pieces:
        return Verdict(0, f"{name} is missing")
    if usual is None:
        return Verdict(1)
    volume, spread = sum(pieces), max(usual["std"], LEAST_VOLUME_SPREAD)
    distance, stray = abs(math.log(volume) - usual["mean"]), sum(pieces[usual["pieces"] :]) / volume
    plausibility = (1 - stray) * 2 / (1 + math.exp(max(0, distance - USUAL_VOLUME * spread)))
    if distance > FAR_VOLUME * spread:
        found, typical = (_format_volume(size, evidence.is_picture) for size in (volume, math.exp(usual["mean"])))
        return Verdict(plausibility, f"{name} has {found} where {typical} is typical")
    if stray > MOST_STRAY:
        return Verdict(plausibility, f"{name} lies in {len(pieces)} pieces where {usual['pieces']} is usual")
    return Verdict(plausibility)


def _label_flags(verdicts: Mapping[int, Verdict], usual: Mapping[int, Mapping[str, Any]]) -> list[str]:
    """Even a sound mask of many labels often misses a small one, so that alone is no reason to doubt it."""
    faulty = sorted((value for value in verdicts if verdicts[value].fault), key=lambda value: -usual[value]["mean"])
    if not faulty:
        return []
    has_major = usual[faulty[0]]["mean"] >= max(label["mean"] for label in usual.values()) + math.log(MAJOR)
    if not has_major and 3 * len(faulty) < len(verdicts):
        return []
    return [f"Unlike in the training labels, {listing([verdicts[value].fault for value in faulty], most=3)}."]


def _model_flags(confidence: float | None, agreement: float | None, profile: Profile) -> list[str]:
    flags, least = [], min(LEAST_CONFIDENCE, 1 - MORE_DOUBT * (1 - profile.get("confidence", 1)))
    if confidence is None:
        flags.append("The mask is too small or too faint to judge.")
    elif confidence < least:
        flags.append(f"The network is unsure, with a confidence of {confidence:.2f}.")
    if agreement is not None and agreement < LEAST_AGREEMENT:
        flags.append(f"The folds or models disagree, with a Dice of {agreement:.2f} between them.")
    return flags


def _intensity_flags(percentiles: Sequence[Sequence[float]], channels: Sequence[Mapping[str, Any]]) -> list[str]:
    flags = []
    for index, (values, usual) in enumerate(zip(percentiles, channels, strict=False)):
        subject = f"Channel {index}" if len(channels) > 1 else "The scan"
        deviations = (histogram_shape(values) - usual["mean"]) / np.maximum(usual["std"], LEAST_HISTOGRAM_SPREAD)
        if judge_units(usual["percentiles"]) is Units.HOUNSFIELD and units_mismatch(values):
            flags.append(f"{subject} does not look to be in Hounsfield units, as the training scans did.")
        elif np.sqrt(np.mean(deviations**2)) > FAR_HISTOGRAM:
            flags.append(f"{subject} has intensities unlike those of the training scans.")
    return flags


def _format_volume(size: float, is_picture: bool) -> str:
    return f"{size:,.0f} pixels" if is_picture else f"{float(f'{size / 1000:.2g}'):g} ml"
