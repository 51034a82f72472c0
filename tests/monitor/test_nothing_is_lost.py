"""The ways in which a restart, a rollout, a relearn or a failing disk could lose an alert or a decision."""

import shutil
from dataclasses import replace

import pytest

from latentwatch.apps.routing.router import Router
from latentwatch.baseline.decisions import Decisions
from latentwatch.errors import InputError
from latentwatch.incidents.findings import Ended, Sighting
from latentwatch.incidents.incident import EndReason, Explanation, Kind, Subject
from latentwatch.incidents.tracker import Tracker
from latentwatch.monitor import Monitor, memory
from latentwatch.monitor.readings import MAX_REFUSED
from latentwatch.monitor.stream import StreamMonitor
from latentwatch.settings import MonitorSettings
from latentwatch.util.clock import Clock, Moment
from tests.support.disk import failing
from tests.support.marked import apps_baseline, edited, flooded, requests
from tests.support.monitors import REVISED, adapters, folder_of
from tests.support.synthetic import STREAM, canary_round, renamed, traffic
from tests.support.watched import Watched, store_apps

LAW, MATHS = (0.15, "shop", "law"), (0.15, "chat", "maths")


@pytest.fixture
def watched(tmp_path):
    store_apps(tmp_path / "state")
    found = Watched(tmp_path / "state")
    with found.process:
        yield found


def levels(watched, kinds=("traffic",)):
    return {name: one.level for name, one in watched.open(kinds).items()}


@pytest.mark.parametrize("share", [0.15, 0.5])
@pytest.mark.parametrize("begins", ["before", "after"])
def test_a_topic_in_an_edited_app_alerts_across_a_restart(watched, share, begins):
    watched.feed(edited(requests(700, 1)))
    watched.monitor.accept(next(iter(watched.open(["prompt"]).values())).id)
    mix = [(share, "shop", "law"), (0.5, "chat", "")]
    watched.feed(edited(requests(500, 2, *mix * (begins == "before"))))
    before = watched.open()
    watched.restart()
    watched.feed(edited(requests(1500, 3, *mix)))
    assert levels(watched) == {"law": "alert"}
    assert begins == "after" or watched.open()["law"].id == before["law"].id


def test_an_undo_reaches_the_next_revision_and_its_learning(watched):
    watched.send(400, LAW)
    accepted = watched.open()["law"].id
    watched.monitor.accept(accepted)
    watched.revision = REVISED
    watched.send(400, LAW)
    assert "Learning starts again" in watched.monitor.undo(accepted)
    watched.send(2000, LAW)
    assert watched.stream.baseline.stream == REVISED and levels(watched) == {"law": "alert"}


def test_an_undo_says_so_when_a_later_baseline_has_learned_the_change(watched):
    watched.send(400, LAW)
    accepted = watched.open()["law"].id
    watched.monitor.accept(accepted)
    watched.relearn(LAW)
    assert "may have learned it" in watched.monitor.undo(accepted)


def test_decisions_on_two_revisions_both_outlive_a_restart(watched):
    for watched.revision in (REVISED, STREAM):
        watched.send(400, LAW, MATHS)
    watched.monitor.accept(watched.open()["maths"].id)
    watched.revision = REVISED
    watched.monitor.reject_incident(rejected := watched.open()["law"].id, "fraud")
    watched.restart()
    for watched.revision in (STREAM, REVISED):
        watched.send(200, LAW, MATHS)
        assert list(watched.open()) == ["law"]
    assert watched.incident(rejected).rejected


def test_a_rejection_on_the_old_revision_holds_on_the_new_one(watched):
    watched.send(400, LAW)
    rejected = watched.open()["law"].id
    watched.revision = REVISED
    watched.send(100)
    watched.monitor.reject_incident(rejected, "fraud")
    watched.send(1500)
    assert watched.stream.baseline.stream == REVISED and not watched.open()
    watched.send(300, LAW)
    assert watched.open(["traffic", "attack"])["law"].label == "fraud"


def test_a_rejection_outlives_the_same_baseline_given_with_another_name(tmp_path):
    watched, app = Watched(tmp_path, [apps_baseline()]), apps_baseline().apps[0].app.id
    with watched.process:
        watched.send(400, LAW)
        watched.monitor.reject_incident(rejected := watched.open()["law"].id)
        watched.monitor.use_baselines([renamed(apps_baseline(), {app: "billing"})])
        assert watched.stream.apps[0].name == "billing"
        assert "no longer rejected" in watched.monitor.undo(rejected)


@pytest.mark.parametrize("share", [0.15, 0.3, 0.5], ids=["a-part-of-its-app", "most-of-it", "all-of-it"])
def test_an_alert_goes_on_through_a_rollout(watched, share):
    mix = [(share, "shop", "law"), (0.5, "chat", ""), (0.5 - share, "shop", "")]
    watched.send(400, *mix)
    first = watched.open()["law"]
    watched.revision = REVISED
    watched.send(4500, *mix)
    assert watched.stream.baseline.stream == REVISED and watched.incident(first.id).end_reason == "stream_gone"
    assert (watched.open()["law"].level, watched.open()["law"].continues) == ("alert", first.id)


def test_a_relearn_under_a_model_alert_keeps_the_alert_the_names_and_the_rejections(watched):
    watched.send(400, LAW)
    watched.monitor.reject_incident(watched.open()["law"].id, "fraud")
    watched.monitor.rename(watched.stream.apps[0].id, "billing")
    watched.feed(canary_round(0.5) * 3)
    changed = watched.open(["model"])["model"]
    watched.relearn(LAW)
    watched.restart()
    watched.feed(canary_round(0.5) * 2 + requests(300, 5, LAW))
    assert (watched.incident(changed.id).level, levels(watched)) == ("alert", {"law": "alert"})
    assert "billing" in [app.name for app in watched.stream.apps]
    watched.monitor.accept(changed.id)
    watched.feed(canary_round(0.5) * 2)
    assert not watched.open(["model"])


@pytest.mark.parametrize("share", [0.3, 0.5])
def test_accepting_one_flood_accepts_no_other(watched, share):
    watched.feed(flooded(requests(600, 1), share, "probe"))
    watched.monitor.accept(watched.open(["flood"])["probe"].id)
    watched.feed(flooded(requests(600, 2), share, "probe"))
    assert not watched.open(["flood"])
    watched.feed(flooded(flooded(requests(600, 3), share, "probe")[:599], 0.3, "other"))
    assert levels(watched, ["flood"]) == {"other": "alert"}


def test_accept_undo_and_accept_are_all_recorded(watched):
    watched.send(400, LAW)
    identity, verdicts = watched.open()["law"].id, []
    for command in (watched.monitor.accept, watched.monitor.undo, watched.monitor.accept):
        command(identity)
        verdicts.append(watched.incident(identity).verdict)
    watched.restart()
    assert (
        verdicts == [step.what for step in watched.incident(identity).history[2:]] == ["accepted", "undone", "accepted"]
    )


def test_a_fifth_topic_is_an_incident_of_its_own(watched):
    topics = [(0.06, "shop", name) for name in ("law", "maths", "music", "cars", "birds")]
    for count in range(1, 6):
        watched.send(400, *topics[:count])
    watched.send(400, *topics)
    assert levels(watched) == {name: "alert" for _, _, name in topics}
    watched.monitor.accept(watched.open()["law"].id)
    watched.send(400, *topics)
    assert len(watched.open()) == 4


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_command_that_cannot_be_stored_fails_and_the_last_write_keeps_the_alerts(watched, tmp_path, fault):
    with failing(tmp_path, fault):
        watched.send(400, LAW, MATHS)
        before, monitor = watched.open(), watched.monitor
        commands = (monitor.accept, monitor.reject_incident, lambda _: monitor.rename(before["law"].app, "shop"))
        for command in (*commands, lambda _: monitor.relearn()):
            with pytest.raises(InputError, match="Nothing was changed"):
                command(before["law"].id)
        assert watched.open() == before and not watched.reading.actions and watched.stream.learned is None
    watched.monitor.close()
    watched.restart()
    assert watched.open() == before


def in_a_relearn(watched):
    watched.feed(canary_round() + edited(requests(500, 1, LAW), "chat"))
    watched.monitor.reject_incident(rejected := watched.open()["law"].id, "fraud")
    watched.monitor.relearn()
    watched.feed(canary_round() + edited(requests(300, 2, LAW), "chat"))
    watched.process.close()
    return rejected


@pytest.mark.parametrize("how", ["emptied", "cut", "flipped"])
def test_a_damaged_file_is_kept_and_reported_and_loses_no_decision(watched, tmp_path, how):
    rejected, whole = in_a_relearn(watched), tmp_path / "state"
    files = [path for path in whole.rglob("*.*") if path.is_file() and not path.name.startswith(("learning.l", "repl"))]
    assert len(files) == 11
    for number, path in enumerate(files):
        copy = shutil.copytree(whole, tmp_path / str(number))
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 4 * (how == "flipped")
        data = data[: {"emptied": 0, "cut": len(data) // 2 + 1}.get(how)]
        (copy / path.relative_to(whole)).write_bytes(data)
        with (restarted := Watched(copy)).process:
            restarted.send(60)
            cause = "baseline_damaged" if path.stem == "baseline" else "state_damaged"
            assert cause in restarted.stream.unwatched, path.name
            assert restarted.stream.phase == ("refused" if path.stem == "baseline" else "learning")
            assert "no longer rejected" in restarted.monitor.undo(rejected)
        assert data in [one.read_bytes() for one in copy.rglob(f"{path.name}*")]


def test_the_report_of_a_damaged_file_ends_when_it_is_deleted(watched, tmp_path):
    (folder_of(tmp_path / "state", STREAM) / "incidents.safetensors").write_bytes(b"?")
    watched.restart()
    watched.restart()
    assert "incidents.safetensors.damaged-" in watched.stream.unwatched["state_damaged"]
    next(tmp_path.rglob("*.damaged-*")).unlink()
    watched.send(60)
    assert not watched.stream.unwatched


def test_an_incident_that_supersedes_another_names_it_and_keeps_its_onset():
    tracker, mix, topic = Tracker(STREAM, Clock(), 300), Subject(Kind.MIX), Subject(Kind.TRAFFIC, key="topic")
    tracker.apply([Sighting(mix, Moment(0, 100), Explanation("More of one kind.", onset=90))])
    at = Moment(0, 400)
    tracker.apply([Ended(mix, EndReason.SUPERSEDED, at, topic), Sighting(topic, at, Explanation("New.", onset=330))])
    _, earlier, later = (change.incident for change in tracker.take_changes())
    assert (earlier.superseded_by, later.supersedes, later.explanation.onset) == (later.id, earlier.id, 90)


def test_an_open_incident_says_that_its_requests_have_stopped(tmp_path):
    monitor = Monitor(MonitorSettings(), [apps_baseline()])
    monitor.observe(sent := requests(700, 1, LAW) + requests(300, 2), list(range(len(sent))))
    (found,) = (one for one in monitor.read(1000).incidents if one.kind == "traffic")
    assert (found.level, found.explanation.share) == ("alert", 0) and found.explanation.summary.startswith("None of")


@pytest.mark.parametrize("name", ["(other)", "app-123abc"])
def test_an_app_cannot_be_given_a_name_that_the_monitor_uses(watched, name):
    with pytest.raises(InputError, match="choose another name"):
        watched.monitor.rename(watched.stream.apps[0].id, name)


def test_a_stream_beyond_the_list_of_refusals_is_told_too():
    monitor, streams = Monitor(MonitorSettings(max_streams=1)), adapters(MAX_REFUSED + 2)
    monitor.observe([seen for stream in (STREAM, *streams) for seen in traffic(1, stream=stream)], 0)
    reading = monitor.read(0)
    assert {reading.refusal_of(stream) for stream in streams} == {"too_many_streams"} and not reading.refusal_of(STREAM)


def test_new_apps_count_towards_the_memory_limit():
    layout, other = apps_baseline().info.layout, replace(STREAM, adapter="sql")
    needed = memory.shared_bytes(settings := MonitorSettings(), [layout], learns=False)
    needed += memory.stream_bytes(settings, layout, Router(apps_baseline(), Decisions())) + memory.stream_bytes(
        settings, layout
    )
    for new_apps, refused in (([], []), ([(0.3, "agent", "")], ["memory"])):
        monitor = Monitor(MonitorSettings(memory_limit=needed), [apps_baseline()])
        monitor.observe(requests(100, 1, *new_apps), 0)
        monitor.observe(traffic(1, stream=other), 1)
        assert [one.cause for one in monitor.read(1).refused] == refused


def test_an_idle_stream_is_ticked_once_a_second(monkeypatch):
    monitor, ticks = Monitor(baselines=[apps_baseline()]), []
    monkeypatch.setattr(StreamMonitor, "tick", lambda _, now: ticks.append(now))
    for tenth in range(30):
        monitor.tick(tenth / 10)
    assert ticks == [0, 1, 2]
