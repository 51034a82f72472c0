"""Blind is never healthy."""

from dataclasses import replace

import numpy as np
import pytest

from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import TapReport
from latentwatch.observation import Layout, Source, Stream
from latentwatch.settings import MonitorSettings
from tests.support.synthetic import STREAM, baseline, canary_round, feed, traffic


def heartbeat(requests=0, mode="full", reason="", pod="pod-a"):
    return TapReport(Source(pod), STREAM.model, mode, reason, requests, requests, {}, 0, 0.0, 0.0)


def state(monitor, now, stream=STREAM):
    (found,) = (found for found in monitor.read(now).streams if found.stream == stream)
    return found.state, found.cause


def test_it_learns_then_needs_data_then_watches():
    monitor = Monitor(MonitorSettings(learn_requests=300))
    feed(monitor, traffic(150))
    assert state(monitor, 150) == ("learning", "50% of a baseline.")
    feed(monitor, traffic(150, seed=2), 150)
    feed(monitor, traffic(8, seed=3), 300)
    assert state(monitor, 308)[0] == "not_enough_data"
    assert not feed(monitor, traffic(100, seed=4), 308)
    assert state(monitor, 408)[0] == "watching"


def test_learning_is_spread_over_the_stated_time():
    monitor = Monitor(MonitorSettings(learn_requests=300, learn_for=1000))
    feed(monitor, traffic(900))
    assert monitor.read(900).streams[0].learned == pytest.approx(2 / 3)
    feed(monitor, traffic(300, seed=2), 900)
    assert monitor.read(1200).streams[0].baseline.span_seconds > 1000


def test_idle_blind_off_and_dead_are_told_apart():
    monitor = Monitor(baselines=[baseline()])
    monitor.report(heartbeat(), 1)
    feed(monitor, traffic(10), 1)
    assert monitor.read(11).taps[0].state == "active"
    monitor.report(heartbeat(), 400)
    assert (state(monitor, 400)[0], monitor.read(400).taps[0].state) == ("idle", "idle")
    for now in (401, 800):
        monitor.report(heartbeat(requests=now), now)
    assert state(monitor, 800) == ("blind", "The engine serves requests, but no usable samples arrive.")
    monitor.report(heartbeat(800, "off", "faults"), 801)
    assert state(monitor, 801) == ("blind", "The tap is off (faults).")
    assert (state(monitor, 900)[0], monitor.read(900).taps[0].state) == ("blind", "dead")
    assert not monitor.read(9000).taps


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("non_finite", lambda seen: {"states": seen.states * np.float32("nan")}),
        ("non_finite", lambda seen: {"states": seen.states * np.float32(1e30)}),
        ("non_finite", lambda seen: {"entropies": seen.entropies * np.float32("inf")}),
        ("zero", lambda seen: {"states": seen.states * np.float32([[1], [0]])}),
        ("shape", lambda seen: {"states": seen.states[:, :, :5]}),
        ("shape", lambda seen: {"entropies": seen.entropies[:0]}),
        ("dtype", lambda seen: {"states": seen.states.astype(np.float64)}),
        ("range", lambda seen: {"entropies": -seen.entropies}),
        ("text", lambda seen: {"request_id": "x" * 257}),
        ("layout", lambda seen: {"layout": Layout((1, 4), 96)}),
    ],
)
def test_an_invalid_observation_is_counted_and_never_touches_the_statistics(reason, spoil):
    clean, dirty = Monitor(baselines=[baseline()]), Monitor(baselines=[baseline()])
    for index, seen in enumerate(traffic(300)):
        clean.observe([seen], index)
        dirty.observe([seen, replace(seen, **spoil(seen))], index)
    assert dirty.read(300).streams == clean.read(300).streams
    assert [(found.reason, found.count) for found in dirty.read(300).rejected] == [(reason, 300)]


@pytest.mark.parametrize(
    ("fields", "difference"),
    [
        ({"stream": Stream("other")}, "for the model 'model', not 'other'"),
        ({"stream": replace(STREAM, adapter="sql")}, "for the adapter '', not 'sql'"),
        ({"layout": Layout((1, 4), 96)}, "layers (2, 4), not (1, 4)"),
    ],
)
def test_a_baseline_for_something_else_is_refused_with_the_difference_named(fields, difference):
    monitor = Monitor(baselines=[baseline()])
    assert not feed(monitor, traffic(50, new_share=1, **fields), 1000)
    found, cause = state(monitor, 1050, fields.get("stream", STREAM))
    assert found == "mismatch" and difference in cause


def test_a_new_revision_is_compared_with_the_old_baseline_learns_its_own_and_retires_the_old():
    monitor, revised = Monitor(MonitorSettings(learn_requests=300)), replace(STREAM, revision="r2")
    feed(monitor, traffic(300))
    feed(monitor, traffic(100, seed=2, stream=revised), 300)
    assert state(monitor, 400, revised) == ("new_revision", "It is compared with the baseline of r1-bfloat16.")
    feed(monitor, traffic(200, seed=3, stream=revised), 400)
    monitor.tick(1000)
    assert [found.baseline.stream for found in monitor.read(1000).streams] == [STREAM, revised]
    feed(monitor, traffic(1, seed=4, stream=revised), 4000)
    monitor.tick(4000)
    assert [found.baseline.stream for found in monitor.read(4000).streams] == [revised]


def test_a_changed_adapter_mix_is_no_finding():
    monitor, tuned = Monitor(MonitorSettings(learn_requests=300)), replace(STREAM, adapter="sql")
    feed(monitor, traffic(300))
    assert not feed(monitor, traffic(200, seed=2, new_share=1, stream=tuned), 300)
    assert state(monitor, 500, tuned)[0] == "learning"


def test_streams_sources_and_rejection_labels_are_bounded():
    monitor = Monitor(MonitorSettings(max_streams=2, max_sources=3))
    for index in range(400):
        monitor.observe(traffic(1, stream=Stream(f"model-{index}")), 0)
        monitor.report(heartbeat(pod=f"pod-{index}"), 0)
    reading = monitor.read(0)
    assert (len(reading.streams), len(reading.taps)) == (2, 3)
    assert len(reading.rejected) <= 258
    assert sum(found.count for found in reading.rejected if found.reason == "too_many_streams") == 398
    monitor.observe(traffic(1), 1000)
    assert STREAM in [found.stream for found in monitor.read(1000).streams], "a silent stream makes room"


def test_one_lost_request_before_a_lull_is_idle_and_canaries_do_not_hide_lost_traffic():
    monitor = Monitor(baselines=[baseline()])
    for now in (0, 400):
        monitor.report(heartbeat(requests=1), now)
    assert monitor.read(400).taps[0].state == "idle"
    for now in range(500, 1000, 100):
        monitor.report(heartbeat(requests=now), now)
        monitor.observe(canary_round(), now)
    assert monitor.read(900).taps[0].state == "blind"


def test_traffic_that_thins_out_is_not_enough_data_again():
    monitor = Monitor(baselines=[baseline()])
    feed(monitor, traffic(200))
    feed(monitor, traffic(20, seed=2), 200, rate=1 / 200)
    assert state(monitor, 4000)[0] == "not_enough_data"


def test_one_odd_sample_after_a_lull_does_not_restart_learning_but_a_minute_of_them_does():
    monitor, other = Monitor(MonitorSettings(learn_requests=300)), Layout((1, 4), 96)
    feed(monitor, traffic(150))
    feed(monitor, traffic(1, layout=other) + traffic(30, seed=2), 1000)
    assert monitor.read(1031).streams[0].learned == pytest.approx(180 / 300)
    feed(monitor, traffic(91, layout=other), 1100)
    assert monitor.read(1200).streams[0].learned == pytest.approx(30 / 300)


def test_a_revision_that_differs_gets_no_baseline_of_its_own_until_that_is_accepted():
    monitor, revised = Monitor(MonitorSettings(learn_requests=300)), replace(STREAM, revision="r2")
    feed(monitor, canary_round() + traffic(300))
    feed(monitor, canary_round(0.5, revised) + traffic(400, seed=2, stream=revised), 300, rate=100)
    assert feed(monitor, canary_round(0.5, revised), 620) == [("model", "alert")]
    assert not monitor.tick(700)
    assert not feed(monitor, canary_round(0.5, revised) + traffic(10, seed=3, stream=revised), 40_000)
    reading = monitor.read(40_100)
    assert reading.streams[-1].phase == "probation"
    monitor.accept(reading.incidents[-1].id)
    monitor.tick(40_100)
    assert monitor.read(40_100).streams[-1].baseline.stream == revised
    assert not [event for event in feed(monitor, canary_round(0.5, revised), 40_200) if event[1] != "quiet"]


def test_a_long_lesson_gives_notices_meanwhile_and_never_an_alert():
    monitor = Monitor(MonitorSettings(learn_requests=1000, learn_for=86_400))
    feed(monitor, traffic(200))
    events = feed(monitor, traffic(1500, seed=2, new_share=0.3), 200)
    assert ("traffic", "notice") in events and "alert" not in {level for _, level in events}
    assert state(monitor, 1700) == ("learning", "20% of a baseline; a provisional one gives notices meanwhile.")


def test_a_smoke_test_a_day_before_the_traffic_does_not_shorten_the_lesson():
    monitor = Monitor(MonitorSettings(learn_requests=400, learn_for=86_400))
    feed(monitor, traffic(1))
    feed(monitor, traffic(600, seed=2), 90_000)
    assert monitor.read(90_600).streams[0].learned == 0.5
