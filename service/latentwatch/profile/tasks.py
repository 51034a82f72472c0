"""Puts the two diagnostic tasks to a model, greedily, and scores them."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from statistics import fmean

import torch

from latentwatch.engines.decoding import Decoding
from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.prefix_cache import PrefixCache
from latentwatch.errors import InputError
from latentwatch.profile import ambiguity, patterns
from latentwatch.profile.figures import TaskScore

BATCH = 25
Progress = Callable[[int], None]


def run_tasks(
    model: LoadedModel, items: int, seed: int, on_progress: Progress = lambda _: None
) -> dict[str, TaskScore]:
    if not 1 <= items <= ambiguity.MAX_ITEMS:
        raise InputError(f"A task has 1 to {ambiguity.MAX_ITEMS} items, not {items}.")
    return _ambiguity(model, items, seed, on_progress) | _patterns(model, items, seed, on_progress)


def _ambiguity(model: LoadedModel, count: int, seed: int, on_progress: Progress) -> dict[str, TaskScore]:
    opening, items = ambiguity.generate(count, seed)
    prompts = [model.tokenize(opening + item.question) for item in items]
    replies = [ambiguity.parse(reply) for reply in complete(model, prompts, ambiguity.ANSWER_TOKENS, on_progress)]
    unread = [index for index, (_, choice) in enumerate(replies) if not choice]
    forced = model.tokenizer(ambiguity.FORCED, add_special_tokens=False).input_ids
    for index, reply in zip(unread, complete(model, [prompts[index] + forced for index in unread], 2), strict=True):
        replies[index] = replies[index][0], ambiguity.parse(ambiguity.FORCED + reply)[1]
    pairs = list(zip(replies, items, strict=True))
    return {
        "ambiguity_choice": _score([choice == item.choice for (_, choice), item in pairs], 0.5),
        "ambiguity_status": _score([status == item.status for (status, _), item in pairs], 0.5),
    }


def _patterns(model: LoadedModel, count: int, seed: int, on_progress: Progress) -> dict[str, TaskScore]:
    opening, items = patterns.generate(count, seed)
    prompts = [model.tokenize(opening + item.question, chat=False) for item in items]
    replies = complete(model, prompts, patterns.ANSWER_TOKENS, on_progress)
    pairs = [(patterns.parse(reply, item), item.gold) for reply, item in zip(replies, items, strict=True)]
    rng = random.Random(0)
    guesses = [("".join(rng.choices(item.alphabet, k=len(item.gold))), item.gold) for item in items * 100]
    exact_by_chance = fmean(len(item.alphabet) ** -len(item.gold) for item in items)
    return {
        "patterns_exact": _score([found == gold for found, gold in pairs], exact_by_chance),
        "patterns_f1": _score(
            [patterns.overlap(*pair) for pair in pairs], fmean(patterns.overlap(*g) for g in guesses)
        ),
    }


@torch.inference_mode()
def complete(
    model: LoadedModel, prompts: Sequence[list[int]], tokens: int, on_progress: Progress = lambda _: None
) -> list[str]:
    needed = max(map(len, prompts), default=0) + tokens
    if needed > (model.context or needed):
        raise InputError(f"The tasks need a context of {needed} tokens, which {model.name} lacks; pass --no-tasks.")
    prefixes, replies = PrefixCache(model.network), []
    for start in range(0, len(prompts), BATCH):
        decoding, chosen = Decoding(model.network, prefixes, prompts[start : start + BATCH]), []
        for _ in range(tokens):
            chosen.append(decoding.forward().logits[:, -1].argmax(1, keepdim=True))
            decoding.feed(chosen[-1])
        for row in torch.cat(chosen, dim=1).tolist():
            end = row.index(stop) if (stop := model.tokenizer.eos_token_id) in row else None
            replies.append(model.tokenizer.decode(row[:end]))
        on_progress(len(chosen[0]))
    return replies


def _score(marks: Sequence[float], chance: float) -> TaskScore:
    """With Wilson's 95% interval, which for marks between 0 and 1 errs on the wide side."""
    mean, spread = fmean(marks), 1.96**2 / len(marks)
    centre, reach = mean + spread / 2, math.sqrt(spread * mean * (1 - mean) + spread**2 / 4)
    return TaskScore(
        score=mean, low=(centre - reach) / (1 + spread), high=(centre + reach) / (1 + spread), chance=chance
    )
