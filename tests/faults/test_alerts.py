"""An alert stays while its cause may, and ends with a reason."""

import time
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from latentwatch.baseline.file import serialise_baseline
from latentwatch.monitor import Monitor
from latentwatch.observation import Layout
from tests.support.disk import FAULTS, failing
from tests.support.monitors import (
    ADAPTER,
    DAY,
    HOUR,
    MINUTE,
    POD,
    REVISED,
    alerts,
    baseline_for,
    heartbeat,
    sent_heartbeat,
    shifted,
    started,
    store,
    streams,
    traffic_alert,
    wait,
)
from tests.support.programs import samples, wait_for, web_server
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, baseline, canary_round, feed, traffic

SILENCES = pytest.mark.parametrize(
    ("silence", "taps"), [(11 * MINUTE, ()), (70 * MINUTE, [POD])], ids=["11-minutes", "70-minutes-with-heartbeats"]
)


@SILENCES
def test_a_silent_revision_keeps_its_alert_beside_another(tmp_path, silence, taps):
    store(tmp_path)
    with started(tmp_path) as monitor:
        monitor.report(heartbeat(), 0)
        feed(monitor, shifted())
        assert alerts(monitor, 600) == {"traffic"}
        wait(monitor, 600, silence, every=10, heard=[REVISED], taps=taps)
        assert alerts(monitor, 600 + silence) == {"traffic"}


@SILENCES
def test_a_silent_revision_keeps_its_learning_beside_another(tmp_path, silence, taps):
    with started(tmp_path, learn_requests=2000) as monitor:
        monitor.report(heartbeat(), 0)
        feed(monitor, traffic(200))
        wait(monitor, 200, silence, every=10, heard=[REVISED], taps=taps)
        assert {stream: found.learned for stream, found in streams(monitor, 200 + silence).items()}.get(STREAM) == 0.1


def test_a_revision_without_a_tap_is_closed_after_an_hour_and_can_resume_its_learning(tmp_path):
    with started(tmp_path) as monitor:
        feed(monitor, traffic(149))
        wait(monitor, 200, HOUR + 2 * MINUTE, every=MINUTE, heard=[REVISED])
        assert list(streams(monitor, 3920)) == [REVISED]
        feed(monitor, traffic(1, seed=2), 4000)
        assert streams(monitor, 4000)[STREAM].learned == 0.5


def test_the_alert_of_an_unloaded_adapter_ends_with_the_reason_and_frees_its_slot(tmp_path):
    store(tmp_path)
    store(tmp_path, ADAPTER)
    with started(tmp_path) as monitor:
        monitor.report(heartbeat(), 0)
        feed(monitor, shifted(stream=ADAPTER))
        wait(monitor, 600, 55 * MINUTE, every=10, heard=[STREAM], taps=[POD])
        assert alerts(monitor, 3900, ADAPTER) == {"traffic"}
        events = wait(monitor, 3910, 10 * MINUTE, every=10, heard=[STREAM], taps=[POD])
        assert list(streams(monitor, 4510)) == [STREAM]
        incident = traffic_alert(monitor, 4510, ADAPTER)
    assert (incident.level, incident.end_reason) == ("quiet", "stream_gone")
    ends = [(event.level, event.end_reason) for event in events if event.incident == incident.id]
    assert ends == [("quiet", "stream_gone")]


def test_as_many_other_layers_give_the_canaries_a_new_reference(tmp_path):
    def with_other_layers(change):
        return [replace(seen, layout=Layout((1, 4), 96)) for seen in canary_round(change)]

    with started(tmp_path) as monitor:
        feed(monitor, canary_round())
    with started(tmp_path) as monitor:
        assert not [event for now in range(100, 1000, 120) for event in feed(monitor, with_other_layers(0.5), now)]
        assert feed(monitor, with_other_layers(1.5), 1100) == [("model", "notice")]


def test_silence_shows_though_the_clock_steps_back_an_hour():
    monitor = Monitor(baselines=[baseline()])
    monitor.report(heartbeat(), DAY)
    feed(monitor, traffic(200), DAY)
    stepped = DAY + 200 - HOUR
    wait(monitor, stepped, MINUTE)
    assert streams(monitor, stepped + MINUTE)[STREAM].state == "watching"
    wait(monitor, stepped + MINUTE, 9 * MINUTE)
    reading = monitor.read(stepped + 10 * MINUTE)
    assert (reading.streams[0].state, reading.taps[0].state) == ("blind", "dead")


def test_an_alert_stays_though_the_clock_steps_forward_25_hours(short_dir, monkeypatch):
    date = time.time
    with serving(short_dir, watching=True, alert_after=0) as running:
        running.send(shifted(), sent_heartbeat())
        assert running.total("drift_level", kind="traffic") == 2
        monkeypatch.setattr(time, "time", lambda: date() + 25 * HOUR)
        running.send([])
        assert running.total("drift_level", kind="traffic") == 2
        assert running.total("stream_state", state="drifting") == 1
        assert running.status()["time"] > date() + DAY, "dates follow the clock"


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
def test_learning_ends_though_the_clock_steps_a_year_forward_and_back(tmp_path, restarted):
    def finish(monitor):
        feed(monitor, traffic(600, seed=3), 200)
        assert streams(monitor, 800)[STREAM].learned is None
        assert streams(monitor, 800)[STREAM].baseline.requests == 300

    with started(tmp_path, learn_for=300) as monitor:
        feed(monitor, traffic(100))
        feed(monitor, traffic(100, seed=2), 365 * DAY)
        if not restarted:
            finish(monitor)
    if restarted:
        with started(tmp_path, learn_for=300) as monitor:
            finish(monitor)


def test_a_baseline_url_that_flaps_is_logged_and_resets_no_evidence(short_dir):
    files, levels = [baseline_for(STREAM, age) for age in (0, 1)], []
    with web_server() as (url, bodies), capture_logs() as lines:
        bodies["/baseline"].append(serialise_baseline(files[0]))
        with serving(short_dir, baseline=f"{url}/baseline", alert_after=0) as running:
            for turn in range(1, 7):
                running.send(shifted(150, seed=turn))  # too few for an alert by themselves
                levels.append(running.total("drift_level", kind="traffic"))
                given = files[turn % 2]
                bodies["/baseline"].append(serialise_baseline(given))
                wait_for(lambda given=given: samples(running.http, "baseline_info", baseline_id=given.info.id))
            assert levels[-1] == 2 and levels == sorted(levels)
            assert len([found for found in running.status()["incidents"] if found["kind"] == "traffic"]) == 1
    assert [line["event"] for line in lines].count("baseline_swapped") == 6


@pytest.mark.parametrize("fault", FAULTS)
def test_an_alert_that_could_not_be_written_is_saved_once_the_disk_is_back(tmp_path, fault):
    store(tmp_path)
    with started(tmp_path) as before:
        with failing(tmp_path, fault):
            feed(before, shifted())
            before.tick(600)
        assert alerts(before, 600) == {"traffic"} and before.read(600).write_errors
        wait(before, 600, 30, every=1)
    with started(tmp_path) as after:
        assert alerts(after, 640) == {"traffic"}
        assert traffic_alert(after, 640).id == traffic_alert(before, 630).id
