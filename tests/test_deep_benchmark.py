"""What the deep signals' figures rest on."""

import random

import pytest
import torch

from benchmarks.deep.automata import END, Automaton, counting_losses
from benchmarks.deep.learner import NgramHeads
from benchmarks.deep.questions import answer, is_right
from latentwatch.engines.loading import load_model
from latentwatch.engines.tracing import Exchange, traces


def test_an_automaton_is_drawn_as_by_the_papers_authors():
    for found in (Automaton.draw(random.Random(seed)) for seed in range(50)):
        assert all(1 <= len(set(edges.values())) == len(edges) <= 3 for edges in found.edges)
        assert not any(0 in edges.values() for edges in found.edges)


def test_counting_pairs_learns_a_cycle_that_counting_symbols_cannot():
    symbols, pairs = (counting_losses([END, *[1, 2, 3] * 100], order)[-1] for order in (1, 2))
    assert symbols == pytest.approx(1.1, abs=0.05) and pairs < 0.02


def test_the_ngram_heads_never_see_a_later_token():
    heads, tokens = NgramHeads(8), torch.randint(3, (1, 40), generator=torch.manual_seed(0))
    changed = (heads(tokens.index_fill(1, torch.tensor([30]), 7)) != heads(tokens)).any(2)[0]
    assert changed.tolist() == [False] * 30 + [True] * 10


def test_queries_and_keys_that_are_kept_while_answering_equal_those_of_one_pass(tiny_model):
    model, prompts = load_model(tiny_model()), [[5, 6, 7, 8, 9], [5, 6, 10]]
    for prompt, (kept, _) in zip(prompts, answer(model, prompts), strict=True):
        ((_, whole),) = traces(model, [Exchange(prompt, list(kept.tokens))], [0], range(1, 5))
        for ours, theirs in zip(kept.attention, whole.attention, strict=True):
            torch.testing.assert_close((ours.queries, ours.keys), (theirs.queries, theirs.keys), atol=1e-4, rtol=0)


def test_an_answer_is_right_by_whole_words():
    assert is_right(" The Beatles.\n", ["Queen", "beatles"]) and not is_right(" 19690", ["1969", "the"])
