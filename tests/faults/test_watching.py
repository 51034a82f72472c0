"""The monitor goes on watching, and says so where it cannot."""

import random
import threading
from dataclasses import replace
from pkgutil import resolve_name

import pytest
import yaml
from structlog.testing import capture_logs

from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.observation import Layout, Source
from latentwatch.observation.conversation import ConversationHints
from latentwatch.settings import MonitorSettings
from tests.support.disk import flip_a_bit
from tests.support.monitors import (
    ADAPTER,
    MINUTE,
    POD,
    adapters,
    alerts,
    baseline_for,
    baseline_path,
    sent_heartbeat,
    shifted,
    started,
    store,
    streams,
    traffic_alert,
    wait,
)
from tests.support.programs import RULES, wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, baseline, canary_round, events_of, feed, traffic


def mixed(odd, share, count=1000):
    """Healthy traffic in which that share of the requests are `odd(0)`, `odd(1)` and so on."""
    chooser, numbers = random.Random(0), iter(range(count))
    return [odd(next(numbers)) if chooser.random() < share else seen for seen in traffic(count, seed=7)]


def states_of(running):
    return {found["stream"]["adapter"]: found["state"] for found in running.status()["streams"]}


@pytest.mark.parametrize(
    ("copies", "rate", "share"),
    [(240, 1 / 5, 0.7), (256, 100, 0.7), (256, 100, 1.0)],
    ids=["probe-70%", "retries-70%", "retries-100%"],
)
def test_one_spell_of_repeats_while_learning_does_not_turn_flood_off(copies, rate, share):
    monitor, (repeated, flooding) = Monitor(MonitorSettings(learn_requests=1000)), traffic(2, seed=9)
    feed(monitor, traffic(400))
    feed(monitor, [repeated] * copies, 400, rate)
    now = 400 + copies / rate
    feed(monitor, traffic(700, seed=2), now)
    assert streams(monitor, now + 700)[STREAM].baseline
    assert ("flood", "alert") in feed(monitor, mixed(lambda _: flooding, share), now + 700)


def assert_noticed(requests):
    monitor = Monitor(baselines=[baseline()])
    assert not feed(monitor, traffic(300))
    feed(monitor, requests, 300)
    found = streams(monitor, 300 + len(requests))[STREAM]
    assert found.state == "drifting"
    assert found.findings


def test_seven_new_prompts_in_rotation_are_a_finding():
    prompts = traffic(7, seed=9, new_share=1, source=POD)
    assert_noticed(mixed(lambda number: prompts[number % 7], 0.6))


@pytest.mark.parametrize(
    "tokens_of",
    [lambda number: range(40 + 5 * number), lambda number: [*range(40), *range(1000 + number, 1004 + number)]],
    ids=["grow-by-5", "differ-in-last-4"],
)
def test_new_prompts_that_pass_for_one_conversation_are_a_finding(tokens_of):
    hints, new = ConversationHints(), traffic(1000, seed=9, new_share=1, source=POD)

    def request(number):
        tokens = list(tokens_of(number))
        return replace(new[number], prompt_tokens=len(tokens), conversation=hints.hint(tokens))

    assert_noticed(mixed(request, 0.8))


def test_stuck_ingest_reads_as_blind_until_it_moves_again(short_dir, monkeypatch):
    moving, tick = threading.Event(), Monitor.tick

    def hung(monitor, now):
        moving.wait()
        return tick(monitor, now)

    with serving(short_dir, watching=True) as running:
        running.send([], sent_heartbeat())
        running.send(traffic(200), sent_heartbeat(requests=200))
        assert running.total("stream_state", state="watching") == running.total("tap_info", state="active") == 1
        monkeypatch.setattr("latentwatch.server.ingest.STUCK_AFTER", 1.0, raising=False)
        monkeypatch.setattr(Monitor, "tick", hung)
        try:
            wait_for(lambda: not running.total("stream_state", state="watching"), 5)
            assert running.total("stream_state", state="blind") == running.total("unwatched", cause="stale") == 1
            assert not running.total("tap_info", state="active")
            status = running.status()
            assert [(found["state"], list(found["unwatched"])) for found in status["streams"]] == [("blind", ["stale"])]
            assert [found["state"] != "active" for found in status["taps"]] == [True]
        finally:
            moving.set()
        wait_for(lambda: running.total("stream_state", state="watching"), 10)


def test_a_shipped_rule_reads_what_is_not_watched():
    rules = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
    assert [rule for rule in rules if "alert" in rule and "latentwatch_unwatched" in rule["expr"]]


def test_canary_rounds_that_never_complete_are_reported():
    monitor, readings = Monitor(baselines=[baseline()]), {}
    balanced = [replace(seen, source=Source(f"pod-{place % 3}")) for place, seen in enumerate(canary_round(0.5))]
    for minute in range(0, 22, 2):
        now = minute * MINUTE
        monitor.observe(balanced + traffic(20, seed=minute + 1), now)
        monitor.tick(now)
        readings[minute] = streams(monitor, now)[STREAM]
    assert "canar" in repr(readings[20]).lower(), "no score, finding or cause tells of the canaries"
    assert list(readings[20].unwatched) == ["canaries_incomplete"]
    assert not readings[14].unwatched
    monitor.observe(canary_round(), 21 * MINUTE)
    monitor.tick(21 * MINUTE)
    assert not streams(monitor, 21 * MINUTE)[STREAM].unwatched


def test_the_old_baseline_watches_while_a_new_one_is_learned(tmp_path):
    old = store(tmp_path)
    with started(tmp_path, learn_requests=2000) as monitor:
        feed(monitor, traffic(200))
        monitor.relearn()
        assert ("traffic", "alert") in feed(monitor, shifted(seed=2), 200)
        found = streams(monitor, 800)[STREAM]
        assert (found.state, found.baseline.id) == ("drifting", old)
        assert 0 < found.learned < 1


@pytest.mark.parametrize("accepted", [False, True], ids=["open", "accepted"])
def test_relearn_takes_in_an_incidents_requests_only_once_it_is_accepted(tmp_path, accepted):
    old = store(tmp_path)
    with started(tmp_path) as monitor:
        feed(monitor, shifted())
        monitor.relearn()
        monitor.tick(600)
        assert alerts(monitor, 600) == {"traffic"}
        if accepted:
            monitor.accept(traffic_alert(monitor, 600).id)
        feed(monitor, shifted(seed=2), 600)
        found = streams(monitor, 1200)[STREAM]
        assert found.baseline.id != old and found.learned is None
        feed(monitor, shifted(1000, seed=3), 1200)
        still_open = [found for found in monitor.read(2200).incidents if found.level != "quiet"]
        named = [found.level for found in still_open if "new-" in str(found.explanation.request_ids)]
        assert named == ([] if accepted else ["alert"])


def test_a_damaged_baseline_refuses_only_its_own_stream(tmp_path):
    store(tmp_path)
    store(tmp_path, ADAPTER)
    damaged = flip_a_bit(baseline_path(tmp_path, ADAPTER))
    with started(tmp_path) as monitor:
        feed(monitor, traffic(400, stream=ADAPTER))
        feed(monitor, traffic(200, seed=2), 400)
        wait(monitor, 600, MINUTE)
        found = streams(monitor, 660)
    assert (found[STREAM].state, found[ADAPTER].state) == ("watching", "mismatch")
    assert (found[STREAM].phase, found[ADAPTER].phase) == ("watching", "refused")
    assert (list(found[STREAM].unwatched), list(found[ADAPTER].unwatched)) == ([], ["baseline_damaged"])
    assert baseline_path(tmp_path, ADAPTER).read_bytes() == damaged


def test_a_follower_loads_the_baselines_that_are_whole(short_dir):
    followed = short_dir / "followed"
    store(followed)
    store(followed, ADAPTER)
    flip_a_bit(baseline_path(followed, ADAPTER))
    with serving(short_dir, baseline=str(followed), wait_for_baseline=True) as running:
        running.send(traffic(200) + traffic(10, stream=ADAPTER))
        assert states_of(running) == {"": "watching", "sql": "mismatch"}
        assert (
            running.total("unwatched", cause="baseline_damaged")
            == running.total("unwatched", adapter="sql", cause="baseline_damaged")
            == 1
        )


@pytest.mark.parametrize(
    ("fields", "cause"), [({"stream": ADAPTER}, "baseline_mismatch"), ({"layout": Layout((1, 4), 96)}, "layout")]
)
def test_a_baseline_for_something_else_shows_with_its_cause(short_dir, fields, cause):
    with serving(short_dir, watching=True) as running:
        running.send(traffic(10, **fields))
        assert running.total("stream_state", state="mismatch") == 1
        assert running.total("unwatched", cause=cause) == 1


@pytest.mark.monitor_faults
def test_an_exception_in_one_streams_detectors_touches_no_other():
    monitor = Monitor(baselines=[baseline(), baseline_for(ADAPTER)])
    feed(monitor, traffic(200, stream=ADAPTER))
    poisoned = traffic(600, seed=2, stream=ADAPTER, conversation=["not a number"])  # which validation does not read
    events_of(monitor, [seen for pair in zip(poisoned, shifted(), strict=True) for seen in pair], 200, rate=2)
    assert alerts(monitor, 800) == {"traffic"}
    found = streams(monitor, 800)
    assert found[ADAPTER].state != "watching"
    assert (list(found[STREAM].unwatched), list(found[ADAPTER].unwatched)) == ([], ["fault"])


@pytest.mark.monitor_faults
@pytest.mark.parametrize(
    "step", ["providers.LearnedBaselines.open", "stream.StreamMonitor.admits", "stream.Pipeline.gauges"]
)
def test_an_exception_in_opening_admitting_or_reading_one_stream_touches_no_other(tmp_path, monkeypatch, step):
    def failing_for_the_adapter(self, *arguments):
        stream = getattr(self, "stream", None) or (
            self.router.baseline.info.stream if "gauges" in step else arguments[0]
        )
        if stream == ADAPTER:
            raise MemoryError
        return whole(self, *arguments)

    whole = resolve_name(f"latentwatch.monitor.{step}")
    monkeypatch.setattr(f"latentwatch.monitor.{step}", failing_for_the_adapter)
    store(tmp_path)
    store(tmp_path, ADAPTER)
    with started(tmp_path) as monitor:
        events_of(monitor, traffic(150, stream=ADAPTER) + traffic(150))
        monitor.tick(300)
        found = streams(monitor, 300)
    assert found[STREAM].state == "watching" != found[ADAPTER].state
    assert (list(found[STREAM].unwatched), list(found[ADAPTER].unwatched)) == ([], ["fault"])


def test_the_base_model_is_watched_though_fifty_adapters_came_first(short_dir):
    with serving(short_dir) as running:
        running.send([seen for stream in adapters(50) for seen in traffic(1, stream=stream)])
        running.send(traffic(10))
        assert "" in states_of(running)
        assert len(states_of(running)) == MonitorSettings().max_streams
        assert not running.total("unwatched", adapter="", cause="too_many_streams")


def test_a_stream_that_found_no_room_shows_in_the_reply_and_the_metrics(short_dir):
    with serving(short_dir, max_streams=1) as running:
        running.send(traffic(1) + traffic(1, stream=ADAPTER))
        reply = running.send(traffic(3, seed=2) + traffic(5, stream=ADAPTER))
        assert (reply.accepted, reply.rejected) == (3, 5)
        assert reply.first_rejection
        assert running.total("unwatched", adapter="sql", cause="too_many_streams") == 1


def test_an_adapter_with_an_alert_is_not_the_one_to_make_room(tmp_path):
    store(tmp_path, ADAPTER)
    (quiet,) = adapters(1)
    with started(tmp_path, max_streams=2) as monitor:
        feed(monitor, shifted(stream=ADAPTER))
        feed(monitor, traffic(1, stream=quiet) + traffic(1) + traffic(1, seed=2, stream=quiet), 600)
        assert set(streams(monitor, 603)) == {STREAM, ADAPTER}
        assert alerts(monitor, 603, ADAPTER) == {"traffic"}
        assert [(found.stream, found.cause) for found in monitor.read(603).refused] == [(quiet, "too_many_streams")]


def test_after_a_restart_the_base_model_and_open_alerts_come_first(tmp_path):
    for stream in (STREAM, ADAPTER):
        store(tmp_path, stream, age=10.5)  # neither the oldest nor the newest
    with started(tmp_path) as monitor:
        feed(monitor, shifted(stream=ADAPTER))
    for age, stream in enumerate(adapters(21)):
        store(tmp_path, stream, age)
    with started(tmp_path, max_streams=8) as monitor:
        assert {STREAM, ADAPTER} <= set(streams(monitor, 600))
        assert alerts(monitor, 600, ADAPTER) == {"traffic"}


@pytest.mark.parametrize("kept_as", ["state", "files"])
def test_of_65_followed_baselines_those_in_use_load(short_dir, kept_as):
    followed, stored = short_dir / "followed", [STREAM, *adapters(64)]
    followed.mkdir()
    for number, stream in enumerate(stored):
        if kept_as == "state":
            store(followed, stream)
        else:
            save_baseline(baseline_for(stream), followed / f"{number}.safetensors")
    with serving(short_dir, baseline=str(followed), wait_for_baseline=True) as running:
        running.send([seen for stream in (STREAM, stored[-1], stored[30]) for seen in traffic(150, stream=stream)])
        watching = {adapter for adapter, state in states_of(running).items() if state == "watching"}
        assert watching == {"", stored[-1].adapter, stored[30].adapter}
        assert not running.total("baseline_load_failed")


def test_relearn_and_rollback_are_logged(short_dir):
    store(short_dir / "state")
    with serving(short_dir) as running, capture_logs() as lines:
        running.send(traffic(1))
        with running.server.ingest.monitor() as monitor:
            with pytest.raises(InputError):
                monitor.rollback()
            monitor.relearn()
            monitor.rollback()
        running.send([])
    assert [line["event"] for line in lines if line["event"] in ("relearn", "rollback")] == ["relearn", "rollback"]


def test_after_a_restart_a_relearning_stream_shows_its_progress(short_dir, capsys):
    old = store(short_dir / "state")
    with started(short_dir / "state") as monitor:
        monitor.relearn()
        feed(monitor, traffic(150))
    with serving(short_dir, learn_requests=300) as running:
        running.send([], sent_heartbeat())
        capsys.readouterr()
        run(["status", "--http", running.http])
        assert "50%" in capsys.readouterr().out
        (found,) = running.status()["streams"]
        assert (found["learned"], found["baseline"]["id"]) == (0.5, old)
