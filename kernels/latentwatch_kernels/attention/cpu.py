"""The attention's diagonal and column sums on a CPU, from a fixed number of its rows at a time."""

from __future__ import annotations

import torch

from latentwatch_kernels.attention import Rule

BLOCK = 64


def diagonal_and_columns(queries: torch.Tensor, keys: torch.Tensor, rule: Rule) -> tuple[torch.Tensor, torch.Tensor]:
    heads, tokens, _ = queries.shape
    window = rule.window or tokens
    log_diagonal, column_sums = torch.zeros(2, heads, tokens)
    for start in range(0, tokens, BLOCK):
        end, first = min(start + BLOCK, tokens), max(0, start + 1 - window)
        grouped = queries[:, start:end].reshape(len(keys), -1, queries.shape[2])
        scores = (grouped @ keys[:, first:end].mT).view(heads, end - start, -1).mul_(rule.scale)
        if rule.softcap:
            scores.div_(rule.softcap).tanh_().mul_(rule.softcap)
        behind = torch.arange(start, end)[:, None] - torch.arange(first, end)
        logs = scores.masked_fill_((behind < 0) | (behind >= window), -torch.inf).log_softmax(2)
        log_diagonal[:, start:end] = logs.diagonal(start - first, 1, 2)
        column_sums[:, first:end] += logs.exp_().sum(1)
    return log_diagonal, column_sums
