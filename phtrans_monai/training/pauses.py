"""Time in which the process did not run, because it was stopped or its machine slept.

A thread wakes several times a second. If it finds that far more time has passed than it slept and than the process has
computed, the rest was a pause. A slow step is never one: either it lets the thread run, or it uses the processor.
"""

import threading
import time

HEARTBEAT = 0.2  # seconds
SHORTEST_PAUSE = 1.0  # seconds


class PauseWatch:
    """Note the pauses that lie between one call of `beat` and the next."""

    def __init__(self) -> None:
        self.pauses: list[tuple[float, float]] = []  # the start and end of each
        self.lock, self.thread = threading.Lock(), threading.Thread()
        self.wall, self.processor = time.time(), time.process_time()

    def start(self) -> None:
        with self.lock:
            if not self.thread.is_alive():
                self.wall, self.processor = time.time(), time.process_time()
                self.thread = threading.Thread(target=self._keep_beating, name="pause watch", daemon=True)
                self.thread.start()

    def beat(self) -> None:
        with self.lock:
            wall, processor = time.time(), time.process_time()
            ran_until = self.wall + max(HEARTBEAT, processor - self.processor)
            if wall - ran_until > SHORTEST_PAUSE:
                self.pauses.append((ran_until, wall))
            self.wall, self.processor = wall, processor

    def _keep_beating(self) -> None:
        while True:
            time.sleep(HEARTBEAT)
            self.beat()


_watch = PauseWatch()


def watch_for_pauses() -> None:
    """Notice every pause of this process from now on."""
    _watch.start()


def paused_since(moment: float) -> float:
    """Return the seconds of the pauses that were noticed after `moment`, a value of `time.time()`."""
    _watch.start()
    _watch.beat()  # after a pause, this thread may wake before the watching one
    return sum(max(0.0, end - max(start, moment)) for start, end in _watch.pauses)


def running_since(moment: float) -> float:
    """Return the seconds for which the process has run since `moment`, a value of `time.time()`."""
    paused = paused_since(moment)
    return time.time() - moment - paused
