"""The training engine."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from ignite.engine import EventEnum, Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from monai.transforms import Randomizable
from torch import Tensor, nn

from ..base.errors import UserError
from ..base.progress import say
from ..base.ranks import rank, world_size
from ..inference.runtime import autocast, channels_last, choose_device, half_precision
from .budget import Budget
from .compiling import repays_compiling
from .distributed import all_gather, all_reduce_max, all_reduce_sum, wrap_ddp
from .memory import Recomputation
from .optimisation import clip_gradients
from .sampler import PatchLoader
from .signals import StopRequest

PATIENCE = 10  # steps between looks at the loss; each look waits for the GPU


class TrainerEvents(EventEnum):
    STOPPING = "stopping"  # a signal is about to end the run within an epoch


class Trainer(SupervisedTrainer):
    """MONAI's supervised trainer with augmentation on the device, gradient clipping and a time budget.

    Args:
        max_epochs: The length of the run. If it is None, the run ends `minutes` after `started` instead.
        lr_schedule: The factor on the learning rate, from the run's progress between 0 and 1.
        amp: Use mixed precision where the hardware has it.
        compile: Whether to compile the network. None does so on a GPU, if the run is long enough to repay it.
        seed: Each sample of each step draws its random numbers from this, so a resumed run repeats them.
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
        compile: bool | None = None,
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
        self.compiled = repays_compiling(device, self.budget) if compile is None else compile
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.grad_scaler = torch.amp.GradScaler(device.type, enabled=amp and half_precision(device) == torch.float16)
        self.cleanup = ExitStack()  # for handlers; it unwinds however the run ends
        self.stop = StopRequest()
        self.losses: list[Tensor] = []  # of the open epoch
        self.steps_run, self.step_seconds, self.progress = 0, 0.0, 0.0
        arguments = device, max_epochs or 2**31, train_data_loader, network, optimizer, loss_function, epoch_length
        super().__init__(*arguments, inferer=inferer, decollate=False)
        self.recomputation = Recomputation(network, self.inferer)
        self.model: nn.Module = self.recomputation
        self.register_events(*TrainerEvents)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._review)
        self._register_handlers(train_handlers)
        self.add_event_handler(Events.STARTED, self._begin)
        self.add_event_handler(Events.ITERATION_COMPLETED, self.stop_if_asked)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._close_epoch)

    @property
    def finished(self) -> bool:
        return self.progress >= 1

    @property
    def mean_loss(self) -> float:
        """Over the open epoch's steps with a finite loss."""
        losses = torch.stack(self.losses)
        return losses[losses.isfinite()].mean().item()

    def run(self) -> None:  # type: ignore[override]
        with self.cleanup:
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
            "losses": [loss.item() for loss in self.losses],
            "parts": self.recomputation.parts,
        }

    def load_state_dict(self, state: Any) -> None:
        for name, part in self._parts().items():
            if state[name]:  # the scaler's is empty where it was not needed
                part.load_state_dict(state[name])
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
        return {"model": self.network, "optimizer": self.optimizer, "scaler": self.grad_scaler}

    def _begin(self) -> None:
        """A run that was stopped after an epoch's last step still owes that epoch its validation."""
        if self.should_terminate:
            return
        self.cleanup.enter_context(self.stop.listening())
        epochs = self.state.iteration / self.state.epoch_length
        if self.losses and (self.finished or epochs.is_integer()):
            self.state.epoch = math.ceil(epochs)
            self.fire_event(Events.EPOCH_COMPLETED)
        if self.finished:
            self.terminate()

    def _set_up(self, batch: dict[str, Tensor]) -> None:
        all_gather(self.budget.begin)
        [self.progress] = all_reduce_max(self.budget.progress(self.state.iteration - 1))
        torch.backends.cudnn.benchmark = True
        if self.state.device.type == "cpu" or world_size() > 1:  # neither can try a step again
            with autocast(self.state.device, self.mixed):
                self.recomputation.fit(batch["image"])
        if world_size() > 1:
            self.model = wrap_ddp(self.recomputation)
            self.cleanup.callback(setattr, self, "model", self.recomputation)  # it holds on to the process group
        if self.compiled:
            say("Compiling the network, which takes a minute or two.")
            self.network.compile(dynamic=False)
        self.network.train()

    def _iteration(self, engine: SupervisedTrainer, batch: dict[str, Tensor]) -> dict:
        self.step_began = time.perf_counter()
        self.state.output = batch = self._augmented(batch)
        if self.steps_run == 0:
            self._set_up(batch)
        factor = self.lr_schedule(self.progress)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        while not self._backward():
            if world_size() > 1:
                raise UserError(f"The memory of {self.state.device} ran out. Lower `batch_size` or `patch_size`.")
            if not self.recomputation.make_room(len(batch["image"])):
                raise UserError(
                    f"One patch does not fit in the memory of {self.state.device}. Choose a smaller `patch_size`."
                )
        self.grad_scaler.unscale_(self.optimizer)
        clip_gradients(self.optimizer, self.max_grad_norm or math.inf)
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return batch

    def _augmented(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """A sample's draws follow its place in the joint batch, whichever process holds it."""
        batch = {key: batch[key].to(self.state.device, non_blocking=True) for key in ("image", "label")}
        size, samples = len(batch["image"]), []
        for index in range(size):
            self._seed(rank() * size + index)
            samples.append(self.augmentation({key: tensor[index : index + 1] for key, tensor in batch.items()}))
        image, label = (torch.cat([sample[key] for sample in samples]) for key in batch)
        return {"image": channels_last(image), "label": label}

    def _seed(self, place: int) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.state.iteration, place]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` is slow: it visits every kind of device
        if self.state.device.type == "cuda":
            with torch.cuda.device(self.state.device):
                torch.cuda.manual_seed(seed)
        if any(isinstance(step, Randomizable) for step in getattr(self.augmentation, "transforms", ())):
            self.augmentation.set_random_state(seed)  # type: ignore[attr-defined]

    def _backward(self) -> bool:
        """Compute the gradients. False if memory ran out."""
        output = self.state.output
        self.optimizer.zero_grad()
        try:
            with autocast(self.state.device, self.mixed):
                logits = self.model(output["image"])
                self.fire_event(IterationEvents.FORWARD_COMPLETED)
                loss = self.loss_function(logits, output["label"]).mean()
            del logits
            output["loss"] = all_reduce_sum(loss.detach()) / world_size()
            self.fire_event(IterationEvents.LOSS_COMPLETED)
            self.grad_scaler.scale(loss).backward()
        except torch.OutOfMemoryError:
            return False
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        return True

    def _review(self) -> None:
        """After each step: end the run when its budget is spent, or when the loss stays non-finite."""
        step = self.state.iteration
        self.losses.append(self.state.output["loss"])
        self.steps_run += 1
        if self.steps_run == 1:
            self.budget.start_schedule()  # compiling must not use up the warm-up
        [self.progress] = all_reduce_max(self.budget.progress(step))
        if self.finished or step % PATIENCE == 0 or step % self.state.epoch_length == 0:
            recent = torch.stack(self.losses[-PATIENCE:]).cpu()
            if 2 * recent.isfinite().sum() <= len(recent) and not recent[-1].isfinite():
                raise UserError(
                    f"The loss is {recent[-1]} at step {step}, as in most recent steps. Lower `learning_rate`, or "
                    "set `amp` to False. The last checkpoint is unchanged."
                )
        share = max(0.05, 1 / max(1, self.steps_run - 1))  # the second step replaces the slow first
        self.step_seconds += (time.perf_counter() - self.step_began - self.step_seconds) * share
        if self.finished:
            self.state.max_epochs = self.state.epoch
            self.terminate_epoch()

    def _close_epoch(self) -> None:
        self.losses.clear()
        self.state.metrics.pop("val_dice", None)
        self.stop_if_asked()
