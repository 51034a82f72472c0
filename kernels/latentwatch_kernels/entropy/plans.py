"""Makes the plans that `token_statistics` takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch

from latentwatch_kernels.entropy.columns import ENTROPY, PLAN_COLUMNS, ROW

Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def make_plan(
    rows: Sequence[int], places: Sequence[int], temperatures: Sequence[float], device: torch.device
) -> torch.Tensor:
    """Starts a plan's copy to the device, and does not wait for it."""
    plan = np.zeros((len(rows), PLAN_COLUMNS), np.float32)
    plan.T[:3] = rows, places, temperatures
    return to_device(torch.from_numpy(plan), device)


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies through pinned memory, since a copy from any other waits."""
    return values if device.type == "cpu" else values.pin_memory().to(device, non_blocking=True)


def entropy_by(kernel: Kernel, logits: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    """Has a kernel give the entropies alone."""
    rows = torch.arange(len(logits), device=logits.device) if rows is None else rows
    plan = torch.zeros(len(rows), PLAN_COLUMNS, dtype=torch.float32, device=logits.device)
    plan[:, ROW] = rows
    return kernel(logits, rows.new_zeros(1), plan)[:, ENTROPY].contiguous()
