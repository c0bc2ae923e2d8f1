import time
from types import SimpleNamespace

import pytest

from phtrans_monai.training import budget, pauses


@pytest.fixture
def clock(monkeypatch):
    """The time of day and of the processor, with a watch whose thread the test plays."""
    clock = SimpleNamespace(wall=1000.0, processor=0.0)
    fake = SimpleNamespace(time=lambda: clock.wall, process_time=lambda: clock.processor, sleep=time.sleep)
    monkeypatch.setattr(budget, "time", fake)
    monkeypatch.setattr(pauses, "time", fake)
    monkeypatch.setattr(pauses, "_watch", pauses.PauseWatch())
    monkeypatch.setattr(pauses._watch, "start", lambda: None)
    return clock


def test_a_pause_does_not_count_but_a_slow_step_does(clock):
    minute = budget.Budget(None, 60, clock.wall)
    minute.begin()
    clock.wall += 3600  # stopped, or asleep
    assert minute.spent == pytest.approx(0, abs=0.5)
    for _ in range(100):  # waiting for a GPU or a disk, which lets the watching thread run
        clock.wall += 0.2
        pauses._watch.beat()
    assert minute.spent == pytest.approx(20, abs=0.5)
    clock.wall, clock.processor = clock.wall + 10, clock.processor + 10  # computing, without letting it run
    assert minute.progress(3) == pytest.approx(0.5, abs=0.01)


def test_a_pause_counts_only_for_what_began_before_it(clock):
    clock.wall += 100
    assert pauses.running_since(1000) == pytest.approx(0, abs=0.5)
    clock.wall, clock.processor = clock.wall + 5, clock.processor + 5
    assert pauses.running_since(1100) == pytest.approx(5)
