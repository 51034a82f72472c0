"""Each app is judged by itself, and each change is followed by itself."""

from dataclasses import replace

import numpy as np
import pytest

from latentwatch.apps.app import OTHER_APPS
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.util.clock import DAY
from tests.support.marked import apps_baseline, edited, requests
from tests.support.synthetic import NEW_TOPIC, TOPICS, events_of, feed, traffic


@pytest.fixture
def monitor():
    yield Monitor(MonitorSettings(profile_interval=0), [apps_baseline()])


def incidents(monitor, *kinds):
    reading = monitor.read(0)
    assert not reading.faults
    return [found for found in reading.incidents if found.kind in kinds]


def subjects(incident):
    return {name.partition("-")[0] for name in incident.explanation.request_ids}


def moved(observations, offset, app="shop", **fields):
    return [
        replace(seen, states=seen.states + np.float32(offset), **fields) if seen.request_id.startswith(app) else seen
        for seen in observations
    ]


def test_a_night_with_one_app_raises_nothing(monitor):
    assert not feed(monitor, requests(300, 1) + requests(1500, 2, apps=["shop"]))


def test_an_entropy_collapse_in_one_app_names_that_app(monitor):
    collapsed = [
        replace(seen, entropies=seen.entropies / 100) if seen.request_id.startswith("shop") else seen
        for seen in requests(2400, 1)
    ]
    feed(monitor, collapsed)
    (found,) = incidents(monitor, "profile")
    (drifting,) = (app for app in monitor.read(0).streams[0].apps if app.state == "drifting")
    assert (found.level, found.app, found.explanation.moved[0].signal) == ("alert", drifting.id, "entropy_floor")
    assert drifting.share == pytest.approx(0.5, abs=0.05)


def test_two_changes_in_one_app_are_two_incidents_with_their_own_ids_and_shares(monitor):
    feed(
        monitor, requests(400, 1, (0.2, "shop", "law")) + requests(900, 2, (0.2, "shop", "law"), (0.08, "shop", "odd"))
    )
    law, odd = incidents(monitor, "traffic")
    assert (subjects(law), subjects(odd), law.level, odd.level) == ({"law"}, {"odd"}, "alert", "alert")
    assert law.explanation.onset < 30 and 400 <= odd.explanation.onset < 500
    for found, share in ((law, 0.2), (odd, 0.08)):
        low, high = found.explanation.share_interval
        assert low < share < high < 2 * low


@pytest.mark.parametrize("host", [(0.3, "chat", "edited"), (0.3, "agent", "")], ids=["edited", "new"])
def test_a_change_within_an_edited_or_a_new_app_is_an_incident_of_its_own(monitor, host):
    for start in range(0, 1200, 200):  # a new app is learned between batches
        feed(monitor, requests(200, start, host, apps=["shop"]), start)
    later = requests(1500, 2, host, apps=["shop"])
    inside = [seen for seen in later if not seen.request_id.startswith("shop")][::5]
    odd = {seen: replace(seen, states=seen.states + np.float32(3 * NEW_TOPIC), request_id="odd-") for seen in inside}
    feed(monitor, [odd.get(seen, seen) for seen in later], 1200)
    first, second = incidents(monitor, "traffic", "prompt")
    assert (first.label, first.level) == (("prompt edited", "notice") if host[2] else ("new app", "alert"))
    assert (second.app, second.level, subjects(second)) == (first.app, "alert", {"odd"})


def test_requests_of_an_old_tap_are_still_watched_together(monitor):
    unmarked = [replace(seen, marks=()) for seen in requests(300, 1) + requests(600, 2, (0.2, "shop", "law"))]
    feed(monitor, unmarked)
    (found,) = incidents(monitor, "traffic")
    assert (found.app, found.level, subjects(found)) == (OTHER_APPS, "alert", {"law"})


@pytest.mark.parametrize(
    ("size", "dated", "levels"),
    [(0.2, True, []), (0.15, False, ["notice"]), (0.5, False, ["alert"]), (1.0, True, ["alert"])],
)
def test_a_small_offset_of_a_whole_app_is_quiet_only_where_its_prompt_has_a_date(monitor, size, dated, levels):
    feed(monitor, moved(requests(200, 1), 0, dated=dated) + moved(requests(1400, 2), size * NEW_TOPIC, dated=dated))
    assert [found.level for found in incidents(monitor, "traffic", "mix")][-1:] == levels


def test_a_few_look_alikes_in_a_row_are_a_small_share(monitor):
    burst = moved(requests(6, 2, apps=["shop"]), 4 * NEW_TOPIC)
    event = next(event for event in events_of(monitor, requests(300, 1) + burst) if event.kind == "traffic")
    assert event.explanation.share <= 0.06 and event.explanation.share_interval[1] > 0.5


@pytest.mark.parametrize(("share", "rate", "alerts"), [(0.2, 1, True), (0.2, 500 / DAY, True), (0.03, 1, False)])
def test_a_topic_that_the_baseline_had_a_little_of_alerts_once_it_has_grown(share, rate, alerts):
    monitor = Monitor(MonitorSettings(stale_after=DAY), [build_baseline(lambda: traffic(1500, 0, new_share=0.03))])
    feed(monitor, traffic(2500, 2, new_share=share), rate=rate)
    assert [subjects(found) for found in incidents(monitor, "traffic") if found.level == "alert"] == [{"new"}] * alerts


def test_bursts_of_known_requests_stay_within_the_budget(monitor):
    def burst(number):
        return moved(requests(40, 100 + number, apps=["shop"]), 0.6 * TOPICS[number % 12], app="")

    stream = [seen for number in range(12) for seen in requests(300, number + 1) + burst(number)]
    assert [level for _, level in feed(monitor, stream) if level != "quiet"] in ([], ["notice"], ["notice"] * 2)


def named(names, count, seed):
    return [replace(seen, app=names[place % len(names)]) for place, seen in enumerate(requests(count, seed))]


def test_a_callers_name_cannot_pass_for_a_found_app(monitor):
    known = apps_baseline().apps[0].app.id
    feed(monitor, named([known, OTHER_APPS], 40, 1))
    assert {found.app for found in incidents(monitor, "traffic")} == {f"{known} (named)", f"{OTHER_APPS} (named)"}


def test_a_flood_of_names_leaves_a_bounded_number_of_incidents(monitor, monkeypatch):
    monkeypatch.setattr("latentwatch.apps.routing.populations.FREQUENCY_MEMORY", 200)
    for wave in range(4):
        feed(monitor, named([f"{wave}-{number}" for number in range(16)], 160, wave + 1), rate=1000)
    found = incidents(monitor, "traffic")
    assert sum(one.ended is None for one in found) <= 16 < len(found)


def test_an_edited_small_app_stays_watched_and_its_revert_ends_the_edit():
    monitor = Monitor(baselines=[build_baseline(lambda: requests(900, 0, (0.1, "small", "")))])
    edit = (0.3, "small", "edited")
    later = requests(600, 2, edit)
    odd = [seen for seen in later if seen.request_id.startswith("edited")][::4]
    feed(
        monitor,
        requests(500, 1, edit) + [moved([seen], 3 * NEW_TOPIC, "")[0] if seen in odd else seen for seen in later],
    )
    assert sorted((found.kind, found.level) for found in incidents(monitor, "prompt", "traffic")) == [
        ("prompt", "notice"),
        ("traffic", "alert"),
    ]
    feed(monitor, requests(1500, 3, (0.3, "small", "")), 1100)
    assert [found.end_reason for found in incidents(monitor, "prompt")] == ["recovered"]


def test_an_alert_ends_when_its_app_is_no_longer_judged_by_itself(monitor):
    feed(monitor, requests(500, 1, (0.2, "shop", "law")))
    old = apps_baseline()
    pooled = tuple(replace(app, reference=None) for app in old.apps)
    monitor.use_baselines([replace(old, apps=pooled, info=replace(old.info, id="pooled"))])
    assert [found.end_reason for found in incidents(monitor, "traffic")] == ["baseline_replaced"]


def test_a_flood_that_is_accepted_after_its_end_does_not_return(monitor):
    def flood(seed):
        (copy,) = requests(1, 1)
        return [copy if place % 10 < 4 else seen for place, seen in enumerate(requests(500, seed + 1))]

    feed(monitor, flood(1) + requests(900, 3))
    (found,) = incidents(monitor, "flood")
    assert found.end_reason == "recovered"
    monitor.accept(found.id)
    assert not feed(monitor, flood(4), 1400)


def test_an_accepted_offset_does_not_open_again(monitor):
    stream = moved(requests(2000, 1), 0.4 * NEW_TOPIC)
    for start in range(0, 1500, 10):
        if ("traffic", "notice") in feed(monitor, stream[start : start + 10], start):
            break
    feed(monitor, stream[start + 10 : start + 60], start + 10)
    monitor.accept(incidents(monitor, "traffic")[0].id)
    assert "traffic" not in dict(feed(monitor, stream[start + 60 : start + 500], start + 60))


def test_a_long_tail_of_small_apps_crowds_out_neither_an_edit_nor_a_new_app():
    tail = [f"app{rank}" for rank in range(1, 201) for _ in range(round(200 / rank**0.7))]
    healthy = requests(2400, 0, apps=tail)
    monitor = Monitor(MonitorSettings(profile_interval=0), [build_baseline(lambda: healthy)])
    feed(monitor, requests(2500, 1, apps=tail))
    assert sum(app.state == "new" for app in monitor.read(0).streams[0].apps) == 16, "every place is taken"
    assert not incidents(monitor, "traffic", "prompt")
    feed(monitor, edited(requests(900, 2, apps=tail), "app1"), 2500)
    assert [(found.label, found.level) for found in incidents(monitor, "traffic", "prompt")] == [
        ("prompt edited", "notice")
    ]
    feed(monitor, edited(requests(100, 3, (0.3, "intruder", ""), apps=tail), "app1"), 3400)
    assert [(found.label, subjects(found)) for found in incidents(monitor, "traffic")] == [("new app", {"intruder"})]
