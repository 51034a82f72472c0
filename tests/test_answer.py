"""The summary of an answer, from tokens that sound and broken samplers draw from the same logits."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from transformers import MinPLogitsWarper, RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from latentwatch.baseline.answers import SETTINGS, symptom, symptoms
from latentwatch.observation.answer import Answer, Ending, Sampling, summarise
from latentwatch_kernels.entropy import columns, token_statistics
from latentwatch_kernels.entropy.plans import make_plan

ANSWERS, TOKENS, VOCABULARY = 300, 48, 400


@cache
def logits():
    """Some positions are nearly certain and some wide open, and each answer favours tokens of its own."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(ANSWERS, TOKENS, VOCABULARY, generator=generator)
    values += torch.randn(ANSWERS, 1, VOCABULARY, generator=generator)
    return (values * (1.5 + 3 * torch.rand(ANSWERS, TOKENS, 1, generator=generator))).bfloat16()


def draw(sampling):
    """By transformers' own processors, in vLLM's order."""
    generator, tokens = torch.Generator().manual_seed(1), torch.zeros(ANSWERS, 0, dtype=torch.long)
    for position in range(TOKENS):
        scores = RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)(tokens, logits()[:, position].float())
        counts = torch.zeros_like(scores).scatter_add(1, tokens, torch.ones_like(tokens, dtype=torch.float32))
        scores = scores - sampling.frequency_penalty * counts - sampling.presence_penalty * (counts > 0)
        scores = MinPLogitsWarper(sampling.min_p)(tokens, scores / (sampling.temperature or 1e-6))
        scores = TopKLogitsWarper(sampling.top_k or VOCABULARY)(tokens, scores)
        scores = TopPLogitsWarper(sampling.top_p)(tokens, scores) if sampling.top_p < 1 else scores
        tokens = torch.cat([tokens, torch.multinomial(scores.softmax(1), 1, generator=generator)], 1)
    return tokens


def summaries(tokens, sampling, ending=Ending.LIMIT):
    slots = range(tokens.numel())
    plan = make_plan(slots, slots, [sampling.temperature] * len(slots), tokens.device)
    found = token_statistics(logits().flatten(0, 1), tokens, plan).view(ANSWERS, TOKENS, -1)
    return [summarise(rows, ending, sampling) for rows in found.numpy()]


def label(answer):
    found = symptom(symptoms(answer)[1]).label
    return "" if found == SETTINGS else found


def of_tokens(tokens, ending=Ending.LIMIT):
    rows = np.zeros((len(tokens), columns.COLUMNS), np.float32)
    rows[:, columns.TOKEN] = tokens
    return summarise(rows, ending, Sampling())


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(),
        Sampling(0.1),
        Sampling(1.0),
        Sampling(1.5),
        Sampling(0.7, top_p=0.8),
        Sampling(1.0, top_k=3, min_p=0.1),
        Sampling(0.0, repetition_penalty=1.3),
        Sampling(0.3, top_p=0.9, presence_penalty=1.5, frequency_penalty=0.5),
    ],
    ids=str,
)
def test_a_sound_sampler_keeps_within_the_bounds_at_any_settings(sampling):
    found = summaries(draw(sampling), sampling, Ending.ABORT)
    assert not any(label(answer) for answer in found if answer.repetition < 0.9)
    for rarity in (1, 2, 3):
        assert np.mean([answer.rarity >= rarity for answer in found]) <= np.exp(-rarity) + 0.02
    assert np.mean([answer.greediness >= 2 for answer in found]) <= 0.04


def test_the_bounds_are_not_idle():
    found = summaries(draw(Sampling(1.0)), Sampling(1.0))
    assert np.mean([answer.rarity >= 1 for answer in found]) > 0.1
    assert 0.7 < np.std([answer.greediness for answer in found]) < 1.1


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.5), Sampling(1.0, top_p=0.9)], ids=str)
def test_one_foreign_token_shows_unless_the_request_steers(sampling):
    tokens = draw(sampling)
    tokens[:, 30] = torch.randint(VOCABULARY, (ANSWERS,), generator=torch.Generator().manual_seed(2))
    assert np.mean([label(answer) == "improbable tokens" for answer in summaries(tokens, sampling)]) > 0.7
    assert {label(answer) for answer in summaries(tokens, replace(sampling, steered=True))} == {"cut"}


def test_a_sampler_that_ignores_its_temperature_shows():
    found = summaries(draw(Sampling()), Sampling(1.0))
    assert np.mean([label(answer) == "sampler too greedy" for answer in found]) > 0.9


def test_a_stop_token_that_was_forced_is_a_cut():
    tokens = draw(Sampling())
    tokens[:, -1] = logits()[:, -1].argmin(1)
    assert {label(answer) for answer in summaries(tokens, Sampling(), Ending.STOP)} == {"cut"}


@pytest.mark.parametrize(
    ("tokens", "loop", "expected"),
    [
        (range(100), 0, "cut"),
        ([*range(40), *[7] * 60], 60, "loop"),
        ([*range(100, 140), *[*range(12)] * 5], 60, "loop"),
        ([*range(100, 140), *[1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 9, 1, 2, 3, 4, 5] * 4], 64, "loop"),
        ([*range(100, 140), *[*range(70)] * 2], 0, "loop"),
        ([*range(100, 140), *[*range(20)] * 2], 0, "cut"),
        ([*[7] * 60, *range(100, 170)], 0, "cut"),
    ],
)
def test_loops(tokens, loop, expected):
    assert (of_tokens(tokens).loop_tokens, label(of_tokens(tokens))) == (loop, expected)
    assert not label(of_tokens(tokens, Ending.STOP))


def test_an_answer_that_its_client_ended_is_neither_empty_nor_cut():
    assert [label(of_tokens([5], ending)) for ending in Ending] == ["empty", "cut", "", ""]


@pytest.mark.parametrize("broken", [slice(40, None), slice(None)])
def test_nan_is_counted_and_spoils_no_other_figure(broken):
    rows = np.ones((50, columns.COLUMNS), np.float32)
    rows[broken, : columns.TOKEN] = np.nan
    answer = summarise(rows, Ending.LIMIT, Sampling(0.7))
    assert answer.is_sound() and answer.non_finite == len(rows[broken]) and label(answer) == "non-finite"


def test_settings_of_any_size_have_few_names():
    values = np.concatenate([np.linspace(-3, 3, 601), [1e9, -1e9]]).tolist()
    settings = [Sampling(abs(x), min(abs(x), 1), int(abs(x) * 400), abs(x), abs(x), x, x) for x in values]
    assert len({name for one in settings for name in symptoms(Answer(99, Ending.STOP, one))}) <= 150
