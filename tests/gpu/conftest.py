"""These tests need CUDA: a real card, or the simulated one that `make test` loads as the plugin `card`."""

import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def device():
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return "cuda"


@pytest.fixture
def card():
    """The simulated card, which counts operator calls and waits, and can pretend to be smaller or older."""
    if (card := sys.modules.get("card")) is None:
        pytest.skip("only the simulated card can count")
    state = vars(card.state).copy()
    card.ops.clear()
    card.events.clear()
    yield card
    vars(card.state).update(state)
