"""Steps of Adam, with progress, and a checkpoint from which the same command resumes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from latentwatch.errors import InputError
from latentwatch.research.signals.trained import Description, Trained, load_trained, save_trained

SAVE_SECONDS = 60.0
WARM_UP = 0.05  # of the steps
Tensors = dict[str, torch.Tensor]


class Checkpoint:
    """It belongs to one model, one set of settings and one text."""

    def __init__(self, path: Path, description: Description) -> None:
        self._path = path
        self._description = Description.model_validate_json(description.model_dump_json())
        self._saved_at = time.monotonic()

    def load(self) -> Tensors:
        if not self._path.exists():
            return {}
        saved = load_trained(self._path, "checkpoint")
        if saved.description != self._description:
            raise InputError(
                f"{self._path} is from a run with another model, text or settings; delete it to start anew."
            )
        return saved.tensors

    def save_if_due(self, tensors: Callable[[], Tensors]) -> None:
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            save_trained(Trained("checkpoint", self._description, tensors()), self._path)
            self._saved_at = time.monotonic()


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int  # sequences
    learning_rate: float  # as a multiple of each part's own
    checkpoint: Path
    on_step: Callable[[int, float], None] = lambda step, loss: None  # the steps done, and the last one's loss


def optimise(
    rates: dict[torch.nn.Parameter, float],
    backward: Callable[[int], float],
    schedule: Schedule,
    description: Description,
) -> None:
    """`backward(step)` leaves the gradients of that step's batch, and gives its loss."""
    settings = description.settings | {"steps": schedule.steps, "batch": schedule.batch, "rate": schedule.learning_rate}
    checkpoint = Checkpoint(schedule.checkpoint, description.model_copy(update={"settings": settings}))
    optimiser = torch.optim.Adam([{"params": [parameter]} for parameter in rates], betas=(0.9, 0.98), fused=True)
    for step in range(_restore(optimiser, checkpoint.load()), schedule.steps):
        share = min((step + 1) / (WARM_UP * schedule.steps), 1.0, 2 * (1 - step / schedule.steps))
        for group, rate in zip(optimiser.param_groups, rates.values(), strict=True):
            group["lr"] = rate * schedule.learning_rate * share
        optimiser.zero_grad()
        if not math.isfinite(loss := backward(step)):
            raise InputError(
                f"The loss is not finite at step {step + 1}; try --dtype float32 or a lower learning rate."
            )
        optimiser.step()
        checkpoint.save_if_due(lambda: _state(optimiser))
        schedule.on_step(step + 1, loss)


def _state(optimiser: torch.optim.Adam) -> Tensors:
    return {
        f"{index}.{name}": values
        for index, (parameter, state) in enumerate(_parts(optimiser))
        for name, values in (state | {"value": parameter}).items()
    }


def _restore(optimiser: torch.optim.Adam, saved: Tensors) -> int:
    """The steps that are already done."""
    for index, (parameter, state) in enumerate(_parts(optimiser) if saved else ()):
        parameter.data.copy_(saved[f"{index}.value"])
        names = ("step", "exp_avg", "exp_avg_sq")
        state.update({name: saved[f"{index}.{name}"].to(parameter.device, copy=True) for name in names})
    return int(saved["0.step"]) if saved else 0


def _parts(optimiser: torch.optim.Adam) -> list[tuple[torch.Tensor, Tensors]]:
    return [(group["params"][0], optimiser.state[group["params"][0]]) for group in optimiser.param_groups]
