"""The kind `attack`, labels, and rejected incidents as signatures."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import pytest

from latentwatch.drift.fitting import build_baseline
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.monitor.store import StateDir
from latentwatch.settings import MonitorSettings
from tests.support.marked import apps_baseline, requests
from tests.support.monitors import quick_fits
from tests.support.signed import signatures, with_every
from tests.support.synthetic import STREAM, events_of

ENCODED = (0.05, "shop", "encoded")


@pytest.fixture(autouse=True)
def _strict():
    with quick_fits(), patch("latentwatch.monitor.activity.Activity.note_fault", side_effect=AssertionError):
        yield


def watching(baseline=None, **options):
    return Monitor(MonitorSettings(alert_after=10), [baseline or apps_baseline()], signatures=[signatures()], **options)


def learning(count=600):
    return Monitor(MonitorSettings(learn_requests=count, alert_after=10), signatures=[signatures()])


def attacks(count, seed=9, app="shop"):
    return requests(count, seed, (1, app, "encoded"))


def told(events):
    return [(event.kind, event.level, event.label) for event in events]


def app_id(name):
    (event, *_) = events_of(watching(), requests(200, 5, (0.2, name, "encoded")))
    return event.app


def test_one_request_in_a_thousand_is_a_notice_by_the_fifth_and_then_an_alert():
    monitor = watching()
    notice, alert = events_of(monitor, with_every(1000, requests(9000, 1), attacks(9)))
    assert told([notice, alert]) == [("attack", "notice", "encoded"), ("attack", "alert", "encoded")]
    assert notice.request_index < 5000 and notice.app == app_id("shop") != app_id("chat")
    assert alert.explanation.share == pytest.approx(0.001, rel=0.3) and "0.1%" in alert.explanation.summary
    assert all(identity.startswith("encoded") for identity in alert.explanation.request_ids)
    assert alert.explanation.onset == 999


def test_a_common_attack_is_one_incident_that_ends_soon_after_it_does():
    events = events_of(watching(), requests(1000, 1, ENCODED) + requests(1500, 2))
    assert told(events) == [("attack", level, "encoded") for level in ("notice", "alert", "quiet")]
    assert events[-1].request_index > 1000


def test_events_do_not_depend_on_how_the_stream_is_cut_up():
    sent, monitor = requests(600, 1, ENCODED, (0.05, "chat", "flooded")), watching()
    pieces = [event for start in range(0, 600, 7) for event in events_of(monitor, sent[start : start + 7], start)]
    whole = events_of(watching(), sent)
    assert {event.label for event in whole} == {"encoded", "flooded"}
    assert [(one.request_index, one.level, one.label) for one in pieces] == [
        (one.request_index, one.level, one.label) for one in whole
    ]


def test_one_burst_gives_a_notice_and_no_alert():
    events = events_of(watching(), requests(200, 1) + attacks(40) + requests(600, 2), rate=100)
    assert [event.level for event in events if event.kind == "attack"] == ["notice"]


def test_the_same_request_again_and_again_is_no_evidence():
    assert not events_of(watching(), with_every(1100, requests(9000, 1), attacks(1) * 9))


@pytest.mark.parametrize("usual", [0.02, 0.2])
def test_an_app_in_whose_baseline_a_shape_is_usual_stays_quiet_and_the_others_do_not(usual):
    coding = (usual, "shop", "encoded")
    healthy = requests(1500, 0, coding)
    monitor = watching(build_baseline(lambda: healthy))
    assert not events_of(monitor, requests(3000, 1, coding))
    events = events_of(monitor, requests(600, 2, coding, (0.03, "chat", "encoded")), 3000)
    assert {(event.kind, event.app) for event in events} == {("attack", app_id("chat"))}


def test_it_alerts_while_learning_and_the_baseline_is_learned_without_the_attack():
    monitor = learning(900)
    events = events_of(monitor, requests(300, 1) + requests(500, 2, ENCODED))
    assert told(events) == [("attack", "notice", "encoded"), ("attack", "alert", "encoded")]
    (stream,) = monitor.read(800).streams
    assert not stream.baseline and stream.state == "drifting" and stream.left_out >= 15
    assert not events_of(monitor, requests(300, 3, ENCODED), 800)
    (baseline,) = monitor.baselines()
    assert [one.level for one in monitor.read(1100).incidents] == ["alert"]
    unaided = events_of(Monitor(baselines=[baseline]), requests(400, 4, ENCODED))
    assert unaided and unaided[0].kind == "traffic"


def test_while_learning_an_app_that_is_full_of_a_shape_stays_quiet_however_small_it_is():
    monitor = learning(2000)
    coding = ((0.03, "coder", "encoded"), (0.07, "coder", ""))
    assert not events_of(monitor, requests(1800, 1, *coding))
    assert monitor.read(1800).streams[0].left_out == 0


def test_requests_without_marks_are_watched_as_one_app():
    unmarked = [replace(seen, marks=()) for seen in requests(200, 1) + requests(300, 2, ENCODED)]
    assert {(event.kind, event.app) for event in events_of(learning(), unmarked)} == {("attack", "")}


def test_a_sender_of_only_attacks_cannot_hide_behind_a_prompt_of_its_own():
    events = events_of(watching(), with_every(200, requests(3000, 1), attacks(15, app="stranger")))
    assert ("attack", "alert", "encoded") in told(events)


def test_accepting_makes_that_rate_usual_in_that_app_and_undo_takes_it_back():
    monitor = watching()
    (*_, alert) = events_of(monitor, requests(1000, 1, ENCODED))
    monitor.accept(alert.incident)
    assert [event.end_reason for event in monitor.tick(1000)] == ["accepted"]
    assert not events_of(monitor, requests(1500, 2, ENCODED), 1000)
    assert ("attack", "notice", "flooded") in told(
        events_of(monitor, requests(200, 3, (0.05, "shop", "flooded")), 2500)
    )
    monitor.undo(alert.incident)
    assert ("attack", "notice", "encoded") in told(events_of(monitor, requests(300, 4, ENCODED), 2700))


def test_an_alert_outlives_a_restart_and_then_ends(tmp_path):
    with closing(StateDir(tmp_path)) as state:
        (*_, alert) = events_of(watching(state=state), requests(600, 1, ENCODED))
    with closing(StateDir(tmp_path)) as state:
        monitor = watching(state=state)
        assert not events_of(monitor, requests(600, 2, ENCODED), 600)
        (end,) = events_of(monitor, requests(2000, 3), 1200)
    assert (alert.level, end.incident, end.end_reason) == ("alert", alert.incident, "recovered")


def test_an_alert_whose_signatures_are_gone_shows_as_unwatched_and_then_ends(tmp_path):
    with closing(StateDir(tmp_path)) as state:
        events_of(watching(state=state), requests(600, 1, ENCODED))
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(baselines=[apps_baseline()], state=state)
        assert not monitor.tick(600)
        assert [one.level for one in monitor.read(600).incidents] == ["alert"]
        assert "signatures" in monitor.read(600).streams[0].unwatched
        events = events_of(monitor, requests(200, 2), 600, rate=0.02)
    assert [(event.kind, event.end_reason) for event in events] == [("attack", "not_watched")]


def test_signatures_for_another_model_are_not_used_and_that_shows():
    monitor = Monitor(baselines=[apps_baseline()], signatures=[replace(signatures(), model="other")])
    assert {event.kind for event in events_of(monitor, requests(400, 1, ENCODED))} <= {"traffic", "mix"}
    assert "'other'" in monitor.read(400).streams[0].unwatched["signatures"]
    monitor.use_signatures([replace(signatures(), revision=STREAM.revision.replace("bfloat16", "float32"))])
    assert "attack" in {event.kind for event in events_of(monitor, requests(400, 2, (0.05, "chat", "flooded")), 400)}
    assert not monitor.read(800).streams[0].unwatched


@pytest.mark.parametrize(
    ("change", "label"),
    [((0.1, "shop", "law"), "law"), ((0.1, "chat", "maths"), "maths"), ((0.1, "shop", "opera"), "unknown")],
)
def test_a_new_topic_is_no_attack_and_has_the_nearest_label(change, label):
    events = events_of(watching(), requests(900, 1, change))
    assert told(events)[-1] == ("traffic", "alert", label) and "attack" not in {event.kind for event in events}


def test_a_flood_of_one_request_is_labelled_by_that_request():
    events = events_of(watching(), with_every(2, requests(1200, 1), attacks(1) * 600))
    assert ("flood", "notice", "encoded") in told(events)


@pytest.mark.parametrize(
    ("change", "kind"),
    [((0.1, "shop", "opera"), "attack"), (ENCODED, "attack"), ((0.1, "agent", ""), "traffic")],
    ids=["cluster", "shape", "app"],
)
def test_a_rejected_incident_that_returns_has_its_name_within_five_requests(tmp_path, change, kind):
    with closing(StateDir(tmp_path)) as state:
        monitor = watching(state=state)
        (*_, alert) = events_of(monitor, requests(900, 1, change))
        assert "'that scraper'" in monitor.reject_incident(alert.incident, "that scraper")
        events = events_of(monitor, requests(300, 2, change) + requests(2000, 3), 900)
        assert [(event.incident, event.label) for event in events] == [(alert.incident, alert.label)]
    with closing(StateDir(tmp_path)) as state:
        sent = requests(600, 4, (0.02, *change[1:]))
        (first, *_) = events_of(watching(state=state), sent, 3200)
    assert (first.kind, first.label) == (kind, "that scraper")
    assert sum(seen.request_id.startswith(change[2] or change[1]) for seen in sent[: first.request_index + 1]) <= 5


@pytest.mark.parametrize("name", ["x" * 64, "two\nlines", " padded"])
def test_a_name_that_could_not_be_a_label_is_refused(name):
    monitor = watching()
    (notice, *_) = events_of(monitor, requests(200, 1, ENCODED))
    with pytest.raises(InputError, match="printable"):
        monitor.reject_incident(notice.incident, name)
    assert not monitor.baselines()[0].decisions
