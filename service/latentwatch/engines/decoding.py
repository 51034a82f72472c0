"""Running a batch of prompts on transformers, one token at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from latentwatch.engines.prefix_cache import PrefixCache, cache_keyword

BATCH_PROMPTS = 64
BATCH_TOKENS = 4096
BATCH_ANSWER_TOKENS = 32_768  # that a batch may come to generate


class Decoding:
    def __init__(self, network: Any, prefixes: PrefixCache | None, prompts: Sequence[list[int]]) -> None:
        shared, self._cache = prefixes.start(prompts) if prefixes else (0, DynamicCache(config=network.config))
        self.counts = [
            len(prompt) - shared for prompt in prompts
        ]  # of their last tokens, which the first pass computes
        width, device = max(map(len, prompts)), network.device
        self._network = network
        self._tokens = torch.tensor([[0] * (width - len(p)) + p[shared:] for p in prompts], device=device)
        self._mask = torch.tensor(
            [[1] * shared + [0] * (width - len(p)) + [1] * (len(p) - shared) for p in prompts], device=device
        )

    def forward(self, hidden_states: bool = False) -> Any:
        """The model's output, with logits for the last token only. Call `feed` before the next."""
        return self._network(
            input_ids=self._tokens,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -self._tokens.shape[1] :],
            use_cache=True,
            output_hidden_states=hidden_states,
            logits_to_keep=1,
            **{cache_keyword(self._network): self._cache},
        )

    def feed(self, tokens: torch.Tensor) -> None:
        self._tokens, self._mask = tokens, torch.nn.functional.pad(self._mask, (0, 1), value=1)

    def keep(self, rows: torch.Tensor) -> None:
        """Goes on with these rows alone."""
        self._tokens, self._mask = self._tokens[rows], self._mask[rows]
        self._cache.reorder_cache(rows)


def batches(prompts: Sequence[list[int]], answer_tokens: int = 1) -> Iterator[list[int]]:
    """Indices of prompts of like length."""
    batch: list[int] = []
    most = min(BATCH_PROMPTS, max(BATCH_ANSWER_TOKENS // answer_tokens, 1))
    for index in sorted(range(len(prompts)), key=lambda i: len(prompts[i])):
        if batch and (len(batch) == most or (len(batch) + 1) * len(prompts[index]) > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
