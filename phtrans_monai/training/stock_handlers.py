"""Making room for MONAI's own handlers that steer a run: `LrScheduleHandler` and `EarlyStopHandler`.

They are known by their attributes, because importing `monai.handlers` takes seconds where MLflow is installed.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ignite.engine import Engine


class StockHandlers:
    """Those among a trainer's `handlers` and among those of its validators."""

    def __init__(self, trainer: Engine, handlers: Sequence[Any]) -> None:
        validators = [handler.validator for handler in handlers if getattr(handler, "validator", None)]
        everyone = [*handlers, *(handler for validator in validators for handler in _attached_to(validator))]
        self.schedulers = [handler.lr_scheduler for handler in everyone if hasattr(handler, "lr_scheduler")]
        self.stoppers = [handler for handler in everyone if hasattr(handler, "set_trainer")]
        for stopper in self.stoppers:  # a config cannot name the trainer in one of its own handlers
            stopper.set_trainer(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load what fits. A handler that was added since the checkpoint starts afresh."""
        for name, part in self._parts().items():
            if name in state:
                part.load_state_dict(state[name])

    def resumes_schedule(self, state: Mapping[str, Any]) -> bool:
        """Tell whether `state` is from a run in which one of the present schedulers set the learning rate."""
        return any(name in state for name, part in self._parts().items() if part in self.schedulers)

    def _parts(self) -> dict[str, Any]:
        groups = self.schedulers, [stopper._handler for stopper in self.stoppers]
        return {f"{type(part).__name__} {index}": part for group in groups for index, part in enumerate(group)}


def _attached_to(engine: Engine) -> Iterator[Any]:
    """Yield the handlers of an engine, for which ignite has no public list."""
    for handlers in engine._event_handlers.values():
        yield from (handler for handler, *_ in handlers)
