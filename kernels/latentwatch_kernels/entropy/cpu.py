"""Entropy on a CPU: each row in blocks that stay in the L2 cache, through two reused buffers."""

from __future__ import annotations

import math

import torch

BLOCK = 65_536
LOWEST = -80.0  # exp of it is still a normal float32: no slow denormals, and no 0 * inf for a masked logit


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    vocabulary = logits.shape[1]
    block = math.ceil(vocabulary / math.ceil(vocabulary / BLOCK))
    buffers = torch.empty(2, block, dtype=torch.float32, device="cpu")
    chosen = range(len(logits)) if rows is None else rows.tolist()
    logits = logits.detach()
    return torch.tensor([_row_entropy(logits[row], buffers) for row in chosen], dtype=torch.float32, device="cpu")


def _row_entropy(row: torch.Tensor, buffers: torch.Tensor) -> float:
    peak, total, moment = -math.inf, 0.0, 0.0
    for block in row.split(buffers.shape[1]):
        shifted, weights = buffers[:, : len(block)]
        block_peak = float(shifted.copy_(block).amax())
        if block_peak == -math.inf:
            continue
        if not math.isfinite(block_peak):
            return math.nan
        if block_peak > peak:
            if total:
                scale = math.exp(peak - block_peak)
                total, moment = total * scale, (moment + (peak - block_peak) * total) * scale
            peak = block_peak
        torch.exp(shifted.sub_(peak).clamp_(min=LOWEST), out=weights)
        total += float(weights.sum())
        moment += float(weights.mul_(shifted).sum())  # BLAS dot sums naively, and loses a digit
    return math.log(total) - moment / total if total else math.nan
