"""The budget of time, on a clock that only the test moves: the tap's work is charged at fixed prices."""

from collections import Counter
from contextlib import closing
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
import torch

from latentwatch.observation import Layout, Source, Stream
from latentwatch.tap.sampling import LEAST_ALLOWANCE, TimeBudget
from latentwatch.tap.sender import Sender
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import TappedRequest
from latentwatch.wire.canary_ids import CanaryIds
from tests.support.programs import samples, wait_for
from tests.support.sidecar import serving
from tests.support.tap_engine import Engine, batch_of, make_tap

ANSWER, BATCH, SECONDS = 128, 4, 200
STAGE, SAMPLE = 20e-6, 200e-6  # of each stage of a step in which something is read, and of taking a request's states


def serve(step_seconds, **settings):
    """Gives the tap's share of the second half of the time, and the requests that it sampled and followed then."""
    now, names, seen = [0.0], map(str, count()), Counter()
    starts, tokens, logits = range(BATCH + 1), torch.ones(BATCH, 1, dtype=torch.long), torch.zeros(BATCH, 16)
    batch, final = batch_of([next(names) for _ in range(BATCH)], starts, starts, [False] * BATCH), logits[:, :4]
    tap, _ = make_tap(TapSettings(**settings), Layout((1,), 4), drafts=0)
    tap._budget._random.seed(0), tap._tokens._random.seed(1)
    tap.rings.add_statistics = tap.rings.add_states = tap.rings.keep_raw = lambda *_: (logits, False)
    tap.handoff.offer, spent, every = (lambda _: True), [0.0], round(1 / step_seconds)
    with patch("time.monotonic", lambda: now[0]):
        for step in range(SECONDS * every):
            now[0] += step_seconds
            if step % (ANSWER // BATCH) == 0:
                tap.end([batch.request_ids.pop(0)])
                batch.request_ids.append(name := next(names))
                tap.arrive({name: name}, lambda name: TappedRequest(name, 3, [], ANSWER))
                request = tap.followed.get(name)
                spent[-1] += SAMPLE * bool(request)
                if now[0] > SECONDS / 2:
                    seen.update(requests=1, sampled=bool(request), whole=bool(request and request.whole))
            if tap.followed:
                tap.see_batch(batch), tap.see_logits(logits, final), tap.see_tokens(tokens, None)
                spent[-1] += 3 * STAGE
            if step % every == 0:
                tap.time_budget.update(spent[-1], now[0])
                spent.append(spent[-1])
    return (spent[-1] - spent[SECONDS // 2]) / (SECONDS / 2), seen


def test_with_very_short_steps_the_tap_samples_and_follows_less_and_keeps_to_its_share():
    unbounded, _ = serve(0.002, time_budget=1)
    share, seen = serve(0.002)
    assert unbounded > 0.025 and 0.004 < share < 0.005
    assert 0 < seen["whole"] < 0.5 * seen["sampled"] < 0.25 * seen["requests"]


def test_with_long_steps_it_gives_up_nothing():
    share, seen = serve(0.05)
    assert share < 0.005 and seen["whole"] == seen["sampled"] == seen["requests"]


def test_it_is_never_blind_and_recovers_from_any_debt():
    budget, found = TimeBudget(0.005), []
    for second in range(45):
        budget.update(1000.0 * bool(second), second)
        found.append(budget.allowance)
    assert (found[0], found[1], found[-1]) == (1, LEAST_ALLOWANCE, 1) and (np.diff(found[1:]) >= 0).all()


def test_canaries_are_not_held_back():
    engine, ids = Engine(), CanaryIds()
    engine.tap.canary_ids, engine.tap.time_budget.allowance = ids, 0.0
    engine.arrive(canary := ids.issue("fact", 9e10), "traffic")
    assert list(engine.tap.followed) == [canary]


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({}, 0.005),
        ({"sample_rate": 1}, 0.005),
        ({"sample_rate": 40}, 0.02),
        ({"answer_rate": 1e7}, 1),
        ({"sample_rate": 40, "time_budget": 0.001}, 0.001),
    ],
)
def test_whoever_asks_for_more_samples_gets_the_time_for_them_unless_they_set_the_budget(settings, share):
    assert TapSettings(**settings).time_share == pytest.approx(share)


def test_the_time_that_the_steps_really_take_is_charged_and_the_monitor_hears_of_it(short_dir):
    with serving(short_dir) as monitor:
        engine = Engine(target=monitor.target, time_budget=1e-9)
        tap = engine.tap
        with closing(Sender(TapSettings(target=monitor.target), tap.health, Stream("m"), Source("a"), tap)):
            engine.arrive("a")
            engine.step("a")
            assert tap.health.step_seconds > 0
            wait_for(lambda: samples(monitor.http, "tap_held_back_ratio"))
            wait_for(lambda: samples(monitor.http, "tap_held_back_ratio")[0].value == 1 - LEAST_ALLOWANCE)
