"""Keys and values for the tokens that a batch of prompts has in common: a system prompt, or earlier turns."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer


def common_length(sequences: Sequence[Sequence[int]]) -> int:
    length = 0
    for tokens in zip(*sequences, strict=False):
        if len(set(tokens)) > 1:
            break
        length += 1
    return length


def cache_keyword(network: Any) -> str:
    """Later releases of transformers rename this argument."""
    return "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"


class PrefixCache:
    """Keeps the latest prefix and computes only what the next one adds to it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._tokens: list[int] = []
        self._cache = DynamicCache(config=model.config)
        # Padding sits between the prefix and the rest, which a sliding window or a recurrent layer would count.
        self._usable = all(type(layer) is DynamicLayer for layer in self._cache.layers)

    def start(self, prompts: Sequence[list[int]]) -> tuple[int, DynamicCache]:
        """The length of the prompts' shared prefix, and a cache that holds it for each of them."""
        shared = common_length([tokens[:-1] for tokens in prompts]) if self._usable else 0
        if not shared:
            return 0, DynamicCache(config=self._model.config)
        prefix = prompts[0][:shared]
        kept = common_length([prefix, self._tokens])
        if kept < len(self._tokens):
            self._cache.crop(kept - len(self._tokens))
        if kept < shared:
            rest = torch.tensor([prefix[kept:]], device=self._model.device)
            self._model(input_ids=rest, use_cache=True, logits_to_keep=1, **{cache_keyword(self._model): self._cache})
        self._tokens = prefix
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(len(prompts))
        return shared, cache
