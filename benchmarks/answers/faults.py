"""Imitates serving faults and sampling settings on transformers, around the embedded engine's own sampler."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import torch

from latentwatch.engines.embedded import EmbeddedEngine, Generated
from latentwatch.engines.loading import LoadedModel
from latentwatch.observation.answer import Answer, Sampling, summarise

FOREIGN_AT = 10  # the position of the foreign token
LOOP_FROM, NAN_FROM, CUT_AT = 40, 32, 12
LOOP = " and so it goes on, as we said,"
FORM = '{"answer": "', '", "sure": true}'  # what a grammar would force, around FREE_TOKENS of the model's own
FREE_TOKENS = 40
CERTAIN = 60.0  # added to a logit


class ImitatingEngine(EmbeddedEngine):
    """A fault of the forward pass changes the logits, which the summary is made from. A sampler's changes the token."""

    def __init__(self, model: LoadedModel, sampling: Sampling, fault: str, seed: int) -> None:
        super().__init__(model, seed=seed)
        self._sampling, self._fault, self._position = sampling, fault, 0
        self._stop = int(self._stop_tokens.view(-1)[0])
        encode: Callable[[str], list[int]] = lambda text: model.tokenizer.encode(text, add_special_tokens=False)  # noqa: E731
        self._loop = encode(LOOP)
        self._form = [*encode(FORM[0]), *[None] * FREE_TOKENS, *encode(FORM[1]), self._stop]

    def generate(self, prompts: list[list[int]], positions: int, temperature: float = 0.0) -> list[Generated]:
        self._position = 0
        return super().generate(prompts, positions, temperature)

    def _sample(self, logits: torch.Tensor, temperature: float) -> torch.Tensor:
        position, fault, self._position = self._position, self._fault, self._position + 1
        if fault == "nan" and position >= NAN_FROM:
            return logits.fill_(math.nan).new_zeros(len(logits), 1, dtype=torch.long)
        if fault == "loop" and position >= LOOP_FROM:
            logits[:, self._loop[position % len(self._loop)]] += CERTAIN
        if (fault, position) in (("empty", 0), ("cut", CUT_AT)):
            logits[:, self._stop] += CERTAIN
        if fault == "foreign" and position == FOREIGN_AT:
            return torch.randint(logits.shape[1], (len(logits), 1), generator=self._random)
        allowed = self._allowed(logits, position, temperature)
        return super()._sample(allowed, 0.0 if fault == "greedy" else temperature)

    def _allowed(self, logits: torch.Tensor, position: int, temperature: float) -> torch.Tensor:
        if self._sampling.steered:
            forced = self._form[min(position, len(self._form) - 1)]
            mask = torch.full_like(logits[0], 0.0 if forced is None else -math.inf)
            mask[self._stop if forced is None else forced] = -math.inf if forced is None else 0.0
            return logits + mask
        if self._sampling.top_p < 1:
            likeliest = torch.softmax(logits.float() / temperature, 1).topk(2048)  # the rest is cut off too
            cut = likeliest.values.cumsum(1) - likeliest.values >= self._sampling.top_p
            mask = torch.full_like(logits, -math.inf)
            return logits + mask.scatter(1, likeliest.indices, torch.where(cut, -math.inf, 0.0).to(logits.dtype))
        return logits

    def _summarise(self, run: Generated, temperature: float) -> Answer:
        plain = super()._summarise(run, temperature)
        return summarise(run.statistics, plain.ending, replace(self._sampling, temperature=temperature))
