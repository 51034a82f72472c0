"""Makes the plans that the kernels take, and the sheets that they write on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from latentwatch_kernels.entropy.columns import COLUMNS, PLAN_COLUMNS, SUMS, TILE


class Sheet(NamedTuple):
    """All the memory that a kernel needs, so that a call allocates nothing."""

    plan: torch.Tensor
    out: torch.Tensor  # [rows, COLUMNS]
    sums: torch.Tensor  # the Triton kernel's, for each tile of each of the plan's rows
    no_counts: torch.Tensor  # stands in for the counts, so that one compiled kernel serves with and without them

    @classmethod
    def for_plan(cls, plan: torch.Tensor, vocabulary: int, rows: int) -> Sheet:
        sums = plan.new_empty(len(plan), SUMS, -(-vocabulary // TILE))
        return cls(plan, plan.new_empty(rows, COLUMNS), sums, plan.new_empty(1, dtype=torch.int32))


# Takes (logits, tokens, counts, sheet, rows, first), and writes the plan's leading rows to `sheet.out[first:]`.
# Tokens are contiguous. With counts they are [len(counts), width], and those of a row beyond its count are read as -1.
Kernel = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None, Sheet, int, int], None]


def make_plan(
    rows: Sequence[int], places: Sequence[int], temperatures: Sequence[float], device: torch.device
) -> torch.Tensor:
    plan = np.zeros((len(rows), PLAN_COLUMNS), np.float32)
    plan.T[:3] = rows, places, temperatures
    return torch.from_numpy(plan).to(device)
