"""Following requests to their ends, whatever the scheduler does to them."""

import random
from dataclasses import astuple
from itertools import accumulate

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.observation import LateAnswer, Observation
from latentwatch.observation.answer import MAX_ANSWER_TOKENS, Ending, Sampling, summarise
from latentwatch.tap.sampling import SAVED_UP, TokenBudget
from latentwatch.wire.canary_ids import CanaryIds
from latentwatch_kernels.entropy import reference
from tests.support.tap_engine import STOP, Engine, batch_of


def test_a_long_answer_does_not_delay_its_observation_and_is_summed_up_later():
    engine = Engine()
    engine.arrive("a")
    for _ in range(32):
        engine.step("a")
    (seen,) = engine.observations()
    assert seen.states.shape == (4, 2, 4) and seen.generated_tokens == 32 and not seen.answer
    for token in (*[9] * 30, STOP, 9):
        engine.step("a", token)
    engine.tap.end(["a"])
    (late,) = engine.observations()
    assert (late.key, late.answer.tokens, late.answer.ending) == (seen.answer_key, 63, Ending.STOP) and late.key


@pytest.mark.parametrize(("steps", "ending"), [(5, Ending.ABORT), (40, Ending.ABORT), (50, Ending.LIMIT)])
def test_an_abort_is_told_from_the_limit(steps, ending):
    engine = Engine()
    engine.arrive("a", max_tokens=50)
    for _ in range(steps):
        engine.step("a")
    engine.tap.end(["a"])
    answer = engine.observations()[-1].answer
    assert (answer.tokens, answer.ending) == (steps, ending) and not engine.tap.health.dropped


def test_an_endless_answer_is_followed_up_to_a_limit():
    engine = Engine()
    engine.arrive("a", max_tokens=10**6)
    assert engine.tap.followed["a"].reach == MAX_ANSWER_TOKENS
    engine.tap.followed["a"].reach = 70
    for _ in range(80):
        engine.step("a")
    answer = engine.observations()[-1].answer
    assert (answer.tokens, answer.ending) == (70, Ending.UNFINISHED) and not engine.tap.followed


def test_short_answers_beyond_the_budget_are_not_summed_up_either_and_nor_are_canaries():
    engine, ids = Engine(answer_rate=1), CanaryIds()
    engine.tap.canary_ids = ids
    engine.arrive(canary := ids.issue("fact", 9e10), "within", "beyond")
    for name in (canary, "within", "beyond"):
        engine.step(name, STOP)
    assert [bool(seen.answer) for seen in engine.observations()] == [False, True, False]


def test_an_answer_that_is_lost_after_its_observation_is_counted_as_that():
    engine = Engine(queue_mb=0.001)
    engine.arrive("a", max_tokens=999)
    for step in range(199):
        engine.step("a")
        assert step != 32 or engine.observations()
    assert not engine.observations() and engine.tap.health.dropped == {"answer_lost": 1}


@pytest.mark.parametrize("arrivals", [1, 50])
def test_the_budget_holds_and_favours_no_length(arrivals):
    budget, chance, followed = TokenBudget(1000), random.Random(0), []
    running = []
    for tick in range(4000):
        for ended in [one for one in running if one[0] <= tick]:
            running.remove(ended)
            budget.settle(*ended[1:])
        for length in chance.choices([0, 100, 2000], k=arrivals):
            if (reserved := budget.reserve(4000, tick)) is not None:
                running.append((tick + length / 100, reserved, length))
                followed.append(length)
    assert min(700 * arrivals, 1000) * 0.9 < sum(followed) / 4000 < 1000 * (1 + 3 * SAVED_UP / 4000)
    assert np.mean(np.array(followed) == 2000) == pytest.approx(1 / 3, abs=0.03)


class Scheduled:
    """One request's own logits and tokens, and how far an engine has come with them."""

    def __init__(self, name, chance):
        self.name, self.done, self.is_over = name, 0, False
        self.tokens = chance.choices(range(3, 16), k=chance.choice([3, 31, 32, 33, 70]))
        self.tokens[-1] = STOP
        self.logits = torch.randn(
            len(self.tokens) + 9, 16, generator=torch.Generator().manual_seed(chance.getrandbits(30))
        )
        self.logits = self.logits.bfloat16()
        self.states = self.logits[:, :4].float()
        self.sampling = Sampling(chance.choice([0.0, 0.7]))

    def expected(self):
        rows = reference.token_statistics(
            self.logits[: len(self.tokens)].double(), self.tokens, [self.sampling.temperature] * len(self.tokens)
        )
        return summarise(rows.astype(np.float32), Ending.STOP, self.sampling)


@settings(max_examples=40)
@given(st.integers(), st.sampled_from([0, 2]), st.booleans())
def test_any_schedule_gives_the_summary_of_the_answer_alone(seed, drafts, with_counts):
    """Requests come, change places, prefill, are preempted and lose tokens, have drafts rejected, and overrun."""
    chance, engine = random.Random(seed), Engine(sample_rate=1000)
    requests = [Scheduled(f"r{number}", chance) for number in range(4)]
    waiting, running, seen = list(requests), [], []
    while waiting or running:
        if waiting and len(running) < 2:
            running.append(new := waiting.pop())
            engine.arrive(new.name, sampling=new.sampling)
        if chance.random() < 0.05:
            running.reverse()
            if running[0].done < len(running[0].tokens) - 1:
                running[0].done = max(running[0].done - 1, 0)
                engine.tap.resume(running[0].name, running[0].done)
        prefilling = [chance.random() < 0.05 for _ in running]
        rows = [1 + (0 if busy else chance.randint(0, drafts)) for busy in prefilling]
        accepted = [0 if busy else chance.randint(1, count) for busy, count in zip(prefilling, rows, strict=True)]
        starts, filler = [0, *accumulate(rows)], 7 if with_counts else -1
        tokens = [
            [*[*one.tokens, *[9] * 9][one.done : one.done + count], *[filler] * (drafts + 1 - count)]
            for one, count in zip(running, accepted, strict=True)
        ]
        logits = torch.cat([one.logits[one.done : one.done + count] for one, count in zip(running, rows, strict=True)])
        batch = batch_of([one.name for one in running], starts, starts, prefilling)
        engine.stream = torch.cat([one.states[one.done : one.done + n] for one, n in zip(running, rows, strict=True)])
        engine.stream /= engine.steps + 1
        engine.run(batch, tokens, logits, accepted if with_counts else None)
        for one, count in zip(list(running), accepted, strict=True):
            one.is_over, one.done = one.done >= len(one.tokens), one.done + count  # async scheduling runs a step on
            if one.is_over:
                running.remove(one)
                engine.tap.end([one.name])
        seen += engine.observations(flush=chance.random() < 0.2) if chance.random() < 0.3 else []
    seen += engine.observations()
    observations = {one.request_id: one for one in seen if isinstance(one, Observation)}
    late = {one.key: one.answer for one in seen if isinstance(one, LateAnswer)}
    assert len(observations) + len(late) == len(seen) and not engine.tap.health.dropped and not engine.tap.followed
    for one in requests:
        observation = observations[one.name]
        observation.validate()
        positions = [position for position in (0, 2, 4, 6) if position < len(one.tokens)]
        np.testing.assert_allclose(observation.states[:, 0], one.states[positions], rtol=1e-5)
        found, expected = astuple(observation.answer or late[observation.answer_key]), astuple(one.expected())
        assert found[:3] == expected[:3] and found[3:] == pytest.approx(expected[3:], rel=1e-3, abs=1e-3)
