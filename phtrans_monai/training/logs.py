"""Curves and overlays in TensorBoard."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import IterationEvents
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from ..base.files import writing
from ..base.overlay import draw_overlay
from ..base.ranks import rank
from ..images.geometry import IGNORED
from ..transforms.restore import best_class
from .distributed import on_rank_zero
from .trainer import Trainer

EVENTS = f"events.out.tfevents.{time.time():.0f}.{os.getpid()}"  # TensorBoard follows only the newest file of a folder
OVERLAY_SECONDS = 120  # between overlays; drawing one takes as long as several small steps


class TensorBoard:
    """Log the loss, learning rate and metrics of a trainer, or an overlay of the first case of a validator.

    `SummaryWriter` writes in a thread, where a full disk gives a traceback and no clear error.

    Args:
        log_dir: The folder of the event files.
        labels: The name of each label value, with the background first.
    """

    def __init__(self, log_dir: str | Path, labels: Mapping[str, str]) -> None:
        self.path, self.drawn_at = Path(log_dir, EVENTS), time.time()
        self.names = dict(enumerate(labels.values()))
        del self.names[0]

    def attach(self, engine: Engine) -> None:
        if isinstance(engine, Trainer):
            engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: on_rank_zero(lambda: self.curves(engine)))
        elif rank() == 0:
            engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, self.overlay)  # before any post-processing

    def curves(self, trainer: Trainer) -> None:
        values = {"train/loss": trainer.mean_loss, "train/learning_rate": trainer.optimizer.param_groups[0]["lr"]}
        values |= {f"validation/{name.removeprefix('val_')}": value for name, value in trainer.scores.items()}
        self._log(trainer.state.iteration, [{"tag": tag, "simple_value": value} for tag, value in values.items()])

    def overlay(self, validator: Any) -> None:
        is_due = time.time() - self.drawn_at > OVERLAY_SECONDS or getattr(validator.state, "is_last", True)
        if validator.state.iteration > 1 or not is_due:
            return
        case, logits = validator.state.batch, validator.state.output["pred"]
        image, truth, spacing = (case[key][0].numpy() for key in ("image", "label", "spacing"))
        masks = {
            "truth": truth[0] * (truth[0] != IGNORED),
            "prediction": best_class(logits, len(self.names) + 1)[0],
        }
        if len(truth[0]) == 1:  # a picture
            figure = draw_overlay(
                image[:, 0].mean(0), {k: mask[0] for k, mask in masks.items()}, spacing[1:], self.names
            )
        else:
            figure = draw_overlay(image[0], masks, spacing, self.names)
        figure.savefig(png := io.BytesIO(), format="png")
        width, height = figure.canvas.get_width_height()
        picture = {"encoded_image_string": png.getvalue(), "width": width, "height": height}
        self._log(validator.state.epoch, [{"tag": "validation/overlay", "image": picture}])
        self.drawn_at = time.time()

    def _log(self, step: int, values: list[dict[str, Any]]) -> None:
        event = Event(wall_time=time.time(), step=step, summary={"value": values})
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
