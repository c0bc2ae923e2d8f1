"""How long a run lasts: a number of steps, or a running time that counts across resumes and leaves out pauses."""

import time

from ..base.errors import UserError
from .pauses import paused_since, watch_for_pauses


class Budget:
    """The length of a run, and how much of it is spent.

    Args:
        steps: The number of steps, or None for a time budget.
        seconds: The running time, which counts only without `steps`.
        started: The value of `time.time()` from which the time counts.
    """

    def __init__(self, steps: int | None, seconds: float | None, started: float) -> None:
        self.steps, self.seconds = steps, None if steps else seconds
        self.started = started
        self.earlier = 0.0  # seconds spent before a resume
        self.reserve = 0.0  # seconds kept for what follows the last step
        self._first_step = 0.0
        watch_for_pauses()

    @property
    def length(self) -> list[float | None]:
        return [self.steps, self.seconds]

    @property
    def spent(self) -> float:
        """The seconds for which this run and those that it resumes have been running."""
        paused = paused_since(self.started)
        return self.earlier + time.time() - self.started - paused

    def is_used_up(self, step: int) -> bool:
        """Tell whether the runs before this one, which ended after `step`, have left nothing."""
        return self.earlier >= self.seconds if self.seconds else step >= (self.steps or 0)

    def begin(self) -> None:
        """Start the schedule, or refuse if there is no time left for training."""
        self.start_schedule()
        nearly_done = self.seconds and 0.9 < self.earlier / self.seconds < 1.1
        if self.seconds and self.spent >= self.seconds and not nearly_done:
            raise UserError(
                f"The budget of {self.seconds / 60:g} minutes is used up: preprocessing and earlier training took "
                f"{self.spent / 60:.2f}. Run again with more `minutes`; what is done so far is kept."
            )

    def start_schedule(self) -> None:
        """Count progress in time from now, so that preprocessing does not use up the warm-up."""
        self._first_step = self.spent

    def progress(self, step: int) -> float:
        """Return the share of the run that is done after `step`, from 0 to 1."""
        if self.seconds is None:
            return min(1.0, step / (self.steps or 1))
        before, left = self.earlier / self.seconds, self.seconds - self.reserve - self._first_step
        return min(1.0, before + (1 - before) * (self.spent - self._first_step) / left) if left > 0 else 1.0

    def seconds_left(self, step: int, step_seconds: float) -> float:
        return max(0.0, self.seconds - self.spent if self.seconds else ((self.steps or 0) - step) * step_seconds)
