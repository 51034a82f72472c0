"""Broken serving moves the traffic's states too. That must not be laid at the users' door."""

from dataclasses import replace

import pytest

from latentwatch.cli import run
from latentwatch.monitor import Monitor
from latentwatch.observation import Source
from latentwatch.views.page.render import incident_page
from tests.support.programs import samples
from tests.support.sidecar import serving
from tests.support.synthetic import baseline, canary_round, events_of, traffic


def cache_round(corrupt, pod="pod-b"):
    found = canary_round(pod=pod)
    cached = replace(found[corrupt], canary="cached_diary", cached_tokens=256)
    return [replace(found[0], canary="diary"), cached, *found]


def play(monitor, minutes, corrupt, shifted, pod="pod-b"):
    """Two minutes at a time: the requests, whose shifted ones pod-b serves, and then a round."""
    events = []
    for minute in minutes[::2]:
        events += events_of(monitor, traffic(120, seed=minute + 1, new_share=0.4 * shifted), 60 * minute)
        events += monitor.observe(cache_round(corrupt, pod), 60 * minute + 120)
    assert not monitor.read(60 * minutes.stop).faults
    return [(event.kind, event.end_reason or event.level) for event in events if event.kind in ("traffic", "model")]


def latest(monitor, kind):
    return [one for one in monitor.read(1e6).incidents if one.kind == kind][-1]


@pytest.fixture
def monitor():
    monitor = Monitor(baselines=[baseline()])
    assert not play(monitor, range(4), False, False)
    return monitor


def test_traffic_that_moved_with_the_cache_points_to_it_and_never_pages(monitor):
    events = play(monitor, range(4, 20), True, True)
    assert events == [("traffic", "notice"), ("model", "notice"), ("model", "alert")]
    cause, moved = latest(monitor, "model"), latest(monitor, "traffic")
    assert (moved.caused_by, moved.label) == (cause.id, "broken serving")
    assert f"{cause.id} (cache)" in moved.explanation.summary and "unlike" not in moved.explanation.summary
    page = incident_page(monitor.read(1200), moved).decode()
    assert f'href="./{cause.id}"' in page and "New traffic" not in page and "incidents reject" not in page
    assert play(monitor, range(20, 50), False, False) == [("model", "recovered"), ("traffic", "recovered")]
    assert latest(monitor, "traffic").caused_by == cause.id


def test_traffic_that_outlasts_the_fault_pages_in_its_own_name(monitor):
    play(monitor, range(4, 12), True, True)
    assert play(monitor, range(12, 24), False, True) == [("model", "recovered"), ("traffic", "alert")]
    moved = latest(monitor, "traffic")
    assert (moved.caused_by, moved.label) == ("", "unknown") and "serving" not in moved.explanation.summary


def test_an_alert_that_came_first_keeps_its_label_and_points_for_as_long_as_that_is_true(monitor):
    play(monitor, range(4, 10), False, True)
    play(monitor, range(10, 14), True, True)
    moved = latest(monitor, "traffic")
    assert (moved.level, moved.label, moved.caused_by) == ("alert", "unknown", latest(monitor, "model").id)
    play(monitor, range(14, 24), False, True)
    assert not latest(monitor, "traffic").caused_by


def test_traffic_that_began_at_another_time_is_not_explained_away(monitor):
    play(monitor, range(4, 20), True, False)
    assert play(monitor, range(20, 30), True, True) == [("traffic", "notice"), ("traffic", "alert")]
    assert not latest(monitor, "traffic").caused_by


def test_nor_is_traffic_on_other_pods(monitor):
    assert ("traffic", "alert") in play(monitor, range(4, 14), True, True, pod="pod-c")
    assert not latest(monitor, "traffic").caused_by


def test_the_terminal_and_the_metrics_point_to_the_cause(short_dir, capsys):
    with serving(short_dir, watching=True) as sidecar:
        with sidecar.server.ingest.monitor() as monitor:
            monitor.observe(cache_round(True), sidecar.server.ingest.reading.time)
        sidecar.send(traffic(200, new_share=0.4, source=Source("pod-b")))
        found = {one["kind"]: one["id"] for one in sidecar.status()["incidents"]}
        assert samples(sidecar.http, "incident_level", kind="traffic", label="broken serving")
        assert run(["incidents", "show", found["traffic"], "--http", sidecar.http]) == 0
        shown = capsys.readouterr().out
        assert f"latentwatch incidents show {found['model']}" in shown and "incidents accept" not in shown
