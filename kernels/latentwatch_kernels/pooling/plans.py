"""Makes the sheets that the kernels write on."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

from latentwatch_kernels.pooling.sizes import DIRECTIONS, LONGEST


class Sheet(NamedTuple):
    """All the memory that a kernel needs, so that a call allocates nothing."""

    plan: torch.Tensor  # int32
    terms: torch.Tensor  # [2, DIRECTIONS]
    carries: torch.Tensor  # [slots, LONGEST, DIRECTIONS]. No call may write a slot that it reads
    out: torch.Tensor  # [rows, 2, DIRECTIONS]

    @classmethod
    def for_plan(cls, plan: torch.Tensor, terms: torch.Tensor, slots: int, rows: int) -> Sheet:
        return cls(plan, terms, terms.new_zeros(slots, LONGEST, DIRECTIONS), terms.new_zeros(rows, 2, DIRECTIONS))


# Takes float32 scores of [tokens, DIRECTIONS], a sheet, the plan's chunks, and the most blocks in any of them.
Kernel = Callable[[torch.Tensor, Sheet, int, int], None]
