"""Counts what the canaries ask of one engine at the default intervals, with a model's tokenizer alone."""

from __future__ import annotations

from collections import Counter

import transformers

from latentwatch.baseline.canaries import LONG_CONTEXTS, Canary, ServingPath, play_round
from latentwatch.baseline.canaries.script import LONG_INTERVAL
from latentwatch.engines.canaries import BLOCK
from latentwatch.engines.loading import LoadedModel
from latentwatch.prompts import Request
from latentwatch.settings import ServerSettings


def measure(name: str) -> dict[str, float]:
    model = LoadedModel(name, "", None, transformers.AutoTokenizer.from_pretrained(name))
    short, long = _count(model, [ServingPath.LONG_CONTEXT.key]), _count(model, [])
    rounds, long_rounds = 3600 / ServerSettings.model_fields["canary_interval"].default, 3600 / LONG_INTERVAL
    cost = {}
    for what in long:
        hourly = (rounds - long_rounds) * short[what] + long_rounds * long[what]
        cost |= {what: hourly, f"{what}_short": short[what], f"{what}_long": long[what]}
    return cost


def _count(model: LoadedModel, skip: list[str]) -> Counter[str]:
    counts, salts = Counter[str](), set()

    def send(canary: Canary) -> list[int]:
        prompt = canary.prompt
        tokens = prompt if isinstance(prompt, list) else model.tokenize(prompt, isinstance(prompt, Request))
        cached = (len(tokens) - 1) // BLOCK * BLOCK * (canary.salt in salts)
        counts.update(requests=1, prompt_tokens=len(tokens), cached_tokens=cached, generated_tokens=canary.new_tokens)
        salts.add(canary.salt)
        return tokens + [0] * canary.new_tokens

    play_round(send, LONG_CONTEXTS[0], skip)
    return counts
