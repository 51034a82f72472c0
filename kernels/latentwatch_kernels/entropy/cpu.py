"""Entropy on a CPU: each row in blocks that stay in the L2 cache, through two reused buffers.

It works in bits, since torch's exp2 is about twice as fast as its exp.
"""

from __future__ import annotations

import math

import numpy as np
import torch

BLOCK = 65_536
LANE = 256  # products are summed in runs of this length: BLAS sums a long run naively, and loses a digit
BITS = 1 / math.log(2)
LOWEST = -1e4  # stands in for -inf, whose product with its zero weight is NaN


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    vocabulary = logits.shape[1]
    block = math.ceil(vocabulary / math.ceil(vocabulary / BLOCK))
    buffers = torch.empty(2, math.ceil(block / LANE) * LANE, dtype=torch.float32, device="cpu")
    chosen = range(len(logits)) if rows is None else rows.tolist()
    logits = logits.detach()
    with np.errstate(invalid="ignore", over="ignore"):
        entropies = [_row_entropy(logits[row].split(block), *buffers) for row in chosen]
    return torch.tensor(entropies, dtype=torch.float32, device="cpu")


def _row_entropy(blocks: tuple[torch.Tensor, ...], shifted: torch.Tensor, weights: torch.Tensor) -> float:
    values, factors = shifted.numpy(), weights.numpy()
    left, right = values.reshape(-1, 1, LANE), factors.reshape(-1, LANE, 1)
    peak, total, moment = -math.inf, 0.0, 0.0
    for block in blocks:
        shifted[: len(block)].copy_(block)
        block_peak = float(values[: len(block)].max())
        if block_peak == -math.inf:
            continue
        if not math.isfinite(block_peak):
            return math.nan
        if block_peak > peak:
            if total:
                gap = (peak - block_peak) * BITS
                total, moment = total * 2**gap, (moment + gap * total) * 2**gap
            peak = block_peak
        values -= peak
        values *= BITS
        values[len(block) :] = LOWEST
        total += float(torch.exp2(shifted, out=weights).sum())
        if math.isnan(part := float((left @ right).sum())):
            np.maximum(values, LOWEST, out=values)
            part = float((left @ right).sum())
        moment += part
    return (math.log2(total) - moment / total) / BITS if total else math.nan
