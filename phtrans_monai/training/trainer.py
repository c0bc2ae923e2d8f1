"""The training engine."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from ignite.engine import EventEnum, Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor, nn

from ..base.errors import UserError
from ..base.progress import say
from ..inference.runtime import announce_device, choose_device
from .augmentation import Augmentation
from .budget import Budget
from .compiling import repays_compiling
from .distributed import all_gather, all_reduce_max, on_rank_zero
from .losses import over_all_outputs
from .memory import Recomputation
from .pauses import running_since
from .sampler import PatchLoader
from .signals import StopRequest
from .step import Step
from .stock_handlers import StockHandlers

LOSS_CHECK_INTERVAL = 10  # steps between looks at the loss; each look waits for the GPU


class TrainerEvents(EventEnum):
    STOPPING = "stopping"  # a signal is about to end the run within an epoch
    STEP_CLOSING = "step_closing"  # every handler has seen the end of the step
    ENDED_EARLY = "ended_early"  # at the end of an epoch, a handler has made it the last
    EPOCH_CLOSING = "epoch_closing"  # every handler has seen the end of the epoch


class Trainer(SupervisedTrainer):
    """MONAI's supervised trainer with augmentation on the device, gradient clipping and a time budget.

    A handler that calls `terminate`, as `EarlyStopHandler` does, finishes the run: it is validated and saved as such.

    Args:
        device: Where to train, or "auto".
        max_epochs: The length of the run. If it is None, the run ends `minutes` after `started` instead.
        epoch_length: The steps in an epoch.
        train_data_loader: The stream of patches.
        network: The network, already on `device`.
        optimizer: The optimiser, whose learning rates are the highest of the run.
        loss_function: A function of logits and labels. One of MONAI's is applied to each output of deep supervision.
        lr_schedule: The factor on the learning rate, from the run's progress between 0 and 1. It is not used if a
            `LrScheduleHandler` sets the rate, and None keeps the rate constant.
        augmentation: A dictionary transform of "image" and "label". This package's transforms get whole batches, and
            all others single samples.
        max_grad_norm: The norm to which gradients are clipped, if any.
        minutes: The time budget, which leaves out pauses and counts across resumes.
        started: The value of `time.time()` from which the budget counts; by default, now.
        seed: Each sample of each step draws its random numbers from this, so a resumed run repeats them.
        amp: Whether to use mixed precision where the hardware has it.
        compile: Whether to compile the network. None does so on a GPU, if the run is long enough to repay it.
        inferer: How the network is called; by default, directly.
        train_handlers: Ours and MONAI's handlers, in the order in which they run.
    """

    def __init__(
        self,
        device: str | torch.device,
        max_epochs: int | None,
        epoch_length: int,
        train_data_loader: PatchLoader,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_function: Callable,
        lr_schedule: Callable[[float], float] | None,
        augmentation: Callable,
        *,
        max_grad_norm: float | None = None,
        minutes: float | None = None,
        started: float | None = None,
        seed: int = 0,
        amp: bool = True,
        compile: bool | None = None,
        inferer: Inferer | None = None,
        train_handlers: Sequence = (),
    ) -> None:
        if not (max_epochs or minutes):
            raise UserError("Training needs a length. Give `epochs` or `minutes`.")
        device, loader = choose_device(device), train_data_loader
        arguments = device, max_epochs or 2**31, loader, network, optimizer, loss_function, epoch_length
        super().__init__(*arguments, inferer=inferer, decollate=False)
        steps = max_epochs * epoch_length if max_epochs else None
        self.budget = Budget(steps, minutes and 60 * minutes, started or time.time())
        self.recomputation = Recomputation(network, self.inferer)
        self.step = Step(
            Augmentation(augmentation, seed, device, loader.source_size, loader.patch_size),
            self.recomputation,
            over_all_outputs(loss_function),
            optimizer,
            max_grad_norm=max_grad_norm,
            amp=amp,
            compiled=repays_compiling(device, self.budget) if compile is None else compile,
        )
        self.lr_schedule, self.rates = lr_schedule, [group["lr"] for group in optimizer.param_groups]
        self.stock_handlers = StockHandlers(self, train_handlers)
        self.cleanup = ExitStack()  # for handlers; it unwinds however the run ends
        self.stop = StopRequest()
        self.losses: list[Tensor] = []  # of the open epoch
        self.steps_run, self.step_seconds, self.progress = 0, 0.0, 0.0
        self.key_metric = "val_dice"  # the entry of `state.metrics` that, with `metric_cmp_fn`, picks the best weights
        self.keep_largest: list[list[int]] = []  # the post-processing that the last validation chose
        self.confidence: float | None = None  # how sure the network was of the cases in that validation
        self._attach_handlers(train_handlers)

    def _attach_handlers(self, handlers: Sequence) -> None:
        self.register_events(*TrainerEvents)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._review_step)
        self._register_handlers(handlers)
        self.add_event_handler(Events.STARTED, self._begin)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._close_step)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._close_epoch)

    @property
    def finished(self) -> bool:
        return self.progress >= 1

    @property
    def mean_loss(self) -> float:
        """The mean over the open epoch's steps that had a finite loss."""
        losses = torch.stack(self.losses).cpu()
        return losses[losses.isfinite()].mean().item()

    @property
    def scores(self) -> dict[str, float]:
        """The metrics of the open epoch's validation that are finite numbers."""
        metrics = self.state.metrics.items()
        return {
            name: float(value) for name, value in metrics if isinstance(value, float | int) and math.isfinite(value)
        }

    def run(self) -> None:  # type: ignore[override]
        with self.cleanup:
            self.cleanup.callback(self.step.close)
            super().run()

    def stop_if_asked(self) -> None:
        """If any process has had Ctrl-C or SIGTERM, let the handlers save, and exit as that signal would."""
        if signal := int(*all_reduce_max(self.stop.signal)):
            if self.losses:
                self.fire_event(TrainerEvents.STOPPING)
            say(f"Stopped after step {self.state.iteration}. Run the same command again to resume.")
            raise SystemExit(128 + signal)

    def state_dict(self) -> Any:
        return {
            **{name: part.state_dict() for name, part in self._parts().items()},
            "step": self.state.iteration,
            "seconds": self.budget.spent,
            "length": self.budget.length,
            "progress": self.progress,
            "losses": torch.stack(self.losses).tolist() if self.losses else [],
            "parts": self.recomputation.parts,
            "keep_largest": self.keep_largest,
            "confidence": self.confidence,
        }

    def load_state_dict(self, state: Any) -> None:
        for name, part in self._parts().items():
            if state.get(name):  # the scaler's and the handlers' are empty where they were not needed
                part.load_state_dict(state[name])
        if not self.stock_handlers.resumes_schedule(state.get("handlers", {})):
            self._set_rates(self.rates)
        step = state["step"]
        self.state.iteration, self.state.epoch = step, step // self.state.epoch_length
        self.state.max_epochs = max(self.state.max_epochs, self.state.epoch + 1)
        self.data_loader.start = step  # type: ignore[union-attr]
        self.budget.earlier = state["seconds"]
        self.progress = state["progress"] if state["length"] == self.budget.length else 0.0
        self.losses = list(torch.tensor(state["losses"], device=self.state.device))
        if self.state.device.type == "cpu":  # the free memory of the day must not change the random draws
            self.recomputation.parts = state["parts"]

    def _parts(self) -> dict[str, Any]:
        parts = self.network, self.optimizer, self.step.scaler, self.stock_handlers
        return dict(zip(("model", "optimizer", "scaler", "handlers"), parts, strict=True))

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def _begin(self) -> None:
        """Start listening for signals. A run that was stopped after an epoch's last step still owes its validation."""
        if self.should_terminate:
            return
        announce_device("Training", self.state.device, self.step.amp)
        if self.stock_handlers.schedulers and self.lr_schedule:
            say("LrScheduleHandler sets the learning rate, in place of `lr_schedule`.")
        self.cleanup.enter_context(self.stop.listening())
        epochs = self.state.iteration / self.state.epoch_length
        if self.losses and (self.finished or epochs.is_integer()):
            self.state.epoch = math.ceil(epochs)
            self.fire_event(Events.EPOCH_COMPLETED)
        if self.finished:
            self.terminate()

    def _iteration(self, engine: SupervisedTrainer, batch: dict[str, Tensor]) -> Any:
        self.step_began = time.time()
        if self.steps_run == 0:
            all_gather(self.budget.begin)
            [self.progress] = all_reduce_max(self.budget.progress(self.state.iteration - 1))
        if self.lr_schedule and not self.stock_handlers.schedulers:
            self._set_rates([rate * self.lr_schedule(self.progress) for rate in self.rates])
        output = self.step(self, batch)
        samples = zip(output["image"], output["label"], strict=True)  # MONAI's handlers expect a list of samples
        self.state.output = [{"image": image, "label": label, "loss": output["loss"]} for image, label in samples]
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _review_step(self) -> None:
        """Keep the step's loss and time, and end the run if its budget is spent."""
        step = self.state.iteration
        self.losses.append(self.state.output[0]["loss"])
        self.steps_run += 1
        if self.steps_run == 1:
            self.budget.start_schedule()  # compiling must not use up the warm-up
        [self.progress] = all_reduce_max(self.budget.progress(step))
        if self.finished or step % LOSS_CHECK_INTERVAL == 0 or step % self.state.epoch_length == 0:
            self._refuse_lasting_non_finite_loss()
        share = max(0.05, 1 / max(1, self.steps_run - 1))  # the second step replaces the slow first
        self.step_seconds += (running_since(self.step_began) - self.step_seconds) * share

    def _refuse_lasting_non_finite_loss(self) -> None:
        recent = torch.stack(self.losses[-LOSS_CHECK_INTERVAL:]).cpu()
        if 2 * recent.isfinite().sum() <= len(recent) and not recent[-1].isfinite():
            raise UserError(
                f"The loss is {recent[-1]} at step {self.state.iteration}, as in most recent steps. Lower "
                "`learning_rate`, or set `amp` to False. The last checkpoint is unchanged."
            )

    def _close_step(self) -> None:
        self._finish_if_terminated()
        if self.finished:
            self.terminate_epoch()
        self.fire_event(TrainerEvents.STEP_CLOSING)
        self.stop_if_asked()

    def _close_epoch(self) -> None:
        if self._finish_if_terminated():
            self.fire_event(TrainerEvents.ENDED_EARLY)
            self.should_terminate = False  # that validation may ask once more
        if self.stock_handlers.schedulers:  # one that follows validation has seen only this process's cases
            self._set_rates(on_rank_zero(lambda: [group["lr"] for group in self.optimizer.param_groups]))
        if self.finished:
            self.state.max_epochs = self.state.epoch
        self.fire_event(TrainerEvents.EPOCH_CLOSING)
        self.losses.clear()
        self.state.metrics.clear()
        self.stop_if_asked()

    def _finish_if_terminated(self) -> bool:
        """If a handler in any process has asked to terminate, make this the last step of a finished run."""
        asked, self.should_terminate = any(all_reduce_max(bool(self.should_terminate))), False
        if ends_early := asked and not self.finished:
            say(f"A handler has ended the run after step {self.state.iteration}.")
            self.progress = 1.0
        return ends_early
