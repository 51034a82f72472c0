"""Entropy of softmax(logits) and the chosen token's place in it, without materialising the softmax.

With m the row's maximum, Z = sum(exp(x - m)) and S = sum((x - m) exp(x - m)), the entropy is ln Z - S / Z nats, and
token c has the log-probability x[c] - m - ln Z. A logit of -inf has probability zero. A row with NaN or +inf, or with
nothing but -inf, has the entropy NaN.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from latentwatch_kernels.entropy.columns import ENTROPY, PLAN_COLUMNS, ROW

if TYPE_CHECKING:
    import torch

    from latentwatch_kernels.entropy.plans import Kernel


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None, kernel: Kernel | None = None) -> torch.Tensor:
    """Float32 entropies of `logits[rows]` (by default all rows), on the device of the logits."""
    import torch

    rows = torch.arange(len(logits), device=logits.device) if rows is None else rows
    plan = torch.zeros(len(rows), PLAN_COLUMNS, dtype=torch.float32, device=logits.device)
    plan[:, ROW] = rows
    return token_statistics(logits, rows.new_zeros(1), plan, kernel)[:, ENTROPY].contiguous()


def token_statistics(
    logits: torch.Tensor, tokens: torch.Tensor, plan: torch.Tensor, kernel: Kernel | None = None
) -> torch.Tensor:
    """Gives float32 `columns` for each row of a plan, on the device of the logits.

    The plan's rows and places must exist. A token outside the vocabulary, such as a rejected draft's -1, is read as 0.
    """
    from latentwatch_kernels.entropy.plans import Sheet

    if logits.ndim != 2 or logits.shape[1] == 0:
        raise ValueError(f"Logits must be [rows, vocabulary], not {list(logits.shape)}.")
    sheet = Sheet.for_plan(plan, logits.shape[1], len(plan))
    if len(plan):
        (kernel or kernel_for(logits.device.type))(logits, tokens.contiguous(), None, sheet, len(plan), 0)
    return sheet.out


@cache
def kernel_for(device: str) -> Kernel:
    """Numba comes with vLLM and with the torch extra. Without it, a CPU takes plain torch."""
    name = "gpu" if device != "cpu" else "cpu" if find_spec("numba") else "unfused"
    return import_module(f"{__name__}.{name}").write_statistics
