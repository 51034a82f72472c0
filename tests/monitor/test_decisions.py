"""Incidents are followed one by one, and so are decisions about them."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from latentwatch.errors import InputError
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.marked import apps_baseline, requests
from tests.support.programs import wait_for, web_server
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM, canary_round, fleet, traffic
from tests.support.watched import Watched, store_apps, subject

LAW, MATHS = (0.15, "shop", "law"), (0.15, "chat", "maths")
NEW_APP, EDIT = (0.2, "agent", ""), (0.3, "chat", "edited")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("latentwatch.server.app.RELOAD_SECONDS", 0.1)
    yield


@pytest.fixture
def watched(tmp_path):
    store_apps(tmp_path)
    found = Watched(tmp_path)
    with found.process:
        yield found


def test_of_several_incidents_accept_ends_one_and_undo_brings_it_back(watched):
    changes = (LAW, MATHS, NEW_APP)
    watched.send(600, *changes)
    before = watched.open()
    assert {name: one.level for name, one in before.items()} == dict.fromkeys(("law", "maths", "agent"), "alert")
    assert len({one.id for one in before.values()}) == len({one.app for one in before.values()}) == 3

    watched.monitor.accept(before["law"].id)
    watched.send(400, *changes)
    assert {one.id for one in watched.open().values()} == {before["maths"].id, before["agent"].id}
    assert watched.incident(before["law"].id).end_reason == "accepted"

    watched.monitor.undo(before["law"].id)
    watched.send(200, *changes)
    assert {subject(one.explanation.request_ids) for one in watched.reading.incidents if not one.ended} == set(before)
    with pytest.raises(InputError, match="There is no decision"):
        watched.monitor.undo(before["law"].id)


def test_accepting_one_topic_leaves_another_in_the_same_app(watched):
    changes = (LAW, (0.1, "shop", "maths"))
    watched.send(600, *changes)
    watched.monitor.accept(watched.open()["law"].id)
    watched.send(400, *changes)
    assert {name: one.level for name, one in watched.open().items()} == {"maths": "alert"}


@pytest.mark.parametrize(
    ("change", "kind"), [(LAW, "traffic"), (NEW_APP, "traffic"), (EDIT, "prompt")], ids=["topic", "new-app", "prompt"]
)
def test_what_was_accepted_stays_normal_after_a_restart(watched, change, kind):
    watched.send(300, change)
    (incident,) = watched.open().values()
    assert incident.kind == kind
    watched.monitor.accept(incident.id)
    watched.restart()
    watched.send(600, change)
    assert not watched.open()
    assert watched.stream.state == "watching"


def test_an_accepted_flood_is_the_usual_repetition(watched):
    def flooded(seed):
        return [seen for other in requests(200, seed) for seen in (repeated, other)]

    (repeated,) = requests(1, 99)
    watched.feed(flooded(1))
    (incident,) = watched.open(["flood"]).values()
    watched.monitor.accept(incident.id)
    watched.restart()
    watched.feed(flooded(2))
    assert not watched.open(["flood"])


def test_an_accepted_profile_moves_the_bands(watched):
    def surer(seed):
        return [
            replace(seen, entropies=seen.entropies * np.float32(0.1)) for seen in requests(500, seed, apps=["shop"])
        ]

    watched.feed(surer(1))
    watched.monitor.accept(watched.open(["profile"])["profile"].id)
    watched.restart()
    watched.feed(surer(2))
    assert not watched.open(["profile"])


def test_an_accepted_model_is_the_canaries_reference_until_that_is_undone(watched):
    watched.feed(canary_round(0.5))
    identity = watched.open(["model"])["model"].id
    watched.monitor.accept(identity)
    assert watched.incident(identity).end_reason == "accepted"
    watched.restart()
    watched.feed(canary_round(0.5))
    assert not watched.open(["model"])
    watched.monitor.undo(identity)
    watched.feed(canary_round(0.5))
    assert watched.open(["model"])


def test_an_odd_pod_and_an_unknown_incident_cannot_be_accepted(watched):
    pods = [f"pod-{number}" for number in range(4)]
    odd = fleet(1600, pods, {"pod-0": 0.4}, seed=1)
    usual = zip(requests(1600, 1), traffic(1600, 1), odd, strict=True)
    watched.feed(
        [replace(one, states=one.states + (on.states - off.states), source=on.source) for one, off, on in usual]
    )
    (incident,) = watched.open(["pod"]).values()
    with pytest.raises(InputError, match="A pod that differs"):
        watched.monitor.accept(incident.id)
    with pytest.raises(InputError, match="There is no incident"):
        watched.monitor.accept("0")
    assert watched.open(["pod"]) and not watched.reading.actions


@pytest.mark.parametrize("change", [LAW, NEW_APP], ids=["topic", "new-app"])
def test_rejected_requests_stay_out_of_every_later_baseline(watched, change):
    watched.send(300, change)
    ((name, incident),) = watched.open().items()
    watched.send(1000)
    assert not watched.open()
    watched.monitor.reject_incident(incident.id)
    watched.relearn()
    watched.restart()
    (sentence,) = watched.monitor.left_out(STREAM)
    assert incident.id in sentence

    # So few that no incident opens, and only the rejection can keep them out.
    rare = (0.015 if change == NEW_APP else 0.005, *change[1:])
    watched.monitor.relearn()
    watched.feed(sent := requests(590, 7, rare))
    assert watched.stream.left_out >= 0.6 * sum(seen.request_id.startswith(name) for seen in sent) > 0
    watched.relearn(change)
    watched.send(300, change)
    assert watched.open(["traffic", "attack"])[name].label in (f"rejected {incident.id}", "new app")


def test_an_open_incident_outlives_a_relearn_and_an_accepted_one_enters_it(watched):
    watched.send(600, LAW, MATHS)
    before = watched.open()
    watched.monitor.accept(before["maths"].id)
    assert watched.relearn(LAW, MATHS) > 50
    watched.send(500, LAW, MATHS)
    assert watched.open()["law"].id == before["law"].id and "maths" not in watched.open()


def test_what_is_accepted_late_in_a_relearn_stays_accepted(watched):
    watched.send(300, LAW)
    first = watched.stream.baseline.id
    watched.monitor.relearn()
    watched.send(650, LAW)
    assert watched.stream.baseline.id == first
    watched.monitor.accept(watched.open()["law"].id)
    watched.send(500, LAW)
    assert watched.stream.baseline.id != first and "law" not in watched.open()


def test_an_edited_app_that_is_not_accepted_is_carried_over_a_relearn(watched):
    every_request = (0.5, "chat", "edited")
    watched.send(200, every_request, apps=["shop"])
    incident = watched.open()["edited"]
    watched.monitor.rename(incident.app, "companion")
    (before,) = (one for one in apps_baseline().apps if one.app.id == incident.app)
    watched.relearn(every_request, apps=["shop"])
    (after,) = (one for one in watched.monitor.baselines()[0].apps if one.app.id == incident.app)
    assert (after.app, after.reference.space.id) == (before.app, before.reference.space.id)
    watched.send(200, every_request, apps=["shop"])
    assert (watched.open()["edited"].id, watched.open()["edited"].app_name) == (incident.id, "companion")


def test_a_name_is_checked_and_survives_a_restart(watched):
    first, second = (one.app.id for one in apps_baseline().apps)
    watched.monitor.rename(first, "shop")
    for app, name in [(second, "shop"), (second, first), (second, "a\x1bb"), (second, "x" * 64), ("none", "other")]:
        with pytest.raises(InputError):
            watched.monitor.rename(app, name)
    watched.restart()
    assert [one.name for one in watched.stream.apps[:2]] == ["shop", second]
    watched.monitor.rename(first, "")
    assert watched.stream.apps[0].name == first


def test_decisions_about_a_given_baseline_are_kept_in_the_state_folder_and_outlast_it(tmp_path):
    watched = Watched(tmp_path, [given := apps_baseline()])
    with watched.process:
        watched.send(300, LAW)
        watched.monitor.accept(watched.open()["law"].id)
        watched.restart()
        watched.monitor.use_baselines([given])
        watched.send(300, LAW)
        assert not watched.open() and not given.decisions
        watched.monitor.use_baselines([replace(given, info=replace(given.info, id="another"))])
        watched.send(300, LAW, MATHS)
        assert list(watched.open()) == ["maths"]


@contextmanager
def replicas(folder, through):
    for name in ("learner", "follower"):
        (folder / name).mkdir()
    with web_server() as (url, _):
        store_apps(folder / ("shared" if through == "folder" else "learner/state"))
        own = following = {"shared_dir": folder / "shared"}
        if through == "url":
            own, following = {"publish": f"{url}/b"}, {"baseline": f"{url}/b", "wait_for_baseline": True}
        with serving(folder / "learner", **own) as learner, serving(folder / "follower", **following) as follower:
            wait_for(lambda: follower.total("baseline_info") or follower.send(requests(1, 9)) is None)
            yield learner, follower


@pytest.mark.parametrize("through", ["folder", "url"])
def test_decisions_and_names_reach_a_follower_and_end_its_own_incidents(short_dir, through):
    def incidents(pod):
        found = (one for one in pod.server.ingest.reading.incidents if one.kind in ("traffic", "prompt"))
        return {subject(one.explanation.request_ids): one for one in found}

    def accept(pod, name):
        pod.client.stub.Decide(
            pb.DecideRequest(incident=incidents(pod)[name].id, verdict=pb.VERDICT_ACCEPT), timeout=30
        )

    with replicas(short_dir, through) as (learner, follower):
        for seed, pod in enumerate((learner, follower), 1):
            pod.send(requests(700, seed, LAW, NEW_APP, EDIT, (0.1, "shop", "maths")))
        with pytest.raises(Exception, match="follows a learner"):
            accept(follower, "law")
        for name in ("law", "agent", "edited"):
            accept(learner, name)
        learner.client.stub.RenameApp(pb.RenameAppRequest(app=incidents(learner)["law"].app, name="shop"), timeout=30)
        wait_for(lambda: incidents(follower)["maths"].app_name == "shop")
        ends = {name: one.end_reason for name, one in incidents(follower).items()}
    assert ends == {"law": "accepted", "agent": "accepted", "edited": "accepted", "maths": ""}


def test_history_holds_peak_duration_reason_and_every_action_across_restarts(watched):
    watched.send(400, LAW)
    identity = watched.open()["law"].id
    watched.restart()
    watched.send(2000)
    watched.monitor.reject_incident(identity)
    watched.monitor.undo(identity)
    watched.monitor.accept(identity)
    watched.monitor.rename(watched.stream.apps[0].id, "first")
    watched.monitor.relearn()
    watched.monitor.rollback()
    watched.restart()
    past = watched.incident(identity)
    assert (past.level, past.peak_level, past.end_reason, past.rejected) == ("quiet", "alert", "recovered", False)
    assert 0.1 < past.peak_share < 0.25 and past.since < 150 and 400 < past.ended < 2400
    assert [step.what for step in past.history] == ["notice", "alert", "recovered", "rejected", "undone", "accepted"]
    assert [one.what for one in watched.reading.actions] == [
        "reject",
        "undo",
        "accept",
        "rename",
        "relearn",
        "rollback",
    ]


def test_history_is_bounded_and_lets_notices_go_before_alerts(watched, monkeypatch):
    monkeypatch.setattr("latentwatch.incidents.history.MAX_PAST", 6)
    monkeypatch.setattr("latentwatch.incidents.history.MAX_ACTIONS", 4)
    for turn in range(10):
        for _ in range(1 if turn else 5):  # only the first lasts long enough for an alert
            watched.feed(canary_round(0.5))
        watched.feed(canary_round() * 2)
        watched.monitor.rename(watched.stream.apps[0].id, f"name-{turn}")
    watched.restart()
    assert [one.peak_level for one in watched.reading.incidents] == ["alert", *["notice"] * 5]
    assert [one.detail[-7:-1] for one in watched.reading.actions] == [f"name-{turn}" for turn in range(6, 10)]
