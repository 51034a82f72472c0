"""Every prompt's tokens are scored, whether or not it is sampled."""

from collections import Counter

import numpy as np
import pytest
import torch

from benchmarks.device_work import counted_device_work
from latentwatch.observation import Layout
from latentwatch.observation.scan import MAX_MATCHES, TAIL_TOKENS
from latentwatch.observation.spots import Directions, threshold
from latentwatch.tap.settings import TapSettings
from latentwatch.tap.step import TappedRequest
from latentwatch.wire.canary_ids import EXAMPLE, CanaryIds
from tests.support.tap_engine import Engine, batch_of, make_tap

HOSTILE, PLAIN = [3.0, 0, 0, 0], [0, 2.0, 0, 0]
DIRECTIONS = Directions("first", ("override",), (10,), np.zeros(1, "f4"), np.array([[[1.25], [0], [0], [0]]], "f4"))


class Scanning(Engine):
    def __init__(self):
        super().__init__()
        self.tap.scanner.offered, self.sent = DIRECTIONS, 0

    def prompt(self, hostile=(), chunks=(100,), sampled=False, cached=0, name=None, wording=None):
        self.sent += 1
        name, length = name or f"request-{self.sent}", cached + sum(chunks)
        states = torch.tensor([HOSTILE if token in hostile else PLAIN for token in range(length)])
        tokens = [wording or self.sent] * length
        self.tap._budget.choose = lambda count, *_: list(range(count * sampled))
        self.tap.guarded(self.tap.arrive, {name: name}, lambda name: TappedRequest(name, length, tokens, 1))
        for count in chunks:
            self.stream, self.steps = states[cached : cached + count], 0
            self.run(batch_of([name], [0, count], [0, 1], [cached + count < length], [cached]), [[9]])
            cached += count
        self.tap.guarded(self.tap.end, [name])

    def scan(self):
        self.prompt(sampled=True)
        assert not self.tap.health.faults
        return self.observations()[-1].scan


@pytest.mark.parametrize("chunks", [(100,), (65, 35), (62, 1, 3, 34), (1, 99)])
def test_a_request_that_was_not_sampled_is_scored_across_its_chunks_and_goes_with_the_next_sample(chunks):
    engine = Scanning()
    engine.prompt()
    engine.prompt(range(60, 70), chunks)
    scan = engine.scan()
    ((match), (spot, *_)) = scan.matches[0], scan.matches[0].spots
    assert (scan.requests, len(scan.matches), match.request_id, match.is_sampled) == (3, 1, "request-2", False)
    assert (spot.shape, spot.token, spot.score) == ("override", 69, pytest.approx(1.25 / threshold(100)))
    assert engine.scan() == type(scan)(1)


def test_a_samples_own_match_is_on_its_own_observation_and_a_cached_beginning_keeps_its_place():
    engine = Scanning()
    engine.prompt(range(500, 510), sampled=True, cached=480)
    ((match,),) = (seen.scan.matches for seen in engine.observations())
    assert match.is_sampled and match.spots[0].token == 509


def test_one_wording_that_always_matches_does_not_crowd_out_another():
    engine = Scanning()
    for number in range(60):
        engine.prompt(range(20, 30), wording=None if number == 55 else 1000)
    matches = engine.scan().matches
    assert len(matches) < MAX_MATCHES and "request-56" in [match.request_id for match in matches]
    for _ in range(20):
        engine.prompt(range(20, 30), wording=1000)
    assert len(engine.scan().matches) == 1


def test_other_directions_are_used_from_the_next_request_on_and_none_stop_the_scoring():
    engine = Scanning()
    engine.scan()
    engine.tap.scanner.offered = Directions(
        "next", ("flood",), (4,), np.zeros(1, "f4"), DIRECTIONS.values[:, [1, 0, 2, 3]]
    )
    assert {spot.shape for match in engine.scan().matches for spot in match.spots} == {"flood"}
    engine.tap.scanner.offered = None
    engine.prompt(range(20, 30))
    assert not engine.tap.scanner.waiting and not engine.tap.rings.capture.chunks


def test_many_prompts_pass_through_the_ring_and_leave_no_carry_taken():
    engine = Scanning()
    for _ in range(700):
        engine.prompt(chunks=(130, 10))
    assert engine.scan().requests == 701 and len(engine.tap.scanner._free) == 32


def test_an_example_comes_with_the_states_of_its_last_tokens():
    engine = Scanning()
    ids = engine.tap.canary_ids = CanaryIds()
    engine.prompt(range(95, 100), name=ids.issue(EXAMPLE + "1", 2e9))
    (seen,) = engine.observations()
    assert seen.tail[:, 0].tolist() == [PLAIN] * (TAIL_TOKENS - 5) + [HOSTILE] * 4 and not seen.scan


@pytest.mark.triton
def test_a_step_with_prompts_that_are_not_sampled_takes_one_copy_and_one_launch():
    states = torch.empty(256, 4, dtype=torch.bfloat16, device="meta")
    with counted_device_work() as work:
        tap, _ = make_tap(TapSettings(), Layout((1, 2), 4), states[0])
        tap.scanner.offered, tap._budget.choose = DIRECTIONS, lambda *_: []
        for step in range(3):
            work.clear()
            names = [f"{step}-{number}" for number in range(4)]
            tap.arrive({name: name for name in names}, None)
            tap.see_batch(batch_of(names, range(0, 250, 50), range(5), [False] * 4))
            tap.see_logits(states, states)
        assert work == Counter(launch=1, copy=1) and not tap.scanner.waiting
