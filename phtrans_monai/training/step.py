"""One step of training, and trying it again when memory runs out or the compiler fails."""

import gc
import math
from collections.abc import Callable

import numpy as np
import torch
from ignite.engine import Engine
from monai.engines import IterationEvents
from torch import Tensor, nn

from ..base.errors import UserError
from ..base.progress import say
from ..base.ranks import rank, world_size
from ..inference.runtime import autocast, channels_last, half_precision, is_out_of_memory
from .augmentation import Augmentation, seed_torch
from .compiling import CompilationFailed, blame_compiler, compile_network, uncompile
from .distributed import all_reduce_sum, wrap_ddp
from .memory import Recomputation
from .optimisation import clip_gradients


class Step:
    """Augment a batch, compute the gradients of its loss, and update the weights."""

    def __init__(
        self,
        augmentation: Augmentation,
        recomputation: Recomputation,
        loss_function: Callable,
        optimizer: torch.optim.Optimizer,
        *,
        max_grad_norm: float | None,
        amp: bool,
        compiled: bool,
    ) -> None:
        self.augmentation, self.recomputation, self.loss_function = augmentation, recomputation, loss_function
        self.optimizer, self.max_grad_norm, self.amp, self.compiled = optimizer, max_grad_norm, amp, compiled
        self.device, self.network = augmentation.device, recomputation.network
        self.scaler = self._new_scaler()
        self.model: nn.Module | None = (
            None  # what is called: the recomputation, under DDP if there are several processes
        )

    def __call__(self, engine: Engine, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Take the step, and return the augmented "image" and "label" with their "loss"."""
        while True:
            try:
                return self._attempt(engine, batch)
            except CompilationFailed as error:
                compiler_said = str(error)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                compiler_said = None
            self._discard_attempt(engine)  # out here, the traceback has let go of the attempt's tensors
            if compiler_said is None:
                self._make_room(len(batch["image"]))
            else:
                self._stop_compiling(compiler_said)

    def close(self) -> None:
        """Drop the DDP wrapper, which holds on to the process group."""
        self.model = None

    def _attempt(self, engine: Engine, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        self.optimizer.zero_grad()
        output = self.augmentation(batch, engine.state.iteration, self.recomputation.parts)
        engine.state.output = output  # type: ignore[assignment]
        output["image"], output["label"] = channels_last(output["image"]), output["label"].contiguous()
        if self.model is None:
            self.model = self._prepare_model(output["image"])
        [seed] = np.random.SeedSequence([self.augmentation.seed, engine.state.iteration, 4, rank()]).generate_state(1)
        seed_torch(self.device, int(seed))  # for dropout
        with autocast(self.device, self.amp):
            with blame_compiler(self.compiled):
                logits = self.model(output["image"])
            engine.fire_event(IterationEvents.FORWARD_COMPLETED)
            loss = self.loss_function(logits, output["label"]).mean()
        del logits
        output["loss"] = all_reduce_sum(loss.detach()) / world_size()
        engine.fire_event(IterationEvents.LOSS_COMPLETED)
        with blame_compiler(self.compiled):  # the backward pass is compiled when it first runs
            self.scaler.scale(loss).backward()
        engine.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self._update_weights()
        return output

    def _prepare_model(self, images: Tensor) -> nn.Module:
        torch.backends.cudnn.benchmark = True
        if self.device.type == "cpu" or world_size() > 1:  # neither can try a step again after running out of memory
            with autocast(self.device, self.amp):
                self.recomputation.fit(images)
        if self.compiled:
            say("Compiling the network, which takes a minute or two.")
            with blame_compiler(True):
                compile_network(self.network)
        self.network.train()
        return wrap_ddp(self.recomputation) if world_size() > 1 else self.recomputation

    def _update_weights(self) -> None:
        self.scaler.unscale_(self.optimizer)
        clip_gradients(self.optimizer, self.max_grad_norm or math.inf)
        is_first = not self.optimizer.state
        try:
            self.scaler.step(self.optimizer)
        except Exception:
            if is_first:  # an optimiser would take its half-allocated state for a whole one
                self.optimizer.state.clear()
            raise
        self.scaler.update()

    def _discard_attempt(self, engine: Engine) -> None:
        """Free what a failed attempt has left. The scaler would refuse to unscale twice, so a copy takes its place."""
        engine.state.output, scaler_state = None, self.scaler.state_dict()
        self.scaler = self._new_scaler()
        self.scaler.load_state_dict(scaler_state)
        self.optimizer.zero_grad()

    def _make_room(self, batch_size: int) -> None:
        if world_size() > 1:
            raise UserError(f"The memory of {self.device} ran out. Lower `batch_size` or `patch_size`.")
        if self.recomputation.make_room(batch_size):
            return
        if not self.compiled:
            raise UserError(f"One patch does not fit in the memory of {self.device}. Choose a smaller `patch_size`.")
        self._stop_compiling("out of memory")

    def _stop_compiling(self, reason: str) -> None:
        say(f"The compiled network failed ({reason}). Training goes on uncompiled, which is slower.")
        uncompile(self.network)
        self.compiled = False
        if world_size() > 1:  # a DDP wrapper that was cut off in the backward pass refuses another step
            self.model = None
            gc.collect()
            self.model = wrap_ddp(self.recomputation, init_sync=False)

    def _new_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(self.device.type, enabled=self.amp and half_precision(self.device) == torch.float16)
