"""All the scores of many pairs of masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..base.errors import UserError
from ..base.progress import in_parallel
from ..images.files import is_picture
from ..images.geometry import label_values
from ..inference.ratios import RATIOS, cup_to_disc, is_fundus
from .metrics import convention_named, pixel_scores, score_case
from .pairs import Masks, Pair

MOST_ERRORS = 20  # shown at once


@dataclass(frozen=True)
class Result:
    pair: Pair
    scores: dict[int, dict[str, Any]]  # by label value
    ratio_errors: dict[str, float]  # of the cup-to-disc ratios, for a fundus photograph


@dataclass(frozen=True)
class Scorer:
    """Scores the labels `names` and, if it is `open`, any other value that a pair holds."""

    names: Mapping[int, str]
    open: bool
    regions: Sequence[Sequence[int]] | None
    ignore: int | None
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
        values = set().union(*(result.scores for result in results.values()))
        absent = convention_named(self.convention).empty_scores("absent")
        for result in results.values():
            blank = pixel_scores(*np.zeros((2, 1), bool)) if is_picture(result.pair.case.label) else {}
            result.scores.update(dict.fromkeys(values - result.scores.keys(), absent | blank))
        return results

    def _attempt(self, pair: Pair) -> dict[str, Result] | str:
        try:
            frames = pair.read(self.ignore)
        except UserError as error:
            return str(error)
        picture = is_picture(pair.case.label)
        return {name: Result(pair, self._scores(m, picture), self._ratio_errors(m)) for name, m in frames.items()}

    def _scores(self, masks: Masks, picture: bool) -> dict[int, dict[str, Any]]:
        values = list(self.names)
        if self.open:
            values += (label_values(masks.predicted) | label_values(masks.true)) - {*values, self.ignore}
        grid, predicted, true = masks.true.grid, masks.predicted.data.squeeze(), masks.true.data.squeeze()
        ignored = None if masks.ignored is None else masks.ignored.squeeze()
        spacing = grid.spacing[np.array(grid.shape) > 1].tolist()
        score = partial(
            score_case, spacing=spacing, convention=self.convention, tolerance=self.tolerance, ignored=ignored
        )
        scores = {} if self.regions else score(predicted, true, labels={value: str(value) for value in values})
        if self.regions or picture:
            for value, region in zip(values, self.regions or [[value] for value in values], strict=True):
                found, wanted = np.isin(predicted, region), np.isin(true, region)
                if self.regions:
                    scores |= score(found.view(np.uint8), wanted.view(np.uint8), labels={1: str(value)})
                if picture:
                    counted = ... if ignored is None else ~ignored
                    scores[str(value)] |= pixel_scores(found[counted], wanted[counted])
        return {value: scores[str(value)] for value in values}

    def _ratio_errors(self, masks: Masks) -> dict[str, float]:
        if not is_fundus(self.names):
            return {}
        ours, theirs = (cup_to_disc(volume.data[0], list(self.names)[-1]) for volume in (masks.predicted, masks.true))
        return {key: abs((ours[key] or 0) - (theirs[key] or 0)) for key in RATIOS}
