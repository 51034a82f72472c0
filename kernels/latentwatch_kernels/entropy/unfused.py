"""Entropy in plain torch, on any device: several passes, but nothing to compile."""

from __future__ import annotations

import torch


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    chosen = logits if rows is None else logits.index_select(0, rows)
    logs = torch.log_softmax(chosen.float(), dim=1)
    return -(logs.exp() * logs.clamp(min=-1e30)).sum(dim=1)  # the clamp keeps 0 * -inf from being NaN
