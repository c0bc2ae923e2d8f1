"""All the scores of many pairs of masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.errors import UserError
from ..base.progress import in_parallel
from ..images.files import is_picture
from ..images.geometry import Volume, label_values
from ..inference.ratios import RATIOS, cup_to_disc, is_fundus
from .labels import Labels
from .metrics import pixel_scores, score_case
from .pairs import Masks, Pair

MOST_ERRORS = 20  # shown at once


@dataclass(frozen=True)
class Result:
    """The scores of one case, or of one frame of it."""

    pair: Pair
    scores: dict[int, dict[str, Any]]  # by label value
    ratio_errors: dict[str, float]  # of the cup-to-disc ratios, for a fundus photograph


@dataclass(frozen=True)
class Scorer:
    """Scores these `labels` by one convention."""

    labels: Labels
    convention: str
    tolerance: float

    def __call__(self, pairs: Sequence[Pair]) -> dict[str, Result]:
        """A result for each case or frame, all with the same labels. One error names every file that is at fault."""
        outcomes = in_parallel(self._attempt, pairs, "Scoring")
        if errors := [outcome for outcome in outcomes if isinstance(outcome, str)]:
            rest = [f"… and {len(errors) - MOST_ERRORS} more."] * (len(errors) > MOST_ERRORS)
            heading = f"{len(errors)} of {len(pairs)} case(s) cannot be scored:"
            raise UserError("\n".join([heading, *errors[:MOST_ERRORS], *rest]))
        results = {name: one for outcome in outcomes if isinstance(outcome, dict) for name, one in outcome.items()}
        self._fill_in_absent_labels(list(results.values()))
        return results

    def _attempt(self, pair: Pair) -> dict[str, Result] | str:
        """The results of a pair's frames, or else the reason why it cannot be read."""
        try:
            frames = pair.read(self.labels)
        except UserError as error:
            return str(error)
        picture = is_picture(pair.case.label)
        return {
            name: Result(pair, self._scores(masks, self._values(masks), picture), self._ratio_errors(masks))
            for name, masks in frames.items()
        }

    def _values(self, masks: Masks) -> list[int]:
        """The label values to score in these masks."""
        found = label_values(masks.predicted) | label_values(masks.true) if self.labels.open else set()
        return [*self.labels.names, *(found - {*self.labels.names, self.labels.ignore})]

    def _scores(self, masks: Masks, values: Sequence[int], picture: bool) -> dict[int, dict[str, Any]]:
        affine, grid = masks.true.affine, masks.true.oriented("SAL").grid
        predicted, true = _standard(masks.predicted), _standard(masks.true)
        ignored = None if masks.ignored is None else _standard(Volume(masks.ignored, affine))
        scores = score_case(
            predicted,
            true,
            grid.spacing[np.array(grid.shape) > 1].tolist() or [1.0],  # a single voxel keeps one axis
            {value: str(value) for value in values},
            self.convention,
            self.tolerance,
            ignored=ignored,
            regions=self.labels.regions,
            voxel_volume=1 if picture else abs(float(np.linalg.det(affine))) / 1000,
        )
        if picture:
            counted = ... if ignored is None else ~ignored
            for value, region in zip(values, self.labels.regions or [[value] for value in values], strict=True):
                scores[str(value)] |= pixel_scores(np.isin(predicted[counted], region), np.isin(true[counted], region))
        return {value: scores[str(value)] for value in values}

    def _fill_in_absent_labels(self, results: Sequence[Result]) -> None:
        """Give each result the labels that only other cases hold."""
        values = set().union(*(result.scores for result in results))
        blank = np.zeros((1, 1), np.uint8)
        absent = score_case(blank, blank, (1, 1), {1: ""}, self.convention)[""]
        for result in results:
            scores = absent | pixel_scores(blank, blank) if is_picture(result.pair.case.label) else absent
            result.scores.update(dict.fromkeys(values - result.scores.keys(), scores))

    def _ratio_errors(self, masks: Masks) -> dict[str, float]:
        if not is_fundus(self.labels.names):
            return {}
        cup = list(self.labels.names)[-1]
        predicted, true = (cup_to_disc(volume.data[0], cup) for volume in (masks.predicted, masks.true))
        return {key: abs((predicted[key] or 0) - (true[key] or 0)) for key in RATIOS}


def _standard(mask: Volume) -> np.ndarray:
    """The voxels in one order, however the file stores them, so that the digest of a truth goes by its content."""
    return np.ascontiguousarray(mask.oriented("SAL").data.squeeze())
