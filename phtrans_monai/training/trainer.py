"""The training engine."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor, nn

from ..base.errors import UserError
from ..inference.runtime import autocast, channels_last, choose_device, half_precision
from .budget import Budget
from .memory import Recomputation
from .sampler import PatchLoader

PATIENCE = 10  # steps between looks at the loss; each look waits for the GPU


class Trainer(SupervisedTrainer):
    """MONAI's supervised trainer with augmentation on the device, gradient clipping and a time budget.

    Args:
        max_epochs: The length of the run. If it is None, the run ends `minutes` after `started` instead.
        lr_schedule: The factor on the learning rate, from the run's progress between 0 and 1.
        amp: Use mixed precision on a GPU.
        seed: Each step draws its random numbers from this and its own number, so a resumed run repeats them.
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
        lr_schedule: Callable[[float], float],
        augmentation: Callable,
        max_grad_norm: float | None = None,
        minutes: float | None = None,
        started: float | None = None,
        seed: int = 0,
        amp: bool = True,
        inferer: Inferer | None = None,
        train_handlers: Sequence = (),
    ) -> None:
        if not (max_epochs or minutes):
            raise UserError("Training needs a length. Give `epochs` or `minutes`.")
        device = choose_device(device)
        steps = max_epochs * epoch_length if max_epochs else None
        self.budget = Budget(steps, minutes and 60 * minutes, started or time.time())
        self.lr_schedule, self.augmentation, self.max_grad_norm = lr_schedule, augmentation, max_grad_norm
        self.seed, self.mixed = seed, amp
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.grad_scaler = torch.amp.GradScaler(device.type, enabled=amp and half_precision(device) == torch.float16)
        self.recomputation = Recomputation(network)
        self.cleanup = ExitStack()  # for handlers; it unwinds however the run ends
        self.losses: list[Tensor] = []  # of this epoch
        self.steps_run, self.step_seconds, self.finished = 0, 0.0, False
        arguments = device, max_epochs or 2**31, train_data_loader, network, optimizer, loss_function, epoch_length
        super().__init__(*arguments, inferer=inferer, decollate=False)
        self.add_event_handler(Events.EPOCH_STARTED, self.losses.clear)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._review)
        self._register_handlers(train_handlers)

    def run(self) -> None:  # type: ignore[override]
        with self.cleanup:
            super().run()

    def state_dict(self) -> Any:
        parts = {"network": self.network, "optimizer": self.optimizer, "scaler": self.grad_scaler}
        states = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
        finished = [self.budget.steps, self.budget.seconds] if self.finished else None
        return {**states, "step": self.state.iteration, "seconds": self.budget.spent, "finished": finished}

    def load_state_dict(self, state: Any) -> None:
        """Continue from `state`. A run that has met this budget already is `finished`."""
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.grad_scaler.load_state_dict(state["scaler"])
        step, budget = state["step"], self.budget
        self.state.iteration, self.state.epoch = step, step // self.state.epoch_length
        self.data_loader.start = step  # type: ignore[union-attr]
        budget.earlier = state["seconds"]
        used_up = budget.earlier >= budget.seconds if budget.seconds else step >= (budget.steps or 0)
        self.finished = state["finished"] == [budget.steps, budget.seconds] or (bool(state["finished"]) and used_up)
        self.state.max_epochs = max(self.state.max_epochs, self.state.epoch + 1)

    def _iteration(self, engine: SupervisedTrainer, batch: dict[str, Tensor]) -> dict:
        begin, step, device = time.perf_counter(), self.state.iteration - 1, self.state.device
        torch.manual_seed(self.seed * 1_000_003 + step)
        batch = self.augmentation({key: batch[key].to(device, non_blocking=True) for key in ("image", "label")})
        self.state.output = {"image": channels_last(batch["image"]), "label": batch["label"]}
        if self.steps_run == 0:
            torch.backends.cudnn.benchmark = True
            if device.type == "cpu":
                self.recomputation.fit_cpu(batch["image"])
        factor = self.lr_schedule(self.budget.progress(step))
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        while not self._backward():
            if not self.recomputation.make_room(len(batch["image"])):
                raise UserError(f"One patch does not fit in the memory of {device}. Choose a smaller `patch_size`.")
        self._update()
        self.steps_run += 1
        self.step_seconds += (time.perf_counter() - begin - self.step_seconds) * max(0.05, 1 / self.steps_run)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _backward(self) -> bool:
        """Compute the gradients. False if memory ran out."""
        output = self.state.output
        self.network.train()
        self.optimizer.zero_grad()
        try:
            with autocast(self.state.device, self.mixed):
                logits = self.recomputation(lambda images: self.inferer(images, self.network), output["image"])
                self.fire_event(IterationEvents.FORWARD_COMPLETED)
                loss = self.loss_function(logits, output["label"]).mean()
            output["loss"] = loss.detach()
            self.fire_event(IterationEvents.LOSS_COMPLETED)
            self.grad_scaler.scale(loss).backward()
        except torch.OutOfMemoryError:
            return False
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        return True

    def _update(self) -> None:
        self.grad_scaler.unscale_(self.optimizer)
        parameters = [parameter for parameter in self.network.parameters() if parameter.grad is not None]
        nn.utils.clip_grad_norm_(parameters, self.max_grad_norm or math.inf, foreach=True)
        for parameter in parameters:  # one bad batch then leaves the weights sound
            parameter.grad.nan_to_num_(0, 0, 0)  # type: ignore[union-attr]
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()

    def _review(self) -> None:
        """After each step: end the run when its budget is spent, or when the loss stays non-finite."""
        step = self.state.iteration
        self.losses.append(self.state.output["loss"])
        self.finished = self.budget.progress(step) >= 1
        if self.finished or step % PATIENCE == 0 or step % self.state.epoch_length == 0:
            recent = torch.stack(self.losses[-PATIENCE:])
            if 2 * recent.isfinite().sum() <= len(recent) and not recent[-1].isfinite():
                raise UserError(
                    f"The loss is {recent[-1]} at step {step}, as in most recent steps. Lower `learning_rate`, or "
                    "set `amp` to False on a GPU. The last checkpoint is unchanged."
                )
        if self.finished:
            self.state.max_epochs = self.state.epoch
            self.terminate_epoch()
