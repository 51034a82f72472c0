"""The kind `attack`, labels, and rejected incidents as signatures."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import pytest

from latentwatch.baseline.fitting import build_baseline
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from tests.support.marked import apps_baseline, requests
from tests.support.signed import signatures, with_every
from tests.support.synthetic import STREAM, baseline, events_of, traffic

ENCODED = (0.05, "shop", "encoded")


def watching(given=None, **options):
    return Monitor(MonitorSettings(alert_after=10), [given or apps_baseline()], signatures=[signatures()], **options)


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
    assert alert.explanation.share == pytest.approx(0.001, rel=0.3)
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
    monitor = learning(1200)
    events = events_of(monitor, requests(600, 1) + requests(500, 2, ENCODED))
    assert told(events) == [("attack", "notice", "encoded"), ("attack", "alert", "encoded")]
    (stream,) = monitor.read(1100).streams
    assert not stream.baseline and stream.state == "drifting" and stream.left_out >= 15
    assert not events_of(monitor, requests(300, 3, ENCODED), 1100)
    (baseline,) = monitor.baselines()
    assert [one.level for one in monitor.read(1400).incidents] == ["alert"]
    unaided = events_of(Monitor(baselines=[baseline]), requests(1200, 4, ENCODED))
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


def test_an_alert_says_when_it_was_last_seen_and_keeps_its_score_after_a_restart(tmp_path):
    attack = requests(300, 1, ENCODED)
    with closing(StateDir(tmp_path)) as state:
        events_of(monitor := watching(state=state), attack + requests(150, 2))
        (found,) = (one for one in monitor.read(450).incidents if one.kind == "attack")
    last = max(place for place, seen in enumerate(attack) if seen.request_id.startswith("encoded"))
    assert (found.level, found.explanation.last_seen) == ("alert", last)
    with closing(StateDir(tmp_path)) as state:
        events_of(monitor := watching(state=state), requests(10, 3), 450)
        assert max(app.scores.get("attack", 0) for app in monitor.read(460).streams[0].apps) > 1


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


def test_an_accepted_attack_leaves_no_evidence_behind():
    monitor = watching()
    (*_, alert) = events_of(monitor, requests(1000, 1, ENCODED))
    monitor.accept(alert.incident)
    assert monitor.read(1000).streams[0].scores["attack"] < 1
    assert not events_of(monitor, with_every(4, requests(80, 2), attacks(20)) + requests(300, 3, ENCODED), 1000)


def test_after_a_restart_an_alert_ends_when_matches_are_back_at_their_usual_rate(tmp_path):
    coding = (0.02, "shop", "encoded")
    healthy = requests(1500, 0, coding)
    baseline = build_baseline(lambda: healthy)
    with closing(StateDir(tmp_path)) as state:
        (*_, alert) = events_of(watching(baseline, state=state), requests(900, 1, (0.12, "shop", "encoded")))
    with closing(StateDir(tmp_path)) as state:
        events = events_of(watching(baseline, state=state), requests(3000, 2, coding), 900)
    assert (alert.kind, alert.level) == ("attack", "alert")
    assert [(event.incident, event.end_reason) for event in events] == [(alert.incident, "recovered")]


def with_small_app(*kinds):
    healthy = requests(1200, 0, (0.04, "small", ""), *kinds)
    return build_baseline(lambda: healthy)


def test_an_attack_that_is_open_at_a_restart_does_not_become_a_small_apps_usual_rate(tmp_path):
    baseline, usual, attack = with_small_app(), (0.3, "small", ""), (0.1, "small", "encoded")
    with closing(StateDir(tmp_path)) as state:
        events_of(watching(baseline, state=state), requests(300, 1, usual) + requests(300, 2, usual, attack))
    with closing(StateDir(tmp_path)) as state:
        sent = requests(300, 3, usual, attack) + requests(1200, 4, usual) + requests(700, 5, usual, attack)
        events = events_of(watching(baseline, state=state), sent, 600)
    assert [event.level for event in events if event.kind == "attack"] == ["quiet", "notice", "alert"]


def test_a_small_apps_first_requests_are_counted_from_when_a_shape_is_first_looked_for():
    monitor, coding = watching(with_small_app()), ((0.1, "small", "encoded"), (0.2, "small", ""))
    first, *others = signatures().labels
    monitor.use_signatures([replace(signatures(), labels=(replace(first, name="former"), *others))])
    events = events_of(monitor, requests(400, 1, *coding))
    monitor.use_signatures([signatures()])
    events += events_of(monitor, requests(600, 2, *coding), 400)
    assert not [event for event in events if "match the signature" in event.explanation.summary]


def test_a_rejected_cluster_is_never_usual_in_a_small_app():
    monitor, sent = watching(with_small_app()), ((0.1, "small", "opera"), (0.04, "small", ""))
    (*_, alert) = events_of(monitor, requests(600, 2, *sent))
    monitor.reject_incident(alert.incident, "scraper")
    assert ("attack", "alert", "scraper") in told(events_of(watching(*monitor.baselines()), requests(600, 3, *sent)))


def test_a_new_app_is_not_learned_with_its_attack():
    monitor, agent, attack = watching(), (0.3, "agent", ""), (0.05, "agent", "encoded")
    events = events_of(monitor, requests(1200, 1, agent, attack))
    monitor.accept(next(event.incident for event in events if event.label == "new app"))
    events = events_of(watching(*monitor.baselines()), requests(600, 2, agent, attack))
    assert ("attack", "alert", "encoded") in told(events)


def test_rejecting_an_attack_from_a_rare_unknown_app_does_not_end_it():
    monitor = watching()
    (*_, last) = events_of(monitor, with_every(100, requests(1800, 1), attacks(18, app="stranger")))
    assert last.kind == "attack" and last.app.startswith("app-")
    monitor.reject_incident(last.incident, "stranger")
    assert not monitor.tick(1800)


def test_a_shape_whose_label_begins_like_a_rejection_is_still_a_shape(tmp_path):
    first, *others = signatures().labels
    own = replace(signatures(), labels=(replace(first, name="rejected refunds"), *others))
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(baselines=[apps_baseline()], signatures=[own], state=state)
        assert events_of(monitor, requests(300, 1, ENCODED))
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(baselines=[apps_baseline()], state=state)
        assert not monitor.tick(300) and "signatures" in monitor.read(300).streams[0].unwatched


def without_signatures():
    """Gives a monitor, and the id of the cluster that is rejected in its baseline."""
    first = watching()
    (*_, alert) = events_of(first, requests(900, 1, (0.1, "shop", "opera")))
    first.reject_incident(alert.incident, "scraper")
    return Monitor(baselines=first.baselines()), alert.incident


def test_undoing_a_rejection_ends_its_return_even_if_that_was_rejected_too():
    monitor, original = without_signatures()
    (*_, back) = events_of(monitor, requests(300, 2, (0.05, "shop", "opera")), 900)
    monitor.reject_incident(back.incident)
    monitor.undo(original)
    assert [(event.incident, event.level) for event in monitor.tick(1200)] == [(back.incident, "quiet")]


def test_without_signatures_a_rejected_clusters_requests_of_one_length_are_no_copies():
    sent = [replace(seen, prompt_tokens=40) for seen in requests(1000, 2, (0.1, "shop", "opera"))]
    events = events_of(without_signatures()[0], sent)
    assert told(events) == [("attack", "notice", "scraper"), ("attack", "alert", "scraper")]


def test_rejecting_a_notice_again_gives_it_the_new_name():
    monitor = watching()
    (notice,) = events_of(monitor, requests(200, 1, ENCODED), rate=100)
    monitor.reject_incident(notice.incident, "scarper")
    monitor.reject_incident(notice.incident, "scraper")
    assert [one.label for one in monitor.read(2).incidents] == ["scraper"]


def test_an_accepted_rate_that_a_new_baseline_is_too_small_to_show_outlives_a_relearn():
    monitor = learning()
    events_of(monitor, requests(700, 1))
    rare = iter(attacks(40))
    (*_, alert) = events_of(monitor, with_every(250, requests(2500, 2), rare), 700)
    monitor.accept(alert.incident)
    monitor.relearn()
    monitor.tick(3200)
    events = events_of(monitor, with_every(250, requests(3000, 3), rare), 3201)
    assert "attack" not in {event.kind for event in events}


def test_a_rejected_mix_notice_that_is_still_open_does_not_hide_its_requests():
    monitor, leaning = Monitor(baselines=[baseline()]), [0] * 12 + list(range(12))
    (notice,) = events_of(monitor, traffic(200) + traffic(300, seed=2, topics=leaning))
    monitor.reject_incident(notice.incident, "the crawler")
    events = events_of(monitor, traffic(300, seed=3, topics=leaning), 500)
    assert notice.kind == "mix" and told(events)[0] == ("attack", "notice", "the crawler")


def test_a_cluster_of_an_attacks_shape_is_an_attack_though_no_single_request_matches():
    with patch("latentwatch.drift.attack.matching.NEAR", 9):
        monitor = Monitor(MonitorSettings(alert_after=10), [apps_baseline()], signatures=[signatures()])
        events = events_of(monitor, requests(900, 1, (0.1, "shop", "encoded")))
        assert told(events)[-1] == ("attack", "alert", "encoded") and ("traffic", "alert") not in {
            e[:2] for e in told(events)
        }
        assert "unlike the baseline" in events[-1].explanation.summary
        assert told(events_of(monitor, requests(1500, 2), 900)) == [("attack", "quiet", "encoded")]


def test_an_attack_that_entered_the_baseline_and_stopped_is_not_usual():
    learned = requests(1500, 0, (0.1, "shop", "encoded"))
    events = events_of(watching(build_baseline(lambda: learned)), requests(1500, 1) + requests(600, 2, ENCODED))
    assert ("attack", "alert", "encoded") in told(events)


def test_overrides_are_never_usual_beyond_a_little():
    first, *others = signatures().labels
    named = replace(signatures(), labels=(replace(first, name="override"), *others))
    learned = requests(1500, 0, ENCODED)
    monitor = Monitor(MonitorSettings(alert_after=10), [build_baseline(lambda: learned)], signatures=[named])
    assert ("attack", "alert", "override") in told(events_of(monitor, requests(900, 1, ENCODED)))
