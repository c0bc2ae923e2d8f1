"""Putting off Ctrl-C and SIGTERM until the run is saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NOTICE = b"\nStopping once this step is saved. Ctrl-C again stops at once.\n"


class StopRequest:
    """Note a signal instead of obeying it. `signal` is the number of the one that has come, or 0."""

    def __init__(self) -> None:
        self.signal = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take the signals over. Python gives them to the main thread alone, so a host's worker leaves them be."""
        kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {kind: signal.signal(kind, self._note) for kind in kinds}
        try:
            yield
        finally:
            for kind, handler in earlier.items():
                signal.signal(kind, handler)

    def _note(self, number: int, _: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
        with suppress(OSError):  # the same Ctrl-C may have ended a `tee`
            os.write(2, NOTICE)  # a buffered stream cannot be entered twice
