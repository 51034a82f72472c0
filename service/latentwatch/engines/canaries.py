"""Plays a round of canaries to a transformers model, and makes the observations that the tap would."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from latentwatch.baseline.canaries import CANARY_PROMPTS, LONG_CONTEXTS, Canary, Refused, play_round
from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.prefix_cache import cache_keyword
from latentwatch.errors import InputError
from latentwatch.observation import EMBEDDED_SOURCE, Layout, Observation, Stream
from latentwatch.observation.marks import PromptMarker
from latentwatch.prompts import Request

BLOCK = 16  # tokens; as in vLLM, only whole blocks come from the prefix cache


class CanaryRunner:
    """Runs each canary by itself. Without `chat` the chats are plain text, as for a model that has no template."""

    def __init__(self, model: LoadedModel, layout: Layout, chat: bool = True) -> None:
        self._model = model
        self._layout = layout
        self._chat = chat
        self._marker = PromptMarker(model.tokenizer)
        self._seen: list[Observation] = []
        self._salt, self._cache = "", None  # of the canary before

    @torch.inference_mode()
    def round(self, skip: Collection[str] = (), context: int = LONG_CONTEXTS[0]) -> list[Observation]:
        """Plays one round. The long canary fits the model's context, and the given one."""
        self._seen = []
        try:
            play_round(self._run, min(self._model.context or context, context), skip)
        finally:
            self._salt, self._cache = "", None
        return self._seen

    def tokenize(self, canary: Canary) -> list[int]:
        if isinstance(canary.prompt, list):
            return canary.prompt
        return self._model.tokenize(canary.prompt, self._chat and isinstance(canary.prompt, Request))

    def forward(self, tokens: list[int], cache: Any) -> Any:
        """Runs the tokens that follow those in the cache."""
        network = self._model.network
        return network(
            input_ids=torch.tensor([tokens], device=network.device),
            use_cache=True,
            output_hidden_states=True,
            logits_to_keep=1,
            **{cache_keyword(network): cache},
        )

    def cached(self, prefix: list[int]) -> Any:
        """Returns a cache that holds the beginning of the canary before."""
        cache: Any = self._cache
        if all(type(layer) is DynamicLayer for layer in cache.layers):
            cache.crop(len(prefix) - cache.get_seq_length())
        else:  # a sliding window or a recurrent layer cannot be wound back
            self.forward(prefix, cache := DynamicCache(config=self._model.network.config))
        return cache

    def _run(self, canary: Canary) -> list[int]:
        prompt = self._fitting(canary)
        hit = (len(prompt) - 1) // BLOCK * BLOCK if canary.salt == self._salt else 0
        cache = self.cached(prompt[:hit]) if hit else DynamicCache(config=self._model.network.config)
        tokens, done, states, entropies = list(prompt), hit, [], []
        for position in range(canary.new_tokens):
            output, done = self.forward(tokens[done:], cache), len(tokens)
            if position in self._layout.state_positions:
                states.append(torch.stack([output.hidden_states[layer][0, -1] for layer in self._layout.layers]))
            entropies.append(torch.special.entr(output.logits[:, -1].float().softmax(1)).sum(1))
            tokens.append(int(output.logits[0, -1].argmax()))
        self._salt, self._cache = canary.salt, cache
        self._seen.append(
            Observation(
                Stream(self._model.name, self._model.revision),
                self._layout,
                torch.stack(states).float().cpu().numpy(),
                torch.cat(entropies).cpu().numpy(),
                EMBEDDED_SOURCE,
                request_id=canary.name,
                time=time.time(),
                prompt_tokens=len(prompt),
                canary=canary.name,
                marks=self._marker.wording(prompt),
                dated=self._marker.is_dated(prompt),
                cached_tokens=hit,
            )
        )
        return tokens

    def _fitting(self, canary: Canary) -> list[int]:
        """Tokenises a canary, and refuses it as vLLM would. Without the twelve there is no round, so they are cut."""
        room = (self._model.context or 2**31) - canary.new_tokens
        if canary.name in CANARY_PROMPTS:
            return self.tokenize(canary)[-room:]
        try:
            prompt = self.tokenize(canary)
        except InputError as error:
            raise Refused from error
        if not 0 < len(prompt) <= room:
            raise Refused
        return prompt
