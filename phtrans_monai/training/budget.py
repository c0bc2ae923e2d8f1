"""How long a run lasts: a number of steps, or a wall time that counts across resumes."""

import time

from ..base.errors import UserError


class Budget:
    """`steps` if it is given, else `seconds` from the moment `started`."""

    def __init__(self, steps: int | None, seconds: float | None, started: float) -> None:
        self.steps, self.seconds = steps, None if steps else seconds
        self.started = started
        self.earlier = 0.0  # seconds spent before a resume
        self.reserve = 0.0  # seconds kept for what follows the last step
        self._first_step = 0.0

    @property
    def length(self) -> list[float | None]:
        return [self.steps, self.seconds]

    @property
    def spent(self) -> float:
        return self.earlier + time.time() - self.started

    def is_used_up(self, step: int) -> bool:
        """By the runs before this one, which ended after `step`."""
        return self.earlier >= self.seconds if self.seconds else step >= (self.steps or 0)

    def begin(self) -> None:
        self.start_schedule()
        nearly_done = self.seconds and 0.9 < self.earlier / self.seconds < 1.1
        if self.seconds and self.spent >= self.seconds and not nearly_done:
            raise UserError(
                f"The budget of {self.seconds / 60:g} minutes is used up: preprocessing and earlier training took "
                f"{self.spent / 60:.2f}. Run again with more `minutes`; what is done so far is kept."
            )

    def start_schedule(self) -> None:
        """Progress in time counts from now, so that preprocessing does not use up the warm-up."""
        self._first_step = self.spent

    def progress(self, step: int) -> float:
        """From 0 to 1."""
        if self.seconds is None:
            return min(1.0, step / (self.steps or 1))
        before, left = self.earlier / self.seconds, self.seconds - self.reserve - self._first_step
        return min(1.0, before + (1 - before) * (self.spent - self._first_step) / left) if left > 0 else 1.0

    def seconds_left(self, step: int, step_seconds: float) -> float:
        return max(0.0, self.seconds - self.spent if self.seconds else ((self.steps or 0) - step) * step_seconds)
