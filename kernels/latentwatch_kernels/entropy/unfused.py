"""The same in plain torch, on any device: many passes, but nothing to compile."""

from __future__ import annotations

import torch

from latentwatch_kernels.entropy.columns import PLACE, ROW, TEMPERATURE
from latentwatch_kernels.entropy.plans import Sheet


def write_statistics(
    logits: torch.Tensor, tokens: torch.Tensor, counts: torch.Tensor | None, sheet: Sheet, rows: int, first: int
) -> None:
    if counts is not None:
        tokens = torch.where(torch.arange(tokens.shape[1], device=tokens.device) < counts[:, None], tokens, -1)
    sheet.out[first : first + rows] = statistics(logits, tokens, sheet.plan[:rows])


def statistics(logits: torch.Tensor, tokens: torch.Tensor, plan: torch.Tensor) -> torch.Tensor:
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
