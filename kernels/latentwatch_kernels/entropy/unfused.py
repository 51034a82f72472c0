"""The same in plain torch, on any device: many passes, but nothing to compile."""

from __future__ import annotations

import torch

from latentwatch_kernels.entropy.columns import PLACE, ROW, TEMPERATURE


def entropy(logits: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    chosen = logits if rows is None else logits.index_select(0, rows)
    return _entropy(torch.log_softmax(chosen.float(), dim=1))


def token_statistics(logits: torch.Tensor, tokens: torch.Tensor, plan: torch.Tensor) -> torch.Tensor:
    values = logits.index_select(0, plan[:, ROW].long()).float()
    token = tokens.reshape(-1).index_select(0, plan[:, PLACE].long()).long()[:, None]
    at = torch.where((token >= 0) & (token < values.shape[1]), token, 0)
    logs, peak, chosen = torch.log_softmax(values, dim=1), values.amax(1, keepdim=True), values.gather(1, at)
    temperature = plan[:, TEMPERATURE, None]
    tempered = torch.softmax((values - peak) / torch.where(temperature > 0, temperature, 1), dim=1)
    tail = (tempered * ((values < chosen) + 0.5 * (values == chosen))).sum(1, keepdim=True)
    sampled = torch.where(temperature > 0, torch.cat([tail, tempered.amax(1, keepdim=True)], 1), 1)
    return torch.cat([_entropy(logs)[:, None], logs.gather(1, at), peak - chosen, peak, sampled, token.float()], 1)


def _entropy(logs: torch.Tensor) -> torch.Tensor:
    return -(logs.exp() * logs.clamp(min=-1e30)).sum(dim=1)  # the clamp keeps 0 * -inf from being NaN
